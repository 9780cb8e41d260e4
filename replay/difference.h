/* Explaining a difference: where a recomputed outcome first leaves a recorded one. */
#pragma once

#include "engine/decode/vocab/vocab.h"
#include "engine/job/outcome.h"

typedef enum {
    DIFFER_NOWHERE,
    DIFFER_IN_TOKEN,  /* the sampler draws another token */
    DIFFER_IN_LOGITS, /* the same token, from other logits */
    DIFFER_IN_END,    /* one of the two goes on, or they end for different reasons */
    DIFFER_IN_PROMPT, /* the logits of a scored prompt */
} difference_kind;

/* One side of a difference. */
typedef struct {
    int32_t token;        /* -1 if it has ended here */
    buf text;             /* that token's bytes */
    finish_reason finish; /* how it ended; FINISH_CANCELLED if only its tokens ran out */
} difference_side;

/* A plain value, which owns its text. */
typedef struct {
    difference_kind kind;
    size_t index;    /* of the choice, or of the scored prompt */
    size_t position; /* in that, from 0 */
    difference_side recorded, computed;
    float margin; /* the recomputed best logit's lead over the next; NaN where there is no row */
    buf before;   /* the last few tokens' bytes up to here */
} difference;

/* Compares tokens, row hashes and ends. Both must have the same numbers of choices and prompts. A
 * recorded choice that was cancelled or failed is compared as far as it goes. */
difference first_difference(const outcome *recorded, const outcome *computed, const vocab *v);
void difference_free(difference *d); /* the contents */

/* Appends a sentence, with no full stop. */
void difference_describe(buf *out, const difference *d);

/* As a JSON object, or null for DIFFER_NOWHERE, in the manner of base/json_write.h. */
void difference_write(buf *out, const char *key, const difference *d);
