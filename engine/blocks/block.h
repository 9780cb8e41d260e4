/* The kinds of block. Each is one file, which declares its tensors and its state, and runs its
 * formula over the kernel table (docs/spec/arithmetic.md). */
#pragma once

#include "base/device/region.h"
#include "engine/blocks/tensors.h"
#include "engine/job/arch.h"

typedef struct {
    int32_t first, n;
} row_range;

/* One step's rows on their way through a block. The arrays are on the device. */
typedef struct {
    kernel_table *table;
    int32_t hidden;
    step_rows rows;
    row_range wanted; /* Every row adds to a block's state, but only these need its output. */
    float *x;         /* [rows][hidden], the residual stream */
    void *normed;     /* an operand, of `hidden` columns */
    float *update;    /* [rows][hidden]; only where a block has a gain */
    int32_t *faults;  /* [rows] */
    kv_layer state;   /* the block's part of each page */
} pass;

typedef struct {
    size_t weights_size, scratch_size; /* of the block's own structs, which start zeroed */

    void (*declare)(const block_spec *b, int32_t hidden, void *weights, tensor_list *list);
    /* Lays out what a step needs. Blocks of one spec share it. */
    void (*lay_out)(const block_spec *b, const kernel_table *t, void *scratch, region *memory);
    void (*run)(const block_spec *b, const void *weights, const void *scratch, const pass *p);

    /* The rest are NULL for a kind that has no state. */

    /* The bytes that it keeps for each page of positions. Fails if `t` cannot run it. */
    status (*state)(const block_spec *b, const kernel_table *t, size_t *page_bytes, diag *err);
    /* Readies it for rows at positions below `end`. */
    void (*reach)(const block_spec *b, const kernel_table *t, void *scratch, int32_t end);
} block_kind;

extern const block_kind attention_block, mlp_block;

/* normed = norm(x), for these rows. */
void pass_norm(const pass *p, norm_spec spec, const float *weight, row_range rows);

/* x += gain * W in, for these rows. */
void pass_add(const pass *p, float gain, const matrix *w, const void *in, row_range rows);
