/* Running a model that is never held whole. Where all of a sequence's tokens are known, as in a
 * replay, its rows can go through one block before the next is loaded. A *sweep* does that for as
 * many sequences as the memory allows, and ends with the head loaded, for steps to draw from.
 *
 * One thread at a time may call, but any may call those from sweep_budget_of to sweep_seconds. */
#pragma once

#include "engine/sweep/cargo.h"

typedef struct sweep sweep;

/* `f` was opened with budget_limits, and has loaded nothing. Borrows `f` and what the source points
 * to. Close *out also after a failure. */
status sweep_open(forward *f, const arch *a, const weight_source *source, int32_t positions,
                  memory_cap cap, sweep **out, diag *err);
void sweep_close(sweep *s);

/* Reads all of the source, once, before the first sweep. */
status sweep_settle(sweep *s, diag *err);

const sweep_budget *sweep_budget_of(const sweep *s);

/* Whether one sequence of so many rows fits alone, with `kept` bytes for its job. If not, the
 * message has the memory that would do. */
status sweep_check(sweep *s, int32_t rows, size_t kept, diag *err);

/* The greatest cap that sweep_check has asked for, which `why` then names; or 0. */
size_t sweep_shortfall(const sweep *s, diag *why);

/* An estimate for so many rows in so many sequences, of which none shares any. */
double sweep_seconds(const sweep *s, double rows, double sequences);

/* Forgets the last sweep, and begins one with no sequences. The sizes are as in a cargo. */
void sweep_begin(sweep *s, size_t kept, size_t held_over);
void sweep_let_go(sweep *s); /* only forgets */

/* Whether the process has all but reached the cap. */
bool sweep_nears_cap(const sweep *s);

/* Adds a sequence before the first sweep_advance, and returns its number; or -1 if there is no
 * room. There is room for the first, if sweep_check passed it. */
int32_t sweep_add(sweep *s, const strand_request *wanted);

/* Takes some rows through one block. After a failure, only sweep_begin can follow. */
status sweep_advance(sweep *s, diag *err);

/* The share of the arithmetic that is done, without the head's. Exactly 1 once it has ended. */
double sweep_progress(const sweep *s);

/* The rows that it computes, which are fewer than its sequences have if those share some. */
size_t sweep_rows(const sweep *s);

/* Once it has ended: makes a planned span of that sequence draw from what the sweep computed. */
void sweep_serve(const sweep *s, int32_t number, row_span rows, int32_t first_draw, int32_t n_draws,
                 step *st);
