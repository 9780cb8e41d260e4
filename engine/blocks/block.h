/* The kinds of block. Each is one file, which declares its tensors and its state, and runs its
 * formula over the kernel table (docs/spec/arithmetic.md). It does all three for one share of the
 * model, which on one device is the whole. */
#pragma once

#include "base/device/gather.h"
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
    float *update;    /* [rows][hidden]; only where block_needs_update, or there are shares */
    int32_t *faults;  /* [rows] */
    kv_layer pages;   /* the block's part of each page */
    cell_layer cells; /* and of each cell */
    expert_feed feed; /* all zeros where they are */
    pass_adapters adapters;
    model_share share;
    /* Where there are several: */
    void *piece;         /* this one's part of what is gathered next */
    gather_args *gather; /* which all fill in; it has no rows until one does */
} pass;

/* Where a share's scratch memory is laid out. */
typedef struct {
    const kernel_table *table;
    int32_t hidden;
    model_share share;
    region *memory;
    size_t piece_bytes; /* raised to the most that a stage gives to a gather */
} scratch_layout;

/* An operand for a step's rows, which is gathered, and of which this share computes `own` columns.
 */
void *take_gathered_operand(scratch_layout *layout, int32_t columns, int32_t own);

/* All shares run a stage, and then what they asked to gather is whole, and they run the next. */
typedef void block_stage(const block_spec *b, const void *weights, const void *scratch,
                         const pass *p);

enum { MAX_STAGES = 4 };

/* What a block has fewest of, among the things that it deals out. */
typedef struct {
    int32_t count;
    const char *name;
} share_limit;

/* The bytes that a block keeps for each page of positions, and for each sequence. */
typedef struct {
    size_t page, cell;
} state_size;

typedef struct {
    size_t weights_size, scratch_size; /* of the block's own structs, which start zeroed */

    void (*declare)(const block_spec *b, int32_t hidden, void *weights, tensor_list *list);
    /* Lays out what a step needs. Blocks of one spec share it. */
    void (*lay_out)(const block_spec *b, scratch_layout *layout, void *scratch);
    /* Up to the first NULL. Where no row is wanted, only a kind with state runs, and only its
     * first.
     */
    block_stage *stages[MAX_STAGES];
    share_limit (*most_shares)(const block_spec *b);

    /* The rest are NULL for a kind that has no state. */

    /* `size` starts zeroed. Fails if `t` cannot run it. */
    status (*state)(const block_spec *b, model_share s, const kernel_table *t, state_size *size,
                    diag *err);
    /* Readies it for rows at positions below `end`; may be NULL. */
    void (*reach)(const block_spec *b, const kernel_table *t, void *scratch, int32_t end);
} block_kind;

extern const block_kind attention_block, mlp_block, delta_net_block, experts_block;

/* A stage calls at most one of these, and writes its own columns where that says. In the next
 * stage, `whole` has those of all shares. A share that has no use for them may give NULL, unless it
 * is alone. */
void *pass_gather_operand(const pass *p, void *whole, int32_t n_rows, int32_t own);
float *pass_gather_values(const pass *p, float *whole, int32_t n_rows, int32_t own);

/* Rows of `parts` vectors of `hidden` values. Each is computed by the share that holds its key,
 * which is a token or an expert. */
typedef struct {
    int32_t n_rows, parts;
    const int32_t *keys;
    int32_t row_stride, part_stride; /* of the keys */
    int32_t first_key;               /* that this share holds */
} keyed_rows;

float *pass_gather_keyed(const pass *p, float *whole, keyed_rows rows);

static inline row_range pass_all_rows(const pass *p)
{
    return (row_range){0, p->rows.n_rows};
}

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

/* Both, in two stages, for a result that is W in. W has this share's columns. */
void pass_add(const pass *p, const block_spec *b, const matrix *w, const void *in, row_range rows);
void pass_finish_adding(const pass *p, const block_spec *b, ending_weights e, row_range rows);

gate_rule gate_rule_of(mlp_activation f, float limit, float slope);
