#include "engine/forward/selftest.h"

#include "base/device/cpu.h"
#include "base/mem.h"
#include "engine/forward/trials.h"
#include "kernels_invariant/reference/reference.h"

typedef struct {
    const backend *backend;
    const selftest_options *options;
    dtype weights;
    VEC(kernel_table *) tables; /* in pairs of one shape: the backend's, then the reference's */
} comparison;

static status open_pair(comparison *c, device *cpu, kernel_limits limits, diag *err)
{
    const backend *b = c->backend;
    kernel_table *table;
    TRY(b->set->open(b->profile, b->device, &limits, &table, err));
    vec_push(&c->tables, table);
    TRY(reference_kernels.open(b->profile, cpu, &limits, &table, err));
    vec_push(&c->tables, table);
    return OK;
}

static status open_tables(comparison *c, device *cpu, diag *err)
{
    const selftest_options *o = c->options;
    if (o->head_dim)
        return open_pair(c, cpu, trial_limits(o->head_dim, o->group, 1100), err);
    TRY(open_pair(c, cpu, trial_limits(64, 3, 2500), err));
    TRY(open_pair(c, cpu, trial_limits(128, 1, 97), err));
    /* Tensor cores have kernels only for those two head sizes. */
    if (c->backend->device->kind == DEVICE_CUDA && c->backend->profile->block)
        return OK;
    return open_pair(c, cpu, trial_limits(42, 2, 1024), err);
}

static status compare_case(const comparison *c, const trial *which, int number, size_t pair,
                           diag *err)
{
    buf got = {0}, want = {0};
    status s = trial_run(which, number, c->tables.at[pair], c->weights, &got, err);
    if (s == OK)
        s = trial_run(which, number, c->tables.at[pair + 1], c->weights, &want, err);
    if (s == OK && !span_equal(buf_span(&got), buf_span(&want)))
        s = diag_set(err, ERR_CHECK_FAILED,
                     "self-test failed: %s differs from the reference (%s kernels on %s, %s "
                     "weights, head size %d, case %d), so nothing is signed under %s here",
                     which->kernel, c->backend->set->name, c->backend->device->name,
                     dtype_name(c->weights), c->tables.at[pair]->limits.head_dim, number,
                     c->backend->profile->name);
    buf_free(&got);
    buf_free(&want);
    return s;
}

static status compare_kernel(const comparison *c, const trial *which, diag *err)
{
    int cases = c->options->thorough ? which->cases : which->quick_cases, done = 0;
    status s = OK;
    for (size_t pair = 0; pair < (which->shaped ? c->tables.n : 1); pair += 2)
        for (int number = 0; s == OK && number < cases; number++, done++)
            s = compare_case(c, which, number, pair, err);
    if (s == OK && which->tall_case >= cases && c->backend->device->kind == DEVICE_CPU)
        s = compare_case(c, which, which->tall_case, 0, err);
    if (c->options->on_kernel)
        c->options->on_kernel(c->options->user, which->kernel, done, s == OK);
    return s;
}

status selftest_run(const backend *b, dtype weights, const selftest_options *options, diag *err)
{
    cpu_set_ieee_mode();
    comparison c = {.backend = b, .options = options, .weights = weights};
    device *cpu = cpu_device_new(1);
    status s = open_tables(&c, cpu, err);
    if (s == OK && options->on_kernel)
        backend_report_checks(b, c.tables.at[0], options->on_kernel, options->user);
    for (size_t i = 0; s == OK && i < n_trials; i++)
        s = compare_kernel(&c, &trials[i], err);
    for (size_t i = 0; i < c.tables.n; i++)
        c.tables.at[i]->close(c.tables.at[i]);
    vec_free(&c.tables);
    device_close(cpu);
    return s;
}
