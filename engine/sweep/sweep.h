/* Running a model that is never held whole. Where all of a sequence's tokens are known, as in a
 * replay, its rows can go through one block before the next is loaded. A *sweep* does that for as
 * many sequences as the memory allows, and ends with the head loaded, for steps to draw from.
 *
 * One thread at a time may call, but any may call sweep_check and sweep_seconds. */
#pragma once

#include "engine/sweep/budget.h"
#include "engine/sweep/strands.h"

typedef struct sweep sweep;

/* `f` was opened with budget_limits, and has loaded nothing. This reads all of the source once.
 * Borrows `f` and what the source points to. Close *out also after a failure. */
status sweep_open(forward *f, const arch *a, const weight_source *source, int32_t positions,
                  memory_cap cap, sweep **out, diag *err);
void sweep_close(sweep *s);

const step_limits *sweep_limits(const sweep *s);

/* As budget_check. */
status sweep_check(const sweep *s, int32_t rows, diag *err);

/* An estimate for so many rows in so many sequences, of which none shares any. */
double sweep_seconds(const sweep *s, double rows, double sequences);

/* Forgets the last sweep, and begins one with no sequences. */
void sweep_begin(sweep *s);

/* Adds a sequence before the first sweep_advance, and returns its number; or -1 if there is no
 * room. There is room for the first, if sweep_check passed it. */
int32_t sweep_add(sweep *s, const strand_request *wanted);

/* Takes some rows through one block. After a failure, only sweep_begin can follow. */
status sweep_advance(sweep *s, diag *err);

/* The share of the arithmetic that is done, without the head's. Exactly 1 once it has ended. */
double sweep_progress(const sweep *s);

/* The rows that it computes, which are fewer than its sequences have if those share some. */
size_t sweep_rows(const sweep *s);

/* Once it has ended: makes a planned span of that sequence, whose draws are its last rows, draw
 * from what the sweep computed. */
void sweep_serve(const sweep *s, int32_t number, row_span rows, int32_t first_draw, int32_t n_draws,
                 step *st);
