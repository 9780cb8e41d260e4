/* The answers of a model that pools (docs/reference/embeddings.md). Their pins are any answer's.
 *
 *   output    each vector's {embedding}, a digest; or each result's {index, relevance_score}
 *   choices   each vector's {direction}, unless it was promoted; else empty
 *
 * A direction is the vector scaled to 16-bit integers, little-endian, in base64. */
#pragma once

#include "base/json_read.h"
#include "replay/difference.h"

/* Below the level `bits`, a vector holds at this cosine with the recorded one, or more. */
#define POOLED_LEAST_COSINE 0.9999

bool answer_is_pooled(const json_t *answer); /* false for NULL */

/* Sets `output` from a receipt's, parsed, and `choices` to none. False if that has choices. */
bool pooled_set_output(json_t *answer, const json_t *canonical);
void pooled_add_direction(json_t *answer, const float *vector, size_t n);

MUST_CHECK status pooled_check(const json_t *answer, diag *err);

/* What it takes in memory beyond any answer's. */
size_t pooled_bytes(const json_t *answer);

/* For the rest, either answer is pooled, and both have passed answer_check. */

MUST_CHECK difference pooled_difference(const json_t *recorded, const json_t *computed);

/* Whether the results are in the same order, or each vector is near its recorded one. */
bool pooled_is_near(const json_t *recorded, const json_t *computed);

/* Appends a sentence, with no full stop, on two that differ. */
void pooled_describe_change(buf *out, const json_t *recorded, const json_t *computed);
