/* Seeded weights, scaled like a trained model's, and the same on every machine. */
#pragma once

#include "base/random.h"
#include "engine/blocks/tensors.h"

typedef struct {
    uint64_t seed;
    dtype type;
    /* If it has codes, the blocks' matrices take this format, with as many groups as they need. */
    weight_format quantised;
    bool experts_alone; /* or only the experts do */
} weight_recipe;

/* The source borrows `recipe`. */
weight_source random_weights(const weight_recipe *recipe);

/* Rows of any codes, whose weights are up to about `spread` in size. A map is left to the caller.
 */
weight_rows random_codes(rng *r, const weight_format *f, int32_t rows, int32_t inputs,
                         float spread);
void random_codes_free(weight_rows *rows);
