/* A body of Anthropic's Messages, as a chat's request. These are members of its api_dialect. */
#pragma once

#include "request/dialect/dialect.h"

status messages_read(const api_dialect *self, const json_t *body, json_t **request, diag *err);
bool messages_claims(const json_t *body);
extern const field_spelling messages_spellings[];
