/* The forward pass: a model on its devices, run a step at a time. All the memory that a step needs
 * is reserved before the first. One thread at a time may call. */
#pragma once

#include "engine/forward/backend.h"
#include "engine/forward/walk.h"

typedef struct forward forward;

/* Borrows the backend, whose devices each get a share and must pass shares_check, and the adapters
 * until they are loaded. It loads nothing yet. Close *out also after a failure. */
status forward_open(const arch *a, const backend *b, const weight_source *weights,
                    adapter_list adapters, const step_limits *limits, forward **out, diag *err);
/* Loads all the weights, from the same source, and the adapters. */
status forward_load(forward *f, const weight_source *weights, diag *err);
void forward_close(forward *f);

/* The number of the adapter with that digest, or NO_ADAPTER. Any thread may ask. */
int32_t forward_adapter(const forward *f, digest wanted);

/* As kernel_table.short_span. */
int32_t forward_short_span(const forward *f);
size_t forward_weight_bytes(const forward *f); /* that forward_load takes, in all shares */

/* What a share's weights and adapters take, and what it has reserved so far for the rest. */
share_bytes forward_share_bytes(const forward *f, int32_t share);

/* The most that could still be reserved for states, in all shares, before one ran out of memory. */
size_t forward_free_bytes(const forward *f);

/* The widest window of the blocks that have sliding pages, or 0 if none has. */
int32_t forward_window(const forward *f);

/* Of one unit, in all shares; 0 where no block uses it. */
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
/* Those that steps have queued so far. A recorded step counts once. */
uint64_t forward_gathers(const forward *f);

/* ---- In place of forward_load, for a caller that loads one part at a time ---- */

/* As forward_open, but on the first device alone. */
status forward_open_alone(const arch *a, const backend *b, const weight_source *weights,
                          adapter_list adapters, const step_limits *limits, forward **out,
                          diag *err);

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

/* Takes the step's rows, which are `x` on the device, through that block or from the embedding, and
 * waits. Only a block with state needs the spans and the runs; the embedding needs the positions.
 * All need the adapters. */
status forward_run_part(forward *f, step *s, int32_t block, float *x, row_range wanted,
                        expert_feed feed, diag *err);

/* From now on a step is only the head. Its picks are rows of `x`, and its faults are as given. */
void forward_draw_from(forward *f, float *x);
