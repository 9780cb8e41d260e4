#include <stdio.h>

#include "app/cli/command.h"
#include "base/json_write.h"
#include "engine/forward/selftest.h"
#include "pipeline/options/engine_flags.h"

typedef struct {
    bool json;
    buf entries;
    const backend *backend;
    dtype weights;
    int cases, failures;
} tally;

static void note_kernel(void *user, const char *kernel, int cases, bool matched)
{
    tally *t = user;
    t->cases += cases;
    t->failures += !matched;
    jw_object(&t->entries, NULL);
    jw_text(&t->entries, "device", t->backend->device->name);
    jw_text(&t->entries, "kernels", t->backend->set->name);
    jw_text(&t->entries, "arithmetic", t->backend->profile->name);
    jw_text(&t->entries, "weights", dtype_name(t->weights));
    jw_text(&t->entries, "kernel", kernel);
    jw_int(&t->entries, "cases", cases);
    jw_bool(&t->entries, "matched", matched);
    jw_object_end(&t->entries);
}

/* A difference is counted and shown, and the run goes on. */
static status test_backend(tally *t, const backend *b, dtype weights, diag *err)
{
    int cases = t->cases, failures = t->failures;
    t->backend = b;
    t->weights = weights;
    selftest_options options = {.on_kernel = note_kernel, .user = t, .thorough = true};
    status s = selftest_run(b, weights, &options, err);
    if (s != OK && s != ERR_CHECK_FAILED)
        return s;
    if (s != OK && t->failures == failures)
        note_kernel(t, err->message, 0, false);
    if (t->json)
        return OK;
    printf("%-10s %-11s %-5s %4d cases  %s\n", b->set->name, b->profile->name, dtype_name(weights),
           t->cases - cases,
           s != OK                  ? err->message
           : t->failures > failures ? "a variant differs and is not used; --json names it"
                                    : "match the reference");
    fflush(stdout);
    return OK;
}

static status test_set(tally *t, backend b, bool every_profile, diag *err)
{
    for (const profile *p = profiles; p < profiles + n_profiles; p++) {
        if ((!every_profile && p != b.profile) || !kernel_set_runs(b.set, b.device, p))
            continue;
        backend one = {.device = b.device, .profile = p, .set = b.set};
        for (dtype type = DTYPE_BF16; type <= (p->block ? DTYPE_BF16 : DTYPE_F32); type++)
            TRY(test_backend(t, &one, type, err));
    }
    return OK;
}

static status run_selftest(const args *a, diag *err)
{
    engine_config config;
    backend chosen;
    TRY(engine_config_from_args(a, &config, err));
    TRY(backend_open(&config.backend, DTYPE_BF16, &chosen, err));
    tally t = {.json = args_has(a, "json")};
    status s = OK;
    for (size_t i = 0; s == OK && i < n_kernel_sets; i++) {
        backend b = {.device = chosen.device, .profile = chosen.profile, .set = kernel_sets[i]};
        /* The first set is the reference, which is compared with itself only if it is the choice.
         */
        if (b.set == chosen.set || (i > 0 && !config.backend.isa))
            s = test_set(&t, b, !config.backend.arithmetic, err);
    }
    if (s == OK && t.json)
        printf("{\"ok\":%s,\"kernels\":[%s]}\n", t.failures ? "false" : "true",
               buf_span(&t.entries).at);
    if (s == OK && t.failures)
        s = diag_set(err, ERR_CHECK_FAILED, "%d kernels on %s differ from the reference",
                     t.failures, chosen.device->name);
    buf_free(&t.entries);
    backend_close(&chosen);
    return s;
}

static const flag own_flags[] = {{.name = "json", .help = "print each kernel's result as JSON"},
                                 {0}};

const command selftest_command = {
    .name = "selftest",
    .summary = "Compares this machine's kernels with the reference, bit for bit.",
    .usage = "[FLAGS]",
    .details = "Covers every kernel set and profile that the device can run, unless --isa or\n"
               "--arithmetic names one. Every command that computes runs a short form at start.",
    .examples = "verbatim selftest\nverbatim selftest --device cuda --json",
    .flags = {own_flags, engine_flags, arithmetic_flags},
    .run = run_selftest,
};
