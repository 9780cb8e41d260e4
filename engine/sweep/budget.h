/* How a sweep's memory is shared out: among a step's buffers, the weights that are held, and the
 * rows. */
#pragma once

#include "engine/sweep/conveyor.h"

typedef struct {
    size_t most;      /* for the whole process; 0 for what the device can spare */
    size_t kept_back; /* of that, what the caller has still to use */
    size_t peak;      /* what opening the model has taken already, for a while */
} memory_cap;

typedef struct {
    step_limits limits;
    conveyor_needs weights;
    size_t most, peak; /* as in the cap; the first is resolved */
    size_t others;     /* what is neither a step's nor in `room` */
    size_t room;       /* for the weights and the rows */
    size_t least_step;
    size_t row, page, cell, position; /* the bytes of each; a position of the longest strand */
    bool is_capped;
} sweep_budget;

/* What a forward pass must be opened with for budget_make. */
step_limits budget_limits(const arch *a, int32_t positions);

/* Chooses the limits, and readies `f` for parts. */
status budget_make(forward *f, const arch *a, const conveyor *c, int32_t positions, memory_cap cap,
                   sweep_budget *b, diag *err);

typedef struct {
    size_t rows, pages, strands, longest;
} sweep_size;

size_t budget_bytes(const sweep_budget *b, sweep_size size);

/* 0 if one sequence of so many rows fits alone, with `kept` bytes beside it. Otherwise the least
 * cap at which it would, in whole MiB. */
size_t budget_shortfall(const sweep_budget *b, int32_t rows, size_t kept);
