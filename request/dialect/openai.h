/* What OpenAI's endpoints have in common, with the members that vLLM adds. */
#pragma once

#include "request/delta.h"
#include "request/dialect/dialect.h"

/* Their fields are the request's own. None is ignored unless it cannot change the output: one that
 * is unknown, or known and unsupported, is refused by name. */
status openai_read(const api_dialect *dialect, const json_t *body, json_t **request, diag *err);

typedef struct {
    const char *name;
    const char *off;    /* as JSON; NULL if only null is */
    const char *advice; /* or NULL */
} unsupported_field;

/* Refuses the value, unless it is the one that turns the field off. */
status openai_check_off(const unsupported_field *f, const json_t *value, diag *err);

/* As openai_read, for a dialect that has no settings, but only the references and its `own` fields.
 * `known` ends in zeros. */
status openai_read_only(const api_dialect *dialect, const char *own, const unsupported_field *known,
                        const json_t *body, json_t **request, diag *err);

/* Opens a response or a chunk; and the second opens its `choices` too. */
void openai_head(buf *out, const response_state *s, const char *object);
void openai_open(buf *out, const response_state *s, const char *object);

/* Appends each whole choice by `write`, and closes the list. Returns their reasoning tokens. */
size_t openai_choices(buf *out, const response_state *s,
                      void (*write)(buf *out, const response_state *s, const choice_delta *d));

/* A choice's members that follow its logprobs. */
void openai_choice_members(buf *out, const response_state *s, const choice_delta *d);

/* A prompt's ids and its logprobs, each if it was asked for. */
void openai_prompt_ids(buf *out, const api_request *r, size_t prompt_index);
void openai_prompt_members(buf *out, const response_state *s, size_t prompt_index);

/* Closes with the usage and `audit`. Only a chat shows `reasoning_tokens`. */
void openai_close(buf *out, const response_state *s, size_t reasoning_tokens);

/* The same where the model pools, with the prompts' ids if they were asked for. */
void openai_close_pooled(buf *out, const response_state *s);

/* Closes a chunk that has a choice. `audit` goes here only if no chunk of usage will follow. */
void openai_close_chunk(buf *out, const api_request *r, span audit);

/* The last chunk, if the request asks for its usage. */
void openai_usage_chunk(event_list *events, const response_state *s, const char *object);
