#include <math.h>
#include <stdio.h>
#include <sys/resource.h>

#include "app/cli/ab/design.h"
#include "app/cli/command.h"
#include "app/cli/progress.h"
#include "app/eval/ab/load.h"
#include "app/eval/ab/report.h"
#include "app/eval/similarity.h"
#include "base/file.h"
#include "kernels_fast/fast.h"
#include "library/flags/engine_flags.h"
#include "library/flags/selection_flags.h"
#include "library/flags/service_flags.h"

/* A GPU's cache would take nearly all of its memory, and leave none for the next arm. */
enum { SHARED_GPU_KV_TOKENS = 32768, DEFAULT_BATCH = 256 };

enum { LONG_RUN_ANSWERS = 500 };

static const flag ab_flags[] = {
    {"a", "ARM", .help = "the first arm (default: invariant)"},
    {"b", "ARM", .repeats = true, .help = "another arm, or none; may be repeated (default: fast)"},
    {"ablate", .help = "add an arm for each fast operation alone"},
    {"remote-model", "NAME", .help = "the model to ask a URL for (default: the first it lists)"},
    {"out", "DIR", .help = "keep the results and reports there, and resume from them"},
    {"json", .help = "print the figures as JSON"},
    {"similarity", "MODEL", .help = "the encoder, or none (default: " SIMILARITY_MODEL ")"},
    {0},
};

typedef struct {
    ab_design design;
    ab_setting setting;
    policy_file *policies;
    char *model_folder;
    ab_arm arms[AB_MAX_ARMS];
    size_t n_arms;
} experiment;

/* ---- Opening ---- */

static status add_arm(experiment *e, const char *text, diag *err)
{
    if (e->n_arms == AB_MAX_ARMS)
        return diag_set(err, ERR_BAD_INPUT, "there are more than %d arms", AB_MAX_ARMS);
    return ab_arm_parse(text, &e->setting, &e->arms[e->n_arms++], err);
}

static bool has_arm(const experiment *e, const char *name)
{
    for (size_t i = 0; i < e->n_arms; i++)
        if (strcmp(e->arms[i].name, name) == 0)
            return true;
    return false;
}

static status read_arms(const args *a, experiment *e, diag *err)
{
    TRY(add_arm(e, args_has(a, "a") ? args_text(a, "a") : "invariant", err));
    if (!args_has(a, "b"))
        TRY(add_arm(e, "fast", err));
    for (size_t i = 0; args_nth(a, "b", i); i++)
        if (strcmp(args_nth(a, "b", i), "none") != 0)
            TRY(add_arm(e, args_nth(a, "b", i), err));
    for (size_t i = 0; args_has(a, "ablate") && i < FAST_OPERATIONS; i++) {
        char name[64];
        snprintf(name, sizeof name, "fast=%s", fast_operations[i]);
        if (!has_arm(e, name))
            TRY(add_arm(e, name, err));
    }
    return OK;
}

static size_t count_arms(const experiment *e, ab_arm_kind kind)
{
    size_t n = 0;
    for (size_t i = 0; i < e->n_arms; i++)
        n += e->arms[i].kind == kind;
    return n;
}

/* Leaves each engine room for the highest load, unless the flags say otherwise. */
static status size_engines(experiment *e, diag *err)
{
    int32_t highest = e->design.tiers.at[e->design.tiers.n - 1];
    backend probe;
    TRY(backend_open(&e->setting.engine.backend, DTYPE_BF16, &probe, err));
    bool shared_gpu = probe.device->kind == DEVICE_CUDA && count_arms(e, ARM_LOCAL) > 1;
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

static status find_model(const args *a, experiment *e, diag *err)
{
    if (!args_has(a, "model"))
        return diag_set(err, ERR_BAD_INPUT, "name a model with -m: a folder, or org/name");
    TRY(size_engines(e, err));
    TRY(model_folder_from_args(a, (known_models){.policies = e->policies}, &e->model_folder, err));
    e->setting.model_folder = e->model_folder;
    return OK;
}

/* Each request in flight takes several descriptors, on both sides of a loopback server. */
static void allow_many_files(void)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
}

static bool was_over_http(const ab_arm *arm)
{
    return strcmp(ab_results_fact(&arm->results, "transport"), "http") == 0;
}

/* The arms that fail fastest come first, and decide how the local ones are reached. */
static status open_arms(const args *a, experiment *e, diag *err)
{
    static const ab_arm_kind order[] = {ARM_SAVED, ARM_URL, ARM_LOCAL};
    for (size_t k = 0; k < COUNT_OF(order); k++) {
        if (order[k] == ARM_LOCAL && count_arms(e, ARM_LOCAL))
            TRY(find_model(a, e, err));
        for (size_t i = 0; i < e->n_arms; i++) {
            if (e->arms[i].kind != order[k])
                continue;
            if (ab_arm_open(&e->arms[i], i, &e->setting, err) != OK)
                return diag_prefix(err, "arm %s", e->arms[i].name);
            e->setting.over_http |= was_over_http(&e->arms[i]);
        }
    }
    return OK;
}

static mode_t mode_of_results(const args *a)
{
    if (args_has(a, "traffic"))
        return MODE_PRIVATE;
    return args_has(a, "input") ? mode_like(args_text(a, "input")) : MODE_SHARED;
}

static status open_experiment(const args *a, experiment *e, diag *err)
{
    TRY(ab_design_from_args(a, &e->design, err));
    if (args_has(a, "policies"))
        TRY(policy_file_read(args_text(a, "policies"), &e->policies, err));
    e->setting = (ab_setting){.design = &e->design,
                              .policies = e->policies,
                              .remote_model = args_text(a, "remote-model"),
                              .out = args_text(a, "out"),
                              .out_mode = mode_of_results(a)};
    TRY(engine_config_from_args(a, &e->setting.engine, err));
    TRY(read_arms(a, e, err));
    if (e->setting.out)
        TRY(make_folders(e->setting.out, e->setting.out_mode == MODE_PRIVATE ? 0700 : 0777, err));
    allow_many_files();
    return open_arms(a, e, err);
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
static errand_list list_errands(experiment *e, size_t *resumed)
{
    const ab_design *d = &e->design;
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

typedef struct {
    progress bar;
    char label[160];
    uint64_t done, total;
} meter;

static void on_answer(void *user)
{
    meter *m = user;
    progress_update(&m->bar, m->label, PROGRESS_ITEMS, ++m->done, m->total);
}

static status measure(experiment *e, diag *err)
{
    size_t resumed = 0;
    errand_list errands = list_errands(e, &resumed);
    if (resumed)
        fprintf(stderr, "verbatim: resuming from %s, with %zu loads done\n", e->setting.out,
                resumed);
    meter m = {0};
    for (size_t i = 0; i < errands.n; i++)
        m.total += e->design.prompts.n * ab_repeats_at(&e->design, errands.at[i].place);
    if (!e->setting.out && m.total > LONG_RUN_ANSWERS)
        fprintf(stderr,
                "verbatim: without --out DIR, this run makes no report and cannot resume\n");
    status s = OK;
    vec_foreach (const errand, x, &errands) {
        snprintf(m.label, sizeof m.label, "%.120s at load %d", x->arm->name, MAX(x->place.load, 1));
        if (ab_run_load(x->arm, &e->design, x->place, on_answer, &m, err) != OK) {
            s = diag_prefix(err, "arm %s", m.label);
            break;
        }
    }
    progress_clear(&m.bar);
    vec_free(&errands);
    return s;
}

/* ---- Reporting ---- */

/* Loads the encoder when two answers first differ, and gives up on it at its first failure. */
typedef struct {
    const char *name; /* NULL once there is to be none */
    backend_options options;
    similarity *model;
} lazy_encoder;

static status try_cosine(lazy_encoder *l, span a, span b, double *cosine, diag *err)
{
    if (!l->model) {
        char *folder;
        TRY(model_folder_from_name(l->name, NULL, &folder, err));
        status s = similarity_open(folder, &l->options, &l->model, err);
        free(folder);
        TRY(s);
    }
    return similarity_between(l->model, a, b, cosine, err);
}

static double cosine_of(void *user, span a, span b)
{
    lazy_encoder *l = user;
    double cosine = NAN;
    diag why;
    if (l->name && try_cosine(l, a, b, &cosine, &why) != OK) {
        fprintf(stderr, "verbatim: going on without semantic similarity: %s\n", why.message);
        l->name = NULL;
    }
    return cosine;
}

static status save_reports(const char *folder, mode_t mode, const ab_analysis *analysis, diag *err)
{
    static const struct {
        const char *name;
        void (*write)(buf *out, const ab_analysis *a);
    } reports[] = {
        {"summary.json", ab_write_json},
        {"inferences.csv", ab_write_csv},
        {"chart.svg", ab_write_chart},
        {"report.html", ab_write_page},
    };
    for (size_t i = 0; i < COUNT_OF(reports); i++) {
        buf text = {0};
        char *path = str_format("%s/%s", folder, reports[i].name);
        reports[i].write(&text, analysis);
        status s = file_write(path, buf_span(&text), mode, err);
        free(path);
        buf_free(&text);
        TRY(s);
    }
    fprintf(stderr, "verbatim: the report is %s/report.html\n", folder);
    return OK;
}

static status report(const args *a, const experiment *e, diag *err)
{
    const char *name = args_has(a, "similarity") ? args_text(a, "similarity") : SIMILARITY_MODEL;
    lazy_encoder encoder = {.name = strcmp(name, "none") == 0 ? NULL : name,
                            .options.threads = e->setting.engine.backend.threads};
    ab_analysis analysis = ab_analyse(&e->design, e->arms, e->n_arms, cosine_of, &encoder);
    similarity_close(encoder.model);

    buf text = {0};
    (args_has(a, "json") ? ab_write_json : ab_write_text)(&text, &analysis);
    fwrite(text.at, 1, text.n, stdout);
    fflush(stdout);
    buf_free(&text);
    status s =
        e->setting.out ? save_reports(e->setting.out, e->setting.out_mode, &analysis, err) : OK;
    if (analysis.broken)
        s = diag_set(err, ERR_CHECK_FAILED,
                     "the answers of the invariant arm \"%s\" depend on load",
                     analysis.broken->arm->name);
    ab_analysis_free(&analysis);
    return s;
}

static status run(const args *a, diag *err)
{
    experiment e = {0};
    status s = open_experiment(a, &e, err);
    if (s == OK)
        s = measure(&e, err);
    for (size_t i = 0; i < e.n_arms; i++)
        ab_arm_stop(&e.arms[i]);
    if (s == OK)
        s = report(a, &e, err);
    for (size_t i = 0; i < e.n_arms; i++)
        ab_arm_close(&e.arms[i]);
    policy_file_release(e.policies);
    free(e.model_folder);
    ab_design_free(&e.design);
    return s;
}

const command ab_command = {
    .name = "ab",
    .summary = "Measures how answers and latency change with load, in this engine or any other.",
    .usage = "-m MODEL [--a ARM] [--b ARM] [FLAGS]",
    .details =
        "An ARM is invariant, fast, fast=OPERATION, arithmetic=NAME, policy=ID, url=URL (any\n"
        "OpenAI-compatible server) or saved=DIR (an earlier --out); LABEL:ARM names it in "
        "reports.\n"
        "The arms take turns to answer the same prompts among seeded filler requests. With "
        "--input\n"
        "or --traffic, the defaults are tiers 1,8,64 and 2 repeats.\n\n"
        "Only --out keeps anything: an HTML report, a chart, CSV, JSON, and the results that the\n"
        "same command resumes from. The status is 1 only if an invariant arm diverges.",
    .examples = "verbatim ab -m HuggingFaceTB/SmolLM2-135M-Instruct --quick --out quick\n"
                "verbatim ab -m ./model --b url=http://127.0.0.1:8080 --input requests.jsonl\n"
                "verbatim ab -m ./model --policies p.json --a policy=chat@1 --b policy=chat@2 "
                "--traffic",
    .flags = {model_flags, ab_flags, ab_design_flags, stores_flags, trust_flags, selection_flags,
              arithmetic_flags, engine_flags},
    .run = run,
};
