/* How a sweep's memory is shared out: among a step's buffers, the weights that are held, and the
 * rows. */
#pragma once

#include "engine/sweep/conveyor.h"

typedef struct {
    size_t most;      /* for the whole process; 0 for what the device can spare */
    size_t kept_back; /* of that, what the caller has still to use */
} memory_cap;

typedef struct {
    step_limits limits;
    conveyor_needs weights;
    size_t others; /* what is neither a step's nor in `room` */
    size_t room;   /* for the weights and the rows */
    size_t least_step;
    size_t row, page, cell, position; /* the bytes of each; a position of the longest strand */
    bool is_capped;
} sweep_budget;

/* What a forward pass must be opened with for budget_make. */
step_limits budget_limits(const arch *a, int32_t positions);

/* Chooses the limits, and readies `f` for parts. Fails if not even one page of rows would fit. */
status budget_make(forward *f, const arch *a, const conveyor *c, int32_t positions, memory_cap cap,
                   sweep_budget *out, diag *err);

typedef struct {
    size_t rows, pages, strands, longest;
} sweep_size;

size_t budget_bytes(const sweep_budget *b, sweep_size size);

/* Whether one sequence of so many rows fits alone. If not, the message has the memory that would
 * do.
 */
status budget_check(const sweep_budget *b, int32_t rows, diag *err);
