/* What one share's blocks remember, on its device. */
#pragma once

#include "engine/blocks/block.h"
#include "engine/forward/step.h"

/* What blocks remember lies in pages, each of some positions, and in cells, each of a sequence.
 * Blocks whose attention slides have pages apart, so that those can be given up sooner. */
typedef enum { STATE_PAGE, STATE_SLIDING_PAGE, STATE_CELL, STATE_UNITS } state_unit;

/* The pages, or the cells. */
typedef struct {
    region memory; /* [unit][block] */
    size_t unit_bytes, offsets[ARCH_MAX_BLOCKS];
} state_store;

typedef struct {
    state_store of[STATE_UNITS];
    state_unit page_units[ARCH_MAX_BLOCKS]; /* each block's */
    size_t last_with_state;                 /* of the blocks */
} block_states;

/* The widest window that a context of so many positions leaves, or 0. */
int32_t states_window(const arch *a, int32_t positions);

/* `s` starts zeroed. If they are `overlaid`, all blocks use the same memory. */
status states_lay_out(block_states *s, const step_form *f, model_share share, const kernel_table *t,
                      bool overlaid, diag *err);

/* It replaces any earlier ones, so a count of 0 releases them and cannot fail. */
status states_reserve(block_states *s, device *d, state_unit unit, size_t count, diag *err);
void states_copy(const block_states *s, device *d, state_unit unit, int32_t to, int32_t from);
void states_poison(const block_states *s, device *d, state_unit unit, int32_t number);

/* Points a pass at one block's. `inputs` are the device's arrays. */
void states_enter(const block_states *s, size_t block, const step *inputs, pass *p);
