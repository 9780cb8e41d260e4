/* The trace: the part of an outcome that is signed, as versioned JSON (docs/spec/jobs.md). It has
 * each choice's tokens, row hashes, raw text and end, and a digest in place of its logprobs. */
#pragma once

#include "engine/job/outcome.h"

enum { TRACE_VERSION = 1 };

/* A decoded trace. It owns its arrays. */
typedef struct {
    outcome outcome; /* with no logprobs, and no tokens for scored prompts */
    VEC(digest) choice_logprobs, prompt_logprobs;
} trace;

/* Appends to `out`. Every choice must have ended, and none as FINISH_DIVERGED. */
void trace_encode(const outcome *o, buf *out);

/* Gives a trace for the caller to free; or nothing to free. A version or field that this release
 * does not know is ERR_UNAVAILABLE, and is named. */
status trace_decode(span text, trace *out, diag *err);
void trace_free(trace *t);

/* ERR_CHECK_FAILED unless `j` could have given a trace of this shape, which makes it safe to
 * propose: the number of choices, the lengths, and the token ids. */
status trace_check(const trace *t, const job *j, diag *err);

/* SHA-256 over the first `n_rows` rows that have logprobs. A row gives its logprob and rank, then
 * each alternative's token and logprob, as four little-endian bytes each. */
digest logprobs_digest(const row_trace *rows, size_t n_rows);
