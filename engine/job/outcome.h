/* What a job gave. A plain value, which owns its arrays. */
#pragma once

#include "base/hash.h"
#include "engine/job/job.h"

typedef struct {
    int32_t token;
    float logprob;
} scored_token;

/* One entry for each row of logits. `logprobs`, `ranks` and `top` are empty unless asked for. */
typedef struct {
    token_list tokens;
    VEC(uint64_t) hashes;
    VEC(float) logprobs;
    VEC(int32_t) ranks;    /* the token's place among the raw logits, from 1 */
    VEC(scored_token) top; /* `top_count` for each row, the likeliest first */
    int32_t top_count;
    VEC(float) margins; /* the best raw logit less the second; for explanations, never signed */
} row_trace;

typedef enum {
    FINISH_NONE, /* still running */
    FINISH_STOP,
    FINISH_LENGTH,
    FINISH_CANCELLED, /* also a replay whose recorded tokens ran out before the choice ended */
    FINISH_FAILED,
    FINISH_DIVERGED, /* a replay: the last row differs from the record */
} finish_reason;

typedef struct {
    row_trace rows; /* with the stop token, if one ended it */
    buf text;       /* the tokens' bytes, cut at a stop string; a stop token adds none */
    size_t settled; /* the bytes of `text` that no later stop string can take back */
    finish_reason finish;
    int32_t stop_token;  /* the token that ended it, or -1 */
    int32_t stop_string; /* the index of the string that ended it, or -1 */
    /* Where the model pools: the vector, or the one score. The choice then has no token and no
     * text, its one hash is that of these values as a row, and it ends with FINISH_STOP. */
    VEC(float) values;
} choice;

typedef struct {
    VEC(choice) choices;
    /* If prompts are scored, one for each: entry i is prompt token i + 1. A prompt's is complete
     * before any of its choices has a token. */
    VEC(row_trace) prompts;
    diag error; /* why the choices that are FINISH_FAILED did; else its code is OK */

    /* These depend on load, and are never signed. */
    size_t cached_tokens;
    double queued_at, started_at, first_token_at, ended_at; /* clock_seconds; 0 if never */
} outcome;

/* Empty choices, and prompts if they are scored, for `j`. */
outcome outcome_for(const job *j);
void outcome_free(outcome *o); /* the contents */

/* The SHA-256 of the row hashes, each as 8 bytes, little-endian. */
digest trace_fingerprint(const row_trace *rows);

/* "stop", "length", "cancelled", "failed" or "diverged"; NULL for FINISH_NONE. */
const char *finish_name(finish_reason finish);
