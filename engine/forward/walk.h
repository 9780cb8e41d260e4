/* A step's way through the model: its embedding, its blocks and its head. All shares take each
 * stage in turn, and what they then gather is the only thing that passes between them. */
#pragma once

#include "base/device/group.h"
#include "engine/forward/resident.h"

enum { THE_EMBEDDING = -1 };

typedef struct {
    const arch *arch;
    device_group *group;
    resident *const *shares;
    int32_t n_shares;
    const step *step; /* the host's */
    bool logprobs;    /* some draw wants them */
    int32_t block;    /* for walk_part; or THE_EMBEDDING */
    pass passes[MAX_SHARES];
    gather_args gather;
} walk;

/* Gives it passes that want every row, once all that comes before them is set. */
void walk_begin(walk *w);

/* Each queues the work of a `walk`, for a device or a group to run. */
void walk_model(void *context);
void walk_part(void *context);
void walk_head(void *context);
