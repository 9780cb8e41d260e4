/* Some or all of a model's weights, on a device in its table's layout. Loading a part points the
 * blocks' own structs at it, so two parts that are loaded at once share no tensor. */
#pragma once

#include "engine/blocks/weights.h"

typedef struct {
    size_t first, n;
} tensor_range;

typedef struct {
    tensor_range ranges[4]; /* up to the first that is empty */
    /* Some of a block's experts are not given to the block, but held here: each range is one
     * matrix's, or its bias's. Both counts are 0 in any other part. */
    matrix experts[2];
    int32_t first_expert;
    region memory;
} weight_part;

weight_part part_of_all(const model_weights *w);
weight_part part_of_embedding(const model_weights *w);
weight_part part_of_head(const model_weights *w);
/* Without any experts that its rows choose among. */
weight_part part_of_block(const model_weights *w, size_t block);
/* Up to n of those, from `first`. */
weight_part part_of_experts(const model_weights *w, size_t block, int32_t first, int32_t n);

/* The weights must have been described, under the table's profile. */
size_t part_bytes(const model_weights *w, const kernel_table *t, const weight_part *p);
status part_reserve(model_weights *w, kernel_table *t, weight_part *p, diag *err);
/* After that, from the source that described and settled them. On a CPU, any one thread may do this
 * while the table computes with other parts. */
status part_fill(const model_weights *w, kernel_table *t, const weight_source *source,
                 const weight_part *p, diag *err);
/* Or else a piece at a time. */
void part_take(kernel_table *t, const weight_part *p, const weight_piece *piece);
/* Leaves it all zeros, which it accepts too. */
void part_release(device *d, weight_part *p);
