/* Brings a model's weights past in the order of their use, a part at a time. On a CPU the next part
 * is read on a thread of its own while this one computes, if there is room for both. */
#pragma once

#include "engine/forward/forward.h"

typedef struct conveyor conveyor;

enum { NO_EXPERTS = -1 };

/* What comes at one time: a block, by its number; THE_EMBEDDING; or, one past the last block, the
 * head. */
typedef struct {
    int32_t block;
    int32_t first_expert; /* if it is some of the block's experts, and not the rest of it */
} shipment;

/* What must be held at once: at the least, and for no part to be waited for. */
typedef struct {
    size_t least, ample;
} conveyor_needs;

/* Borrows all of them. */
conveyor *conveyor_new(const arch *a, model_weights *w, kernel_table *t,
                       const weight_source *source);
void conveyor_free(conveyor *c);
conveyor_needs conveyor_needs_of(const conveyor *c);

/* Lets go of everything, and from now on holds at most so many bytes, which are `least` or more. */
void conveyor_restart(conveyor *c, size_t room);

/* How many of a block's experts come at a time. */
int32_t conveyor_experts(const conveyor *c, int32_t block);

/* Lets go of the last shipment, but not of a block while its experts come, and loads `now`. Then
 * `next`, which may be NULL, is read ahead. The part lasts until the next call. */
status conveyor_take(conveyor *c, shipment now, const shipment *next, const weight_part **out,
                     diag *err);
