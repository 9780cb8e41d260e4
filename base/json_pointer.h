/* JSON Pointers (RFC 6901). */
#pragma once

#include "base/json_read.h"

/* The part of `value` that `pointer` names, or NULL. */
const json_t *json_pointed(const json_t *value, span pointer);

/* ERR_BAD_INPUT, with an example, unless it is a pointer. */
status json_pointer_check(const char *pointer, diag *err);
