#include "app/cli/log/shared.h"

#include <stdio.h>

#include "app/cli/progress.h"
#include "audit/record/record.h"
#include "audit/store/partial_folder.h"
#include "audit/verify/export.h"
#include "base/number.h"
#include "engine/model/copy.h"
#include "library/flags/service_flags.h"
#include "service/model_search.h"

typedef struct {
    bundle_writer *bundle;
    size_t count;
    VEC(audit_receipt *) by_model; /* one receipt for each model */
} export;

static const char *model_of(const audit_receipt *r)
{
    return predicate_text(r->predicate, "model", "digest");
}

static status add_receipt(export *e, const audit_listing *listed, diag *err)
{
    audit_receipt *receipt;
    TRY(bundle_add(e->bundle, listed->place, &receipt, err));
    e->count++;
    for (size_t i = 0; i < e->by_model.n; i++)
        if (strcmp(model_of(e->by_model.at[i]), model_of(receipt)) == 0) {
            audit_receipt_free(receipt);
            return OK;
        }
    vec_push(&e->by_model, receipt);
    return OK;
}

static status copy_model(const args *a, const audit_receipt *receipt, const char *bundle,
                         bool is_only, diag *err)
{
    const char *named = args_text(a, "model");
    char *given = NULL, *found = NULL;
    if (named)
        TRY(model_folder_from_name(named, NULL, &given, err));
    model_places places = {(const char *const *)&given, given ? 1 : 0, model_archive_from_args(a)};
    model_files files = {0};
    status s = receipt_model_find(receipt, &places, &files, &found, err);
    if (s == OK) {
        digest d = {0};
        digest_parse(span_of(model_of(receipt)), &d);
        char *to = is_only ? str_format("%s/model", bundle)
                           : str_format("%s/model/%s", bundle, digest_hex(d).text);
        s = model_copy(found, &files, to, (copy_options){.progress = &progress_of_models}, err);
        progress_end();
        free(to);
    }
    vec_free(&files);
    free(found);
    free(given);
    return s;
}

static status fill(const args *a, selection *s, export *e, const char *folder, diag *err)
{
    for (const audit_listing *listed; (listed = selection_next(s, err));)
        TRY(add_receipt(e, listed, err));
    TRY(err->code);
    if (e->count == 0)
        return selection_no_match(s, err);
    for (size_t i = 0; args_nth(a, "checkpoint", i); i++)
        TRY(bundle_prove_from(e->bundle, args_nth(a, "checkpoint", i), err));
    TRY(bundle_write(e->bundle, folder, err));
    for (size_t i = 0; args_has(a, "with-model") && i < e->by_model.n; i++)
        TRY(copy_model(a, e->by_model.at[i], folder, e->by_model.n == 1, err));
    return OK;
}

static status export_selection(const args *a, selection *s, diag *err)
{
    partial_folder partial;
    TRY(partial_folder_begin(args_text(a, "output"), &partial, err));
    export e = {.bundle = bundle_writer_new(s->reader)};
    status got = partial_folder_end(&partial, fill(a, s, &e, partial.path, err), err);
    if (got == OK && args_has(a, "json"))
        printf("{\"exported\":%zu}\n", e.count);
    else if (got == OK)
        printf("Exported %zu receipt%s to %s.\n", e.count, plural(e.count), args_text(a, "output"));
    for (size_t i = 0; i < e.by_model.n; i++)
        audit_receipt_free(e.by_model.at[i]);
    vec_free(&e.by_model);
    bundle_writer_free(e.bundle);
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
    .summary = "Writes receipts as a bundle, which can be checked offline.",
    .usage = "ID... -o BUNDLE [FLAGS]\n--where KEY=VALUE -o BUNDLE [FLAGS]",
    .details =
        "A bundle is a plain folder with the receipts, their content and policy files, their\n"
        "proofs, and a note on checking them by hand. It holds no key: the auditor needs\n"
        "the trust file too.",
    .examples = "verbatim log export --where case=4711 -o case-4711 --with-model\n"
                "verbatim log export --since 2026-01-01 -o january --checkpoint december",
    .flags = {stores_flags, trust_flags, selection_flags, all_flags, export_flags, log_json_flags},
    .max_operands = -1,
    .run = run_export,
};
