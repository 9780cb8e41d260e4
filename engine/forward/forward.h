/* The forward pass: a model on a device, run a step at a time. All the memory that a step needs is
 * reserved when it opens. One thread at a time may call. */
#pragma once

#include "engine/blocks/tensors.h"
#include "engine/forward/backend.h"
#include "engine/job/arch.h"

/* The most that one step can hold of each. A step has at most one draw a row. */
typedef struct {
    int32_t rows, sequences, positions, adjustments, masks;
    int32_t spans; /* one for each sequence, and more for those whose rows go singly */
    int32_t lag;   /* as kernel_limits has it */
} step_limits;

/* A step's inputs and results, in host memory. kernels_invariant/table.h describes the arrays. */
typedef struct {
    int32_t n_rows, n_spans, n_decodes, n_pages, n_draws, n_adjustments, n_masks, n_runs;
    int32_t *tokens, *positions, *slots, *pages;
    row_span *spans;
    cell_run *runs; /* one for each sequence, if the model has cells */
    int32_t *picks; /* the row behind each draw */
    draw *draws;
    adjustment *adjustments;
    uint32_t *masks;

    int32_t *faults;      /* for each row, after forward_wait */
    draw_result *results; /* for each draw, likewise */
} step;

typedef struct forward forward;

/* Borrows the backend. */
status forward_open(const arch *a, const backend *b, const weight_source *weights,
                    const step_limits *limits, forward **out, diag *err);
void forward_close(forward *f);

/* As kernel_table.short_span. */
int32_t forward_short_span(const forward *f);
size_t forward_weight_bytes(const forward *f);

/* What blocks remember lies in pages, each of some positions, and in cells, each of a sequence. */
typedef enum { STATE_PAGE, STATE_CELL, STATE_UNITS } state_unit;

/* Of one unit. A cell's are 0 where no block is recurrent. */
size_t forward_state_bytes(const forward *f, state_unit unit);
/* Once for each unit that has bytes, before the first step. */
status forward_reserve_state(forward *f, state_unit unit, size_t count, diag *err);

/* Both take effect after the steps that have been started. */
void forward_copy_state(forward *f, state_unit unit, int32_t to, int32_t from);
void forward_poison_state(forward *f, state_unit unit, int32_t number);

/* An empty step to fill and start. A second may start before the first is waited for, and can
 * name that one's draws as its tokens. */
step *forward_next_step(forward *f);
void forward_start(forward *f, step *s);
status forward_wait(forward *f, const step *s, diag *err);
