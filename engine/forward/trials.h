/* Seeded trials of a kernel table, through its entries alone. Every correct table of a profile
 * writes the same transcript for a case, on any machine. */
#pragma once

#include "base/buf.h"
#include "kernels_invariant/table.h"

typedef struct trial_rig trial_rig;

typedef struct {
    const char *kernel; /* the one at fault if this trial fails and those before it pass */
    void (*run)(trial_rig *r, int number);
    int cases;
    int quick_cases; /* the first ones, which are small */
    bool shaped;     /* it depends on the heads or the vocabulary of the table */
    int tall_case;   /* if not 0, a CPU's quick test has this one too, for its prefill kernels */
} trial;

extern const trial trials[];
extern const size_t n_trials;

/* What a table must be opened with. `group` query heads share a KV head; `vocab` is 32 or more. */
kernel_limits trial_limits(int32_t head_dim, int32_t group, int32_t vocab);

/* Appends case `number`'s results to `transcript`. */
status trial_run(const trial *which, int number, kernel_table *t, dtype weights, buf *transcript,
                 diag *err);
