/* Seeded trials of a kernel table, through its entries alone. Every correct table of a profile
 * gives the same results for a case, on any machine. goldens/kernels.txt has their hashes, so a
 * case never changes. */
#pragma once

#include "base/mem.h"
#include "kernels_invariant/table.h"

typedef struct trial_rig trial_rig;

/* What only some models have. A decoder that pools counts as an encoder. */
enum {
    WITH_GATE = 1, /* on attention */
    WITH_DELTA_NET = 2,
    WITH_EXPERTS = 4,
    WITH_ENCODER = 8,
    WITH_ADAPTERS = 16,
    WITH_GATE_RULES = 32, /* other than SiLU; or experts with biases */
    WITH_NORM_AFTER = 64,
    WITH_CAP = 128,
    WITH_SINKS = 256,
    WITH_HEAD_GAINS = 512, /* a norm on v, or queries that grow */
    WITH_EXPERT_GAINS = 1024,
    WITH_SHARES = 2048, /* it is split over several devices */
    WITH_ALL = 4095,
};

typedef struct {
    const char *kernel; /* the one at fault if this trial fails and those before it pass */
    void (*run)(trial_rig *r, int number);
    int cases;
    int quick_cases; /* small ones, from first_quick_case on */
    bool shaped;     /* it depends on the heads or the vocabulary */
    unsigned
        tall_cases; /* a bit for each that a CPU's quick test has too, for its prefill kernels */
    int first_quick_case;
    int variant;    /* tells apart the trials that share a `run` */
    bool quantised; /* only a quantised model needs what it tries */
    unsigned with;  /* likewise, only a model with these */
} trial;

extern const trial trials[];
extern const size_t n_trials;

/* What a table must be opened with. `group` query heads share a KV head; `vocab` is 32 or more. */
kernel_limits trial_limits(int32_t head_dim, int32_t group, int32_t vocab);

/* What the cases are run on. */
typedef struct {
    kernel_table *table;
    dtype weights;
    head_shape shape;           /* within the table's limits */
    const weight_format *codes; /* if not NULL, the quick cases of a quantised trial all take it */
    delta_shape delta;          /* if it is not all zeros, every case takes its dims */
    gate_function gate; /* if it is not SiLU, every case of a trial of gate rules takes it */
} trial_subject;

/* With the largest heads that the table was opened for. */
trial_subject trial_subject_of(kernel_table *t, dtype weights);

/* Rows of 32-bit words. */
typedef struct {
    const char *name;
    int32_t first_row, rows, columns;
    bool activations; /* floats on their way to a logit; all else is compared as bits */
    uint32_t *words;
} trial_array;

/* Which of its rows an output depends on. */
typedef enum { BY_ROW, BY_COLUMN, BY_ALL } input_use;

typedef struct {
    trial_array values;
    input_use use;
} trial_input;

typedef struct {
    /* The caller sets this to have the inputs kept, and operands read out value by value, in place
     * of through a few sums. That is slow. */
    bool in_detail;
    char about[128]; /* the case, in words */
    VEC(trial_array) outputs;
    VEC(trial_input) inputs;
} trial_record;

/* Free `out` also after a failure. */
status trial_run(const trial *which, int number, trial_subject on, trial_record *out, diag *err);
void trial_record_free(trial_record *record);

/* Runs the case on both tables, and adds the comparison to `f`. Fails only if a device does. */
status trial_compare(const trial *which, int number, trial_subject on, kernel_table *reference,
                     kernel_finding *f, diag *err);
