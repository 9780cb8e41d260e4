/* Where a recomputed outcome first leaves a recorded one, for a receipt or a golden. */
#pragma once

#include "engine/decode/vocab/vocab.h"
#include "engine/job/outcome.h"

typedef enum {
    DIFFER_NOWHERE,
    DIFFER_IN_TOKEN,  /* the sampler draws another token */
    DIFFER_IN_LOGITS, /* the same token, from other logits */
    DIFFER_IN_END,    /* one of the two goes on, or they end for different reasons */
    DIFFER_IN_PROMPT, /* the logits of a scored prompt */
    DIFFER_IN_VALUES, /* the vector or the score of a model that pools; it has no position */
    /* A golden has only a digest of these, so the difference is a choice's, with no position. */
    DIFFER_IN_PROMPT_DIGEST,
    DIFFER_IN_LOGPROBS,
} difference_kind;

#define DIFFERENCE_UNPLACED SIZE_MAX

/* One side of a difference. */
typedef struct {
    bool goes_on; /* else it has ended here, and has no token */
    int64_t token;
    bool spelled;
    buf text;             /* that token's bytes, if it is `spelled` */
    finish_reason finish; /* how it ended; FINISH_CANCELLED if only its tokens ran out */
} difference_side;

/* A plain value, which owns its text. */
typedef struct {
    difference_kind kind;
    size_t index;    /* of the choice, or of the scored prompt */
    size_t position; /* in that, from 0; or DIFFERENCE_UNPLACED */
    difference_side recorded, computed;
    float margin; /* the recomputed best logit's lead over the next; NaN where there is no row */
    buf before;   /* the last few tokens' bytes up to here */
} difference;

/* Compares tokens, ends, and row hashes if the record has any. Both must have the same numbers of
 * choices and prompts. A recorded choice that was cancelled or failed is compared as far as it
 * goes. */
MUST_CHECK difference first_difference(const outcome *recorded, const outcome *computed);

/* Adds the margin, and the text of the tokens that the vocabulary has. */
void difference_explain(difference *d, const outcome *computed, const vocab *v);
void difference_free(difference *d); /* the contents */

bool difference_is_in_tokens(const difference *d);

/* Appends a sentence, with no full stop: on a record that is wrong, or on an answer that changed.
 */
void difference_describe(buf *out, const difference *d);
void difference_describe_change(buf *out, const difference *d);

/* As a JSON object, or null for DIFFER_NOWHERE, in the manner of base/json_write.h. */
void difference_write(buf *out, const char *key, const difference *d);
