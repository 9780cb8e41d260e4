#include "app/cli/log/shared.h"

#include "app/cli/progress.h"
#include "base/json_write.h"
#include "library/flags/service_flags.h"
#include "replay/export.h"

static void print_counts(const args *a, export_counts done)
{
    buf out = {0};
    if (args_has(a, "json")) {
        jw_object(&out, NULL);
        jw_int(&out, "exported", (int64_t)done.all);
        if (done.events)
            jw_int(&out, "events", (int64_t)done.events);
        jw_object_end(&out);
    } else {
        buf_add_text(&out, "Exported ");
        describe_steps(&out, done.all, done.events);
        buf_printf(&out, " to %s.", args_text(a, "output"));
    }
    buf_add_char(&out, '\n');
    print_and_clear(&out);
}

static status export_selection(const args *a, selection *s, diag *err)
{
    VEC(const char *) checkpoints = {0};
    for (const char *file; (file = args_nth(a, "checkpoint", checkpoints.n));)
        vec_push(&checkpoints, file);
    export_options options = {.folder = args_text(a, "output"),
                              .checkpoints = checkpoints.at,
                              .n_checkpoints = checkpoints.n,
                              .with_model = args_has(a, "with-model"),
                              .model = args_text(a, "model"),
                              .model_archive = model_archive_from_args(a),
                              .progress = &progress_of_models};
    export_counts done;
    status got = selection_export(s, &options, &done, err);
    progress_end();
    if (got == OK)
        print_counts(a, done);
    vec_free(&checkpoints);
    return got;
}

static status run_export(const args *a, diag *err)
{
    if (!args_has(a, "output"))
        return diag_set(err, ERR_BAD_INPUT, "name the bundle's new folder with -o");
    return with_selection(a, true, export_selection, err);
}

static const flag export_flags[] = {
    {"output", "BUNDLE", .letter = 'o', .help = "the folder to create"},
    {"with-model", .help = "copy the model into the bundle, so that it replays alone"},
    {"model", "MODEL", .letter = 'm', .help = "where that model is, if it has moved"},
    {"model-archive", "DIR", .help = "models kept by digest (default: $VERBATIM_MODEL_ARCHIVE)"},
    {"checkpoint", "FILE", .repeats = true,
     .help = "add a consistency proof from a checkpoint that the auditor holds; may be repeated"},
    {0},
};

const command log_export_command = {
    .name = "export",
    .summary = "Writes receipts and events as a bundle, which can be checked offline.",
    .usage = "ID... -o BUNDLE [FLAGS]\n--where KEY=VALUE -o BUNDLE [FLAGS]",
    .details =
        "A bundle is a plain folder with the receipts, their content and policy files, their\n"
        "proofs, and a note on checking them by hand. It holds no key: the auditor needs\n"
        "the trust file too.",
    .examples = "verbatim log export --where case=4711 -o case-4711 --with-model\n"
                "verbatim log export --since 2026-01-01 -o january --checkpoint december",
    .flags = {stores_flags, trust_flags, selection_flags, all_flags, export_flags, json_flags},
    .max_operands = -1,
    .run = run_export,
};
