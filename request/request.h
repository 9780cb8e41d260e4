/* From a request's body to a job (docs/reference/parameters.md). The result is a pure function of
 * the body's bytes, the context and the front end, so replay rebuilds it. Any thread may parse, and
 * may read a parsed request. */
#pragma once

#include "engine/job/job.h"
#include "request/context.h"
#include "request/front_end.h"

typedef enum {
    CALLS_NONE,       /* the answer is all text */
    CALLS_AFTER_TEXT, /* text, then any calls */
    CALLS_OR_TEXT,    /* calls if the answer starts with one, else text */
} call_placement;

/* Reasoning whose tags are text, or marks. That between other tokens is in the job. */
typedef enum { THOUGHT_NONE, THOUGHT_MAY_OPEN, THOUGHT_OPEN } text_thought;

/* How an outcome is shown. None of it changes a token. */
typedef struct {
    const api_dialect *dialect;
    bool stream, include_usage;
    bool return_token_ids, tokens_as_ids;
    int32_t prompt_logprobs; /* alternatives in the `prompt_logprobs` member; -1 for no member */
    bool echo;
    VEC(buf) echoed;  /* with `echo`, each prompt's text; or the documents that results show */
    bool constrained; /* the answer follows a grammar of the caller's, so it is never trimmed */
    bool expects_json;
    bool open_ended;  /* the request itself sets no max_tokens, or one that gives way */
    bool trims_space; /* the tokenizer's decoder drops a text's first space */
    text_thought thought;
    const think_syntax *tags; /* of that thought */
    bool hides_reasoning;
    call_placement calls;
    const call_syntax *syntax; /* of those calls */
    bool has_marks;            /* the job respells some tokens as marks (request/marks.h) */
    bool in_answer;            /* where it has channels: the prompt ends inside the last text */
    json_t *callable;          /* where the syntax needs them, an object with their names as keys */
    parameter_readings *readings; /* where it has parameters */
    buf unenforced;   /* a JSON list of the tools' keywords that the grammar leaves out, or empty */
    buf repeated;     /* members of the body that its dialect's response has too */
    char *cache_salt; /* or NULL */
    /* For a request that names an end user: the tokens at the start of its prompt that are no
     * user's own, which are its system prompt and tools. */
    int32_t common_tokens;
    bool as_base64; /* vectors */
    int32_t top_n;  /* the most results; 0 for all */
} delivery;

/* What ends the thought besides its end tag, and is then the start of the answer; or NULL. */
static inline const char *delivery_call_in_thought(const delivery *d)
{
    return d->tags == &marked_think ? d->syntax->ends_reasoning : NULL;
}

typedef struct {
    job job;
    delivery delivery;
    const front_end *front; /* borrowed */
} api_request;

/* The job has passed job_check. A refusal is ERR_BAD_INPUT, with the field in `err->param`, and
 * leaves `out` empty. `out` keeps no pointer to `body` or `context`, and may be moved. */
status api_request_make(const front_end *front, const json_t *body, const request_context *context,
                        api_request *out, diag *err);

/* The same, from the bytes that a receipt keeps. */
status api_request_parse(const front_end *front, span body, const request_context *context,
                         api_request *out, diag *err);
void api_request_free(api_request *r); /* the contents */
