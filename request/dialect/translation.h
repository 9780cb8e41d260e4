/* For a dialect that says a chat in other words: the pieces of the chat request that it becomes.
 * They are written as a chat's client writes them, so that one conversation gives one job. */
#pragma once

#include "request/dialect/openai.h"

typedef struct {
    json_t *request;

    /* The assistant's turn, while its pieces arrive. */
    bool answering;
    size_t texts, thoughts;
    buf content, reasoning;
    json_t *calls;
} translation;

/* Gives the request that `translate` makes of the body's `own` fields. Its other fields are a
 * chat's extensions, and are kept as they are; but those of `refused`, which ends in zeros, may
 * only be empty or off. */
status translation_run(const api_dialect *dialect, const char *own,
                       const unsupported_field *refused,
                       status (*translate)(translation *t, const json_t *body, diag *err),
                       const json_t *body, json_t **request, diag *err);

/* Sets a field, for the body's field `written`; unless `value` is NULL. It takes `value` over. */
status translation_set(translation *t, const char *field, json_t *value, const char *written,
                       diag *err);

/* Appends the member `key`: a string, or parts whose type is one of `types`, a line each. */
status translation_text(const json_t *object, const char *key, const char *types, buf *out,
                        diag *err);
status translation_part(const json_t *part, const char *types, buf *out, diag *err); /* just one */

/* A string member that must be there. */
status translation_string(const json_t *object, const char *key, span *out, diag *err);

/* Each ends the assistant's turn, if it is open. */
void translation_add_turn(translation *t, const char *role, span text);
void translation_add_result(translation *t, span call_id, span text);
void translation_end_answer(translation *t);

/* Each adds to the assistant's turn. */
void translation_add_answer(translation *t, span text);
void translation_add_thought(translation *t, span text);
void translation_add_call(translation *t, span id, span name, span arguments);

/* `tool` has any `description` and `strict`, and its parameters in `schema_key`. */
status translation_add_tool(translation *t, span name, const json_t *tool, const char *schema_key,
                            diag *err);

/* Each gives a value that the caller owns: a `tool_choice`, and a `response_format`. */
json_t *translation_named_tool(span name);
status translation_schema_format(const json_t *format, json_t **out, diag *err);
