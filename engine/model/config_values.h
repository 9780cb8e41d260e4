/* Reading the members of a config.json. A value of the wrong type is ERR_BAD_MODEL, and is named.
 */
#pragma once

#include "base/json_read.h"

/* These leave *out alone if the member is absent or null. A size is a whole number from 0. */
status config_size(const json_t *object, const char *key, int32_t *out, diag *err);
status config_real(const json_t *object, const char *key, double *out, diag *err);
status config_switch(const json_t *object, const char *key, bool *out, diag *err);
status config_text(const json_t *object, const char *key, const char **out, diag *err);

/* As Python reads a value in an `if`. */
bool config_is_set(const json_t *object, const char *key);

/* The member may be absent, or have that value. */
status config_expect_text(const json_t *object, const char *key, const char *only, diag *err);

/* Says that `key` is not supported, and `what` it asks for. */
status config_refuse(const char *key, const char *what, diag *err);
status config_refuse_if_set(const json_t *object, const char *key, const char *what, diag *err);

status config_require(const json_t *object, const char *key, diag *err);
status config_require_size(const json_t *object, const char *key, int32_t *out, diag *err);
status config_require_real(const json_t *object, const char *key, double *out, diag *err);
