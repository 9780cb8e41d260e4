/* The kinds of block. Each is one file, which declares its tensors and its state, and runs its
 * formula over the kernel table (docs/spec/arithmetic.md). */
#pragma once

#include "base/device/region.h"
#include "engine/blocks/adapted.h"
#include "engine/blocks/tensors.h"
#include "engine/job/arch.h"

/* Where a block's experts are not all held: gives the next few, as their gate_up and then their
 * down, in place of the last. NULL after a failure. */
typedef struct {
    const matrix *(*next)(void *self);
    void *self;
} expert_feed;

/* One step's rows on their way through a block. The arrays are on the device. */
typedef struct {
    kernel_table *table;
    int32_t hidden;
    step_rows rows;
    int32_t n_runs;
    const cell_run *runs;
    row_range wanted; /* Every row adds to a block's state, but only these need its output. */
    float *x;         /* [rows][hidden], the residual stream */
    void *normed;     /* an operand, of `hidden` columns */
    float *update;    /* [rows][hidden]; only where block_needs_update */
    int32_t *faults;  /* [rows] */
    kv_layer pages;   /* the block's part of each page */
    cell_layer cells; /* and of each cell */
    expert_feed feed; /* all zeros where they are */
    pass_adapters adapters;
} pass;

/* The bytes that a block keeps for each page of positions, and for each sequence. */
typedef struct {
    size_t page, cell;
} state_size;

typedef struct {
    size_t weights_size, scratch_size; /* of the block's own structs, which start zeroed */

    void (*declare)(const block_spec *b, int32_t hidden, void *weights, tensor_list *list);
    /* Lays out what a step needs. Blocks of one spec share it. */
    void (*lay_out)(const block_spec *b, int32_t hidden, const kernel_table *t, void *scratch,
                    region *memory);
    void (*run)(const block_spec *b, const void *weights, const void *scratch, const pass *p);

    /* The rest are NULL for a kind that has no state. */

    /* `size` starts zeroed. Fails if `t` cannot run it. */
    status (*state)(const block_spec *b, const kernel_table *t, state_size *size, diag *err);
    /* Readies it for rows at positions below `end`; may be NULL. */
    void (*reach)(const block_spec *b, const kernel_table *t, void *scratch, int32_t end);
} block_kind;

extern const block_kind attention_block, mlp_block, delta_net_block, experts_block;

/* normed = norm(x), for these rows; and so is x, if the block keeps its norm. */
void pass_norm(const pass *p, const block_spec *b, norm_weights w, row_range rows);

/* out = W in, for these rows of the step. `in` and `out` start at the first of them. */
void pass_multiply(const pass *p, const matrix *w, const void *in, void *out, row_range rows);

/* What a block's result goes through on its way into x. */
typedef struct {
    float *norm, *rescale;
} ending_weights;

void declare_ending(tensor_list *list, ending_weights *out, const block_spec *b, int32_t hidden,
                    const char *norm_name);

/* Whether the result cannot be added to x as it is. */
bool block_needs_update(const block_spec *b);

/* A block's last kernel writes these rows to `out`, or adds them to it. Then pass_finish has
 * brought them into x. */
typedef struct {
    float *out;
    bool accumulate;
} pass_target;

pass_target pass_target_of(const pass *p, const block_spec *b, row_range rows);
void pass_finish(const pass *p, const block_spec *b, ending_weights e, row_range rows);

/* Both, for a result that is W in. */
void pass_add(const pass *p, const block_spec *b, ending_weights e, const matrix *w, const void *in,
              row_range rows);

gate_rule gate_rule_of(mlp_activation f, float limit, float slope);
