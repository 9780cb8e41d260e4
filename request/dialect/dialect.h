/* A dialect is the shape of one endpoint's bodies. It reads a body into the one request that jobs
 * are made from, and writes deltas and the whole answer. Any thread may call. */
#pragma once

#include "engine/job/outcome.h"
#include "request/error.h"
#include "request/events.h"
#include "request/request.h"

typedef struct choice_delta choice_delta; /* request/delta.h */
typedef struct answer_parts answer_parts; /* request/dialect/parts.h */

typedef struct {
    const char *id;  /* the receipt's */
    int64_t created; /* seconds since 1970 */
    const char *model;
    const char *system_fingerprint; /* or NULL */
    const json_t *custom_id;        /* a Batch line's, or NULL */
} response_head;

/* What a dialect writes from. */
typedef struct {
    const api_request *request;
    response_head head;
    const outcome *outcome; /* so far */
    span audit; /* a JSON object's text, or empty, as it is before a stream's last delta */
    bool begun; /* a stream has had a delta */
    size_t reasoning_tokens; /* of a stream's ended choices */
    answer_parts *parts;     /* a stream's, for a dialect that has them */
} response_state;

/* A field of the request, and what a body calls it. */
typedef struct {
    const char *field, *written;
} field_spelling;

struct api_dialect {
    const char *name; /* in a receipt's context, so it never changes */
    const char *path;
    /* The members by which a body and a response are known, where no path says. Where an older
     * dialect has the same `asks_in`, `claims` tells them apart. `answers_in` may be NULL. */
    const char *asks_in, *answers_in;
    bool (*claims)(const json_t *body);
    const char *user_in_metadata; /* the member that stands for `user`, or NULL */
    head_type head;               /* that the model must have */
    bool converses; /* the prompt is a conversation and each choice a message, not plain text */
    bool has_one_choice; /* and `audit` has the members of a chat's choice */

    /* Gives the request: an object with the fields of docs/reference/parameters.md, which the
     * caller owns unless this fails. */
    status (*read)(const api_dialect *self, const json_t *body, json_t **request, diag *err);
    const field_spelling *spellings; /* for refusals; NULL, or it ends in zeros */

    /* Appends the members of an accepted body that a response repeats. It may be NULL. */
    void (*repeat)(const json_t *body, buf *out);

    void (*write_whole)(const response_state *s, buf *out);

    /* A receipt's `output` (request/output.h), from an outcome and from a saved response. Both are
     * NULL where the answers are choices. */
    void (*write_output)(const api_request *r, const outcome *o, buf *out);
    status (*read_output)(const json_t *response, buf *out, diag *err);

    /* NULL where no request streams. */
    void (*write_delta)(const response_state *s, const choice_delta *d, event_list *out);
    void (*write_end)(const response_state *s, event_list *out); /* after the last; or NULL */
    const char *end_mark; /* what a server sends after a complete stream, or NULL */

    /* A server's errors: as a body, and in a stream. NULL for the body of request/error.h. */
    void (*write_error)(const api_error *e, buf *out);
    void (*write_error_event)(const api_error *e, size_t events_before, event_list *out);

    /* For footprint.h: what a logprob takes beside its token's name, and again for each of that
     * token's bytes; and whether each choice shows its prompt's ids and logprobs. */
    size_t logprob_bytes, spelling_bytes;
    bool repeats_prompt;
    size_t more_copies; /* of the answer, in a stream */
};

extern const api_dialect chat_dialect, completions_dialect, embeddings_dialect, rerank_dialect,
    responses_dialect, messages_dialect;

/* Every dialect, the newest first. */
extern const api_dialect *const dialects[];
extern const size_t n_dialects;

/* Whether its requests are for a model that pools. */
static inline bool dialect_pools(const api_dialect *d)
{
    return d->head != HEAD_LOGITS;
}

/* What a model with each head is for: "generation", "embeddings" or "rerank". */
extern const char *const model_kind_names[HEAD_TYPES];

/* Refuses a model that cannot answer in this dialect, and says where it can. */
status dialect_check_model(const api_dialect *d, const arch *a, diag *err);

/* For a body that came by no path: one that claims it, or the oldest whose `asks_in` it has, or
 * else completions. */
const api_dialect *dialect_of_body(const json_t *body);

/* The dialect that the member `key` names. It leaves *out alone if there is no such member. */
status dialect_by_name(const json_t *object, const char *key, const api_dialect **out, diag *err);
status dialect_by_path(const json_t *object, const char *key, const api_dialect **out, diag *err);
