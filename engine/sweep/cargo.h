/* As many sequences as one sweep has the memory for. */
#pragma once

#include "engine/sweep/budget.h"
#include "engine/sweep/strands.h"

/* Set the budget, and zero the rest. */
typedef struct {
    const sweep_budget *budget;
    strand_set strands;
    size_t kept;      /* the bytes that their jobs take elsewhere; the owner adds to it */
    size_t held_over; /* likewise, of a job that had no room */
    size_t longest;   /* of the strands so far, in any sweep */
} cargo;

/* The first empties it and readies it for more; the second only empties it. */
void cargo_begin(cargo *c);
void cargo_clear(cargo *c);

/* Returns the strand's number, or -1 if there is no room. There is always room for the first. */
int32_t cargo_add(cargo *c, const strand_request *wanted);

/* Whether what it has and keeps leaves the weights their part. */
bool cargo_fits(const cargo *c);

/* What it leaves to the weights, which is never less than they need. */
size_t cargo_leaves(const cargo *c);

/* The most that a cargo of several strands takes. */
size_t cargo_room(const sweep_budget *b);
