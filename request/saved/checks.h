/* What the readers of saved responses hold members against. Each failure is ERR_CHECK_FAILED. */
#pragma once

#include "request/output.h"

/* Fails unless it `holds`, and blames the member `key`. */
status saved_require(bool holds, const char *key, diag *err);

/* The member is this text; with NULL, it is absent or null. */
status saved_require_text(const json_t *object, const char *key, const char *text, diag *err);
status saved_require_span(const json_t *object, const char *key, span text, diag *err);

/* Each of `keys` is absent, null or an empty list. */
status saved_require_none(const json_t *object, const char *keys, diag *err);

/* As json_equal, but 1.0 is 1, since some clients write it so. */
bool saved_same_value(const json_t *a, const json_t *b);

/* Clients add the value that a text spells. If the member is there, it is that value. */
status saved_require_parsed(const json_t *object, const char *key, span text, diag *err);

/* Adds a call with the id in `id_key`, and no name or arguments yet. */
status saved_add_call(const json_t *part, const char *id_key, message *m, diag *err);

/* Keeps a response's id and its `audit`, either of which may be missing. With an `audit`, *finish
 * is what that says of how the answer ended. */
status saved_keep_proof(const json_t *response, json_t *audit, saved_response *out,
                        const char **finish, diag *err);
