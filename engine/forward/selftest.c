#include "engine/forward/selftest.h"

#include <stdio.h>

#include "base/device/cpu.h"
#include "base/note.h"
#include "kernels_invariant/reference/reference.h"

/* Two tables of one shape. */
typedef struct {
    kernel_table *tested, *reference;
    unsigned only; /* if not 0, the heads are those of models with this, and for their trials */
} table_pair;

typedef struct {
    const backend *backend;
    const selftest_options *options;
    dtype weights;
    /* The reference's. Once a GPU is known to follow other corner rules, its kernels are compared
     * under those, so that one difference does not hide the others. */
    profile rules;
    VEC(table_pair) pairs;
    const trial *trial;
    buf refusal, unused;
} comparison;

static status open_pair(comparison *c, device *cpu, kernel_limits limits, unsigned only, diag *err)
{
    const backend *b = c->backend;
    kernel_table *table;
    if (!c->options->quantised)
        limits.coded_weights = 0;
    TRY(b->set->open(b->profile, b->device, &limits, &table, err));
    vec_push(&c->pairs, (table_pair){table, .only = only});
    if (table->check_shape)
        TRY(table->check_shape(table, trial_subject_of(table, c->weights).shape, err));
    TRY(reference_kernels.open(&c->rules, cpu, &limits, &table, err));
    c->pairs.at[c->pairs.n - 1].reference = table;
    return OK;
}

static bool takes_heads_of(const kernel_table *t, int32_t head_dim)
{
    diag why;
    return !t->check_shape || t->check_shape(t, (head_shape){1, 1, head_dim}, &why) == OK;
}

static status open_tables(comparison *c, device *cpu, diag *err)
{
    const selftest_options *o = c->options;
    bool gpu = c->backend->device->kind == DEVICE_CUDA; /* which cuts rows of logits at 2,048 */
    if (o->head_dim)
        return open_pair(c, cpu, trial_limits(o->head_dim, o->group, gpu ? 2200 : 1100), 0, err);
    TRY(open_pair(c, cpu, trial_limits(64, 3, 2500), 0, err));
    TRY(open_pair(c, cpu, trial_limits(128, 1, 97), 0, err));
    const kernel_table *first = c->pairs.at[0].tested;
    if (!first->check_shape) /* else it may have kernels only for the common sizes */
        TRY(open_pair(c, cpu, trial_limits(42, 2, 1024), 0, err));
    if (o->with & WITH_ENCODER && takes_heads_of(first, 32))
        TRY(open_pair(c, cpu, trial_limits(32, 1, 97), WITH_ENCODER, err));
    if (o->with & WITH_GATE)
        TRY(open_pair(c, cpu, trial_limits(256, 1, 97), WITH_GATE, err));
    if (o->with & WITH_SINKS)
        TRY(open_pair(c, cpu, trial_limits(64, 2, 97), WITH_SINKS, err));
    if (o->with & WITH_HEAD_GAINS)
        TRY(open_pair(c, cpu, trial_limits(MAX_HEAD_DIM, 1, 97), WITH_HEAD_GAINS, err));
    return OK;
}

static status compare_case(const comparison *c, int number, const table_pair *pair,
                           kernel_finding *f, diag *err)
{
    trial_subject on = trial_subject_of(pair->tested, c->weights);
    on.delta = c->options->delta;
    on.gate = c->options->gate;
    size_t own = c->trial->quantised ? c->options->n_formats : 0;
    for (size_t i = 0; i < MAX(own, 1); i++) {
        on.codes = own ? &c->options->formats[i] : NULL;
        TRY(trial_compare(c->trial, number, on, pair->reference, f, err));
    }
    return OK;
}

/* DeltaNet and the rarer forms of attention owe nothing to the weights' type, and their larger
 * cases are slow. */
static bool takes_all_cases(const comparison *c, const table_pair *pair)
{
    enum { WITH_OWN_HEADS = WITH_GATE | WITH_SINKS | WITH_HEAD_GAINS };
    const trial *which = c->trial;
    if (which->with & WITH_OWN_HEADS && !pair->only && !c->options->head_dim)
        return false;
    bool once = which->with & (WITH_OWN_HEADS | WITH_DELTA_NET) ||
                (which->with == WITH_ENCODER && which->shaped);
    return c->options->thorough && (!once || c->weights == DTYPE_BF16);
}

static status compare_kernel(void *context, kernel_finding *f, diag *err)
{
    const comparison *c = context;
    const trial *which = c->trial;
    int end = 0;
    for (size_t i = 0; i < (which->shaped ? c->pairs.n : 1); i++) {
        const table_pair *pair = &c->pairs.at[i];
        if (pair->only && pair->only != which->with)
            continue;
        bool all = takes_all_cases(c, pair);
        int first = all ? 0 : which->first_quick_case;
        end = all ? which->cases : first + which->quick_cases;
        for (int number = first; number < end; number++)
            TRY(compare_case(c, number, pair, f, err));
    }
    unsigned tall = c->backend->device->kind == DEVICE_CPU ? which->tall_cases : 0;
    for (int number = 0; tall; number++, tall >>= 1)
        if (tall & 1 && number >= end)
            TRY(compare_case(c, number, c->pairs.at, f, err));
    return OK;
}

static bool recall(void *user, kernel_finding *f)
{
    const examiner *e = &((comparison *)user)->options->examiner;
    return e->recall && e->recall(e->user, f);
}

static void judge(void *user, const kernel_finding *f)
{
    comparison *c = user;
    const examiner *e = &c->options->examiner;
    if (e->report)
        e->report(e->user, f);
    if (finding_passed(f))
        return;
    if (f->optional) {
        buf_printf(&c->unused, "%s%s", c->unused.n ? ", " : "", f->kernel);
    } else if (!c->refusal.n) {
        buf_printf(&c->refusal, "%s ", f->kernel);
        finding_describe(f, &c->refusal);
    }
}

static status examine_all(comparison *c, diag *err)
{
    const backend *b = c->backend;
    examiner e = {recall, judge, c, c->options->examiner.step_cases};
    if (b->set->examine)
        TRY(b->set->examine(c->pairs.at[0].tested, &e, &c->rules, err));
    for (c->trial = trials; c->trial < trials + n_trials; c->trial++) {
        if ((c->trial->quantised && !c->options->quantised) || c->trial->with & ~c->options->with)
            continue;
        kernel_finding f = {0};
        snprintf(f.kernel, sizeof f.kernel, "%s", c->trial->kernel);
        TRY(examine_kernel(&e, b->device, compare_kernel, c, &f, err));
    }
    if (c->refusal.n)
        return diag_set(err, ERR_CHECK_FAILED,
                        "self-test failed: %s (%s kernels on %s, %s weights), so nothing is signed "
                        "under %s here; `verbatim selftest` says more",
                        c->refusal.at, b->set->name, b->device->name, dtype_name(c->weights),
                        b->profile->name);
    if (c->unused.n && !c->options->examiner.report)
        note_printf("not used, after failing the self-test on %s: %s", b->device->name,
                    c->unused.at);
    return OK;
}

status selftest_run(const backend *b, dtype weights, const selftest_options *options, diag *err)
{
    cpu_set_ieee_mode();
    comparison c = {.backend = b, .options = options, .weights = weights, .rules = *b->profile};
    device *cpu = cpu_device_new(1);
    status s = open_tables(&c, cpu, err);
    if (s == OK)
        s = examine_all(&c, err);
    vec_foreach (table_pair, pair, &c.pairs) {
        pair->tested->close(pair->tested);
        if (pair->reference)
            pair->reference->close(pair->reference);
    }
    vec_free(&c.pairs);
    buf_free(&c.refusal);
    buf_free(&c.unused);
    device_close(cpu);
    return s;
}
