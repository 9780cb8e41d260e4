#include "app/eval/ab/experiment.h"

#include <stdio.h>
#include <sys/resource.h>

#include "base/note.h"
#include "kernels_fast/fast.h"

/* A GPU's cache would take nearly all of its memory, and leave none for the next arm. */
enum { SHARED_GPU_KV_TOKENS = 32768, DEFAULT_BATCH = 256 };

enum { LONG_RUN_ANSWERS = 500 };

status ab_add_arm(ab_experiment *e, const char *text, diag *err)
{
    if (e->n_arms == AB_MAX_ARMS)
        return diag_set(err, ERR_BAD_INPUT, "there are more than %d arms", AB_MAX_ARMS);
    return ab_arm_parse(text, &e->setting, &e->arms[e->n_arms++], err);
}

static bool has_arm(const ab_experiment *e, const char *name)
{
    for (size_t i = 0; i < e->n_arms; i++)
        if (strcmp(e->arms[i].name, name) == 0)
            return true;
    return false;
}

status ab_add_ablations(ab_experiment *e, diag *err)
{
    for (size_t i = 0; i < FAST_OPERATIONS; i++) {
        char name[64];
        snprintf(name, sizeof name, "fast=%s", fast_operations[i]);
        if (!has_arm(e, name))
            TRY(ab_add_arm(e, name, err));
    }
    return OK;
}

size_t ab_count_arms(const ab_experiment *e, ab_arm_kind kind)
{
    size_t n = 0;
    for (size_t i = 0; i < e->n_arms; i++)
        n += e->arms[i].kind == kind;
    return n;
}

status ab_size_engines(ab_experiment *e, diag *err)
{
    int32_t highest = e->setting.design->tiers.at[e->setting.design->tiers.n - 1];
    backend probe;
    TRY(backend_open(&e->setting.engine.backend, DTYPE_BF16, &probe, err));
    bool shared_gpu = probe.device->kind == DEVICE_CUDA && ab_count_arms(e, ARM_LOCAL) > 1;
    backend_close(&probe);
    for (size_t i = 0; i < e->n_arms; i++) {
        engine_config *c = &e->arms[i].engine;
        if (!c->max_batch)
            c->max_batch = MAX(highest, DEFAULT_BATCH);
        if (!c->kv_tokens && shared_gpu)
            c->kv_tokens = MAX(2 * PAGE_TOKENS * highest, SHARED_GPU_KV_TOKENS);
    }
    return OK;
}

/* Each request in flight takes several descriptors, on both sides of a loopback server. */
static void allow_many_files(void)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
}

status ab_open_arms(ab_experiment *e, ab_arm_kind kind, diag *err)
{
    allow_many_files();
    for (size_t i = 0; i < e->n_arms; i++) {
        ab_arm *arm = &e->arms[i];
        if (arm->kind != kind)
            continue;
        if (ab_arm_open(arm, i, &e->setting, err) != OK)
            return diag_prefix(err, "arm %s", arm->name);
        e->setting.over_http |= strcmp(ab_results_fact(&arm->results, "transport"), "http") == 0;
    }
    return OK;
}

/* ---- Measuring ---- */

typedef struct {
    ab_arm *arm;
    ab_place place;
} errand;

typedef VEC(errand) errand_list;

/* An arm warms up before its first. */
static void add_errand(errand_list *list, errand next)
{
    size_t i = 0;
    while (i < list->n && list->at[i].arm != next.arm)
        i++;
    if (i == list->n)
        vec_push(list, (errand){next.arm, {0, AB_WARM_UP}});
    vec_push(list, next);
}

/* The arms take turns at each load, in an order that reverses every time, so that a machine's
 * drift favours none of them. */
static errand_list list_errands(ab_experiment *e, size_t *resumed)
{
    const ab_design *d = e->setting.design;
    errand_list list = {0};
    for (size_t turn = 0; turn <= d->tiers.n * (size_t)d->rounds; turn++) {
        ab_place place = {0};
        if (turn)
            place = (ab_place){d->tiers.at[(turn - 1) / (size_t)d->rounds],
                               (int32_t)(turn - 1) % d->rounds};
        for (size_t i = 0; i < e->n_arms; i++) {
            ab_arm *arm = &e->arms[turn % 2 ? e->n_arms - 1 - i : i];
            if (arm->kind != ARM_SAVED && ab_results_find(&arm->results, place))
                ++*resumed;
            else if (arm->kind != ARM_SAVED)
                add_errand(&list, (errand){arm, place});
        }
    }
    return list;
}

status ab_run_schedule(ab_experiment *e, ab_progress *show, diag *err)
{
    size_t resumed = 0;
    errand_list errands = list_errands(e, &resumed);
    if (resumed)
        note_printf("resuming from %s, with %zu loads done", e->setting.out, resumed);
    ab_meter m = {.show = show};
    for (size_t i = 0; i < errands.n; i++)
        m.total +=
            e->setting.design->prompts.n * ab_repeats_at(e->setting.design, errands.at[i].place);
    if (!e->setting.out && m.total > LONG_RUN_ANSWERS)
        note_printf("without --out DIR, this run makes no report and cannot resume");
    status s = OK;
    vec_foreach (const errand, x, &errands) {
        snprintf(m.label, sizeof m.label, "%.120s at load %d", x->arm->name, MAX(x->place.load, 1));
        if (ab_run_load(x->arm, e->setting.design, x->place, &m, err) != OK) {
            s = diag_prefix(err, "arm %s", m.label);
            break;
        }
    }
    vec_free(&errands);
    return s;
}
