/* The forward pass: a model on a device, run a step at a time. All the memory that a step needs is
 * reserved before the first. One thread at a time may call. */
#pragma once

#include "engine/blocks/adapter.h"
#include "engine/blocks/weight_part.h"
#include "engine/forward/backend.h"
#include "engine/job/arch.h"

/* The most that one step can hold of each. A step has at most one draw a row. Where the model takes
 * whole prompts, the last of them may go past `rows`. */
typedef struct {
    int32_t rows, sequences, positions, adjustments, masks;
    int32_t spans; /* one for each sequence, and more for those whose rows go singly */
    int32_t lag;   /* as kernel_limits has it */
} step_limits;

/* A step's inputs and results, in host memory. kernels_invariant/table.h describes the arrays. */
typedef struct {
    int32_t n_rows, n_spans, n_decodes, n_pages, n_draws, n_adjustments, n_masks, n_runs;
    int32_t *tokens, *positions, *slots, *pages;
    int32_t *sliding_slots, *sliding_pages; /* the same for sliding blocks, if there is a window */
    int32_t *adapters; /* for each row, as forward_adapter gives it */
    row_span *spans;
    cell_run *runs; /* one for each sequence, if the model has cells */
    int32_t *picks; /* the row behind each draw */
    draw *draws;
    adjustment *adjustments;
    uint32_t *masks;

    /* Where the model pools, `n_draws` counts only picks, and each prompt that ends in the step has
     * a range: for a mean, of the picks; and otherwise of the step's rows, with just its pick. */
    int32_t n_pooled;
    row_range *pooled;
    int32_t *parts;  /* for each row */
    int32_t *places, *pooled_adapters; /* the forward pass's own */

    int32_t *faults;      /* for each row, after forward_wait */
    draw_result *results; /* for each draw, likewise */
    float *values;        /* or else the head's vector or score, for each pooled prompt */
} step;

typedef struct forward forward;

/* Borrows the backend, and the adapters until they are loaded. It loads nothing yet. Close *out also
 * after a failure. */
status forward_open(const arch *a, const backend *b, const weight_source *weights,
                    adapter_list adapters,
                    const step_limits *limits, forward **out, diag *err);
/* Loads all the weights, from the same source, and the adapters. */
status forward_load(forward *f, const weight_source *weights, diag *err);
void forward_close(forward *f);

/* The number of the adapter with that digest, or NO_ADAPTER. Any thread may ask. */
int32_t forward_adapter(const forward *f, digest wanted);

/* As kernel_table.short_span. */
int32_t forward_short_span(const forward *f);
size_t forward_weight_bytes(const forward *f); /* that forward_load takes */

/* What blocks remember lies in pages, each of some positions, and in cells, each of a sequence.
 * Blocks whose attention slides have pages apart, so that those can be given up sooner. */
typedef enum { STATE_PAGE, STATE_SLIDING_PAGE, STATE_CELL, STATE_UNITS } state_unit;

/* The widest window of the blocks that have sliding pages, or 0 if none has. */
int32_t forward_window(const forward *f);

/* Of one unit; 0 where no block uses it. */
size_t forward_state_bytes(const forward *f, state_unit unit);
/* For each unit that has bytes, before the first step. It replaces any earlier ones. */
status forward_reserve_state(forward *f, state_unit unit, size_t count, diag *err);

/* Both take effect after the steps that have been started. */
void forward_copy_state(forward *f, state_unit unit, int32_t to, int32_t from);
void forward_poison_state(forward *f, state_unit unit, int32_t number);

/* An empty step to fill and start. A second may start before the first is waited for, and can
 * name that one's draws as its tokens. */
step *forward_next_step(forward *f);
void forward_start(forward *f, step *s);
status forward_wait(forward *f, const step *s, diag *err);

/* ---- In place of forward_load, for a caller that loads one part at a time ---- */

model_weights *forward_weights(forward *f);
kernel_table *forward_table(forward *f);

/* Adapters are always held whole. */
size_t forward_adapter_bytes(const forward *f);
status forward_load_adapters(forward *f, diag *err);

/* Takes up limits that are no higher than it was opened with. Returns the memory that steps need.
 */
size_t forward_limit(forward *f, const step_limits *limits);

/* Reserves that memory. Pages and cells then have room for one block, and all blocks use the same.
 */
status forward_by_parts(forward *f, diag *err);

enum { THE_EMBEDDING = -1 };

/* Takes the step's rows, which are `x` on the device, through that block or from the embedding, and
 * waits. Only a block with state needs the spans and the runs; the embedding needs the positions.
 * All need the adapters.
 */
status forward_run_part(forward *f, step *s, int32_t block, float *x, row_range wanted,
                        expert_feed feed, diag *err);

/* From now on a step is only the head. Its picks are rows of `x`, and its faults are as given. */
void forward_draw_from(forward *f, float *x);
