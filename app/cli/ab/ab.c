#include <math.h>
#include <stdio.h>

#include "app/cli/ab/design.h"
#include "app/cli/command.h"
#include "app/cli/progress.h"
#include "app/eval/ab/experiment.h"
#include "app/eval/ab/report.h"
#include "app/eval/similarity.h"
#include "base/file.h"
#include "base/note.h"
#include "library/flags/engine_flags.h"
#include "library/flags/selection_flags.h"
#include "library/flags/service_flags.h"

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

/* ---- Opening ---- */

static status read_arms(const args *a, ab_experiment *e, diag *err)
{
    TRY(ab_add_arm(e, args_has(a, "a") ? args_text(a, "a") : "invariant", err));
    if (!args_has(a, "b"))
        TRY(ab_add_arm(e, "fast", err));
    for (size_t i = 0; args_nth(a, "b", i); i++)
        if (strcmp(args_nth(a, "b", i), "none") != 0)
            TRY(ab_add_arm(e, args_nth(a, "b", i), err));
    return args_has(a, "ablate") ? ab_add_ablations(e, err) : OK;
}

static mode_t mode_of_results(const args *a)
{
    if (args_has(a, "traffic"))
        return MODE_PRIVATE;
    return args_has(a, "input") ? mode_like(args_text(a, "input")) : MODE_SHARED;
}

/* -m is resolved once, so that a hub's branch cannot move between two arms. */
static status find_models(const args *a, ab_experiment *e, diag *err)
{
    known_models known = {.policies = e->setting.policies};
    const model_location *shared = NULL;
    for (ab_arm *arm = e->arms; arm < e->arms + e->n_arms; arm++) {
        if (arm->kind != ARM_LOCAL)
            continue;
        if (arm->model) {
            if (model_from_name(arm->model, &known, &arm->location, err) != OK)
                return diag_prefix(err, "arm %s", arm->name);
        } else if (shared) {
            arm->location = model_location_copy(shared);
        } else if (args_has(a, "model")) {
            TRY(model_from_args(a, known, &arm->location, err));
            shared = &arm->location;
        } else {
            return diag_set(err, ERR_BAD_INPUT, "name a model with -m: a folder, or org/name");
        }
    }
    return OK;
}

/* The arms that fail fastest come first. */
static status open_experiment(const args *a, ab_design *design, ab_experiment *e, diag *err)
{
    TRY(ab_design_from_args(a, design, err));
    e->setting = (ab_setting){.design = design,
                              .remote_model = args_text(a, "remote-model"),
                              .out = args_text(a, "out"),
                              .out_mode = mode_of_results(a)};
    if (args_has(a, "policies"))
        TRY(policy_file_read(args_text(a, "policies"), &e->setting.policies, err));
    TRY(engine_config_from_args(a, &e->setting.engine, err));
    TRY(read_arms(a, e, err));
    if (e->setting.out)
        TRY(make_folders(e->setting.out, e->setting.out_mode == MODE_PRIVATE ? 0700 : 0777, err));
    TRY(ab_open_arms(e, ARM_SAVED, err));
    TRY(ab_open_arms(e, ARM_URL, err));
    if (ab_count_arms(e, ARM_LOCAL) == 0)
        return OK;
    TRY(ab_size_engines(e, err));
    TRY(find_models(a, e, err));
    return ab_open_arms(e, ARM_LOCAL, err);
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
        model_location at;
        TRY(model_from_name(l->name, NULL, &at, err));
        status s = similarity_open(&at, &l->options, &l->model, err);
        model_location_free(&at);
        TRY(s);
    }
    return similarity_between(l->model, a, b, cosine, err);
}

static double cosine_between(void *user, span a, span b)
{
    lazy_encoder *l = user;
    double cosine = NAN;
    diag why;
    if (l->name && try_cosine(l, a, b, &cosine, &why) != OK) {
        note_printf("going on without semantic similarity: %s", why.message);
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
    note_printf("the report is %s/report.html", folder);
    return OK;
}

static status report(const args *a, const ab_experiment *e, diag *err)
{
    const char *name = args_has(a, "similarity") ? args_text(a, "similarity") : SIMILARITY_MODEL;
    lazy_encoder encoder = {.name = strcmp(name, "none") == 0 ? NULL : name,
                            .options.threads = e->setting.engine.backend.threads};
    ab_analysis analysis =
        ab_analyse(e->setting.design, e->arms, e->n_arms, cosine_between, &encoder);
    similarity_close(encoder.model);

    buf text = {0};
    (args_has(a, "json") ? ab_write_json : ab_write_text)(&text, &analysis);
    print_and_clear(&text);
    fflush(stdout);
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
    ab_design design = {0};
    ab_experiment e = {0};
    status ended = open_experiment(a, &design, &e, err);
    if (ended == OK)
        ended = ab_run_schedule(&e, progress_update, err);
    progress_end();
    for (size_t i = 0; i < e.n_arms; i++)
        ab_arm_stop(&e.arms[i]);
    if (ended == OK)
        ended = report(a, &e, err);
    for (size_t i = 0; i < e.n_arms; i++)
        ab_arm_close(&e.arms[i]);
    policy_file_release(e.setting.policies);
    ab_design_free(&design);
    return ended;
}

const command ab_command = {
    .name = "ab",
    .summary = "Measures how answers and latency change with load, in this engine or any other.",
    .usage = "-m MODEL [--a ARM] [--b ARM] [FLAGS]",
    .details =
        "An ARM is invariant, fast, fast=OPERATION, arithmetic=NAME, policy=ID, model=MODEL\n"
        "(another model, such as a quantised copy), url=URL (any OpenAI-compatible server) or\n"
        "saved=DIR (an earlier --out); LABEL:ARM names it in reports.\n"
        "The arms take turns to answer the same prompts among seeded filler requests. With "
        "--input\n"
        "or --traffic, the defaults are tiers 1,8,64 and 2 repeats.\n\n"
        "Only --out keeps anything: an HTML report, a chart, CSV, JSON, and the results that the\n"
        "same command resumes from. The status is 1 only if an invariant arm diverges.",
    .examples = "verbatim ab -m HuggingFaceTB/SmolLM2-135M-Instruct --quick --out quick\n"
                "verbatim ab -m ./model --b model=./model-int4 --input requests.jsonl\n"
                "verbatim ab -m ./model --b url=http://127.0.0.1:8080 --input requests.jsonl\n"
                "verbatim ab -m ./model --policies p.json --a policy=chat@1 --b policy=chat@2 "
                "--traffic",
    .flags = {model_flags, ab_flags, ab_design_flags, stores_flags, trust_flags, selection_flags,
              arithmetic_flags, engine_flags},
    .run = run,
};
