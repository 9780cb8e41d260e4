/* A step's arrays. The host fills one set, and each device has another. */
#pragma once

#include "base/device/region.h"
#include "engine/job/arch.h"
#include "kernels_invariant/table.h"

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
    int32_t *adapters;                      /* for each row, as forward_adapter gives it */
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
    int32_t *parts;                    /* for each row */
    int32_t *places, *pooled_adapters; /* the forward pass's own */

    int32_t *faults;      /* for each row, after forward_wait */
    draw_result *results; /* for each draw, likewise */
    float *values;        /* or else the head's vector or score, for each pooled prompt */
} step;

/* What decides which arrays a step has, and their sizes. */
typedef struct {
    const arch *arch;
    step_limits limits;
    int32_t window; /* as forward_window gives it */
} step_form;

void step_lay_out(const step_form *f, region *memory, step *s);

/* Sends the inputs of `s`, which is staging memory, to a device's arrays. */
void step_upload(const step_form *f, device *d, const step *to, const step *s);
/* Fetches its results or its values. */
void step_download(const step_form *f, device *d, step *s, const step *from);

/* Whether any row has an adapter. */
bool step_is_adapted(const step *s);

/* Steps that only decode recur, and their launches are recorded. */
static inline bool step_recurs(const step *s)
{
    return s->n_decodes == s->n_rows && s->n_draws == s->n_rows;
}
