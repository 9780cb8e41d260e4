/* `log anchor`: one round of what `serve` does on its checkpoint timer. */
#include <inttypes.h>

#include "app/cli/anchor_flags.h"
#include "app/cli/log/shared.h"
#include "base/clock.h"
#include "base/json_write.h"
#include "base/note.h"
#include "base/number.h"

static const char *const gains[N_DUTIES] = {
    [DUTY_TIMESTAMP] = "timestamp", [DUTY_WITNESS] = "cosignature", [DUTY_ARCHIVE] = "segment"};

static void write_text(duty d, const duty_outcome *o, buf *out)
{
    buf_printf(out, "Stored %" PRIu64 " new %s%s; ", o->added, gains[d], plural(o->added));
    if (o->is_done || (d == DUTY_ARCHIVE && !o->uncovered))
        buf_add_text(out, "every record is covered.\n");
    else
        buf_printf(out, "%" PRIu64 " record%s not covered.\n", o->uncovered,
                   o->uncovered == 1 ? " is" : "s are");
}

static void write_upload_text(const upload_outcome *o, buf *out)
{
    if (o->files)
        buf_printf(out, "Uploaded %" PRIu64 " file%s of models.\n", o->files, plural(o->files));
    buf_printf(out, "The store's segments are locked until %.10s%s.\n",
               time_format(o->until * 1000).text, o->is_held ? ", and are under a legal hold" : "");
}

static void write_json(duty d, const round_outcome *outcome, buf *out)
{
    const duty_outcome *o = &outcome->of[d];
    const upload_outcome *upload = &outcome->upload;
    jw_object(out, duty_names[d]);
    jw_int(out, "added", (int64_t)o->added);
    jw_int(out, "uncovered_records", (int64_t)o->uncovered);
    if (d == DUTY_ARCHIVE) {
        jw_int(out, "model_files", (int64_t)upload->files);
        jw_text(out, "locked_until",
                o->is_done && upload->until ? time_format(upload->until * 1000).text : NULL);
        jw_bool(out, "held", o->is_done && upload->is_held);
    }
    jw_text(out, "error", o->failure.code == OK ? NULL : o->failure.message);
    jw_object_end(out);
}

/* A fork outranks an outage, and an outage that leaves a quorum is only mentioned. */
static const diag *worst_failure(const anchor_plan *plan, const round_outcome *outcome)
{
    const diag *worst = NULL;
    for (duty d = 0; d < N_DUTIES; d++) {
        const duty_outcome *o = &outcome->of[d];
        if (anchor_plan_has(plan, d) &&
            (o->failure.code == ERR_CHECK_FAILED || (!worst && !o->is_done)))
            worst = &o->failure;
    }
    return worst;
}

static status report(const args *a, const anchor_plan *plan, const round_outcome *outcome,
                     diag *err)
{
    const diag *worst = worst_failure(plan, outcome);
    bool as_json = args_has(a, "json");
    buf out = {0};
    if (as_json) {
        jw_object(&out, NULL);
        jw_bool(&out, "ok", !worst);
    }
    for (duty d = 0; d < N_DUTIES; d++) {
        const duty_outcome *o = &outcome->of[d];
        if (!anchor_plan_has(plan, d))
            continue;
        if (as_json)
            write_json(d, outcome, &out);
        else
            write_text(d, o, &out);
        if (!as_json && d == DUTY_ARCHIVE && o->is_done && outcome->upload.until)
            write_upload_text(&outcome->upload, &out);
        if (o->failure.code != OK && &o->failure != worst)
            note_printf("%s", o->failure.message);
    }
    buf_add_text(&out, as_json ? "}\n" : "");
    print_and_clear(&out);
    return worst ? (*err = *worst).code : OK;
}

static status vouch(const args *a, const upkeep_options *o, diag *err)
{
    TRY(store_vouch(o, err));
    if (!args_has(a, "json"))
        puts("The root key vouches for the log in use.");
    return OK;
}

static status encrypt(const args *a, const upkeep_options *o, diag *err)
{
    (void)a;
    upkeep_counts counts;
    return store_encrypt(o, &counts, err);
}

static status run_anchor(const args *a, diag *err)
{
    anchor_plan plan;
    round_outcome outcome = {0};
    status s = anchor_plan_from_args(a, &plan, err);
    if (s == OK && plan.archive)
        s = with_store(a, "log anchor", "signing-key", "encryption", encrypt, err);
    if (s == OK && args_has(a, "root-key"))
        s = with_store(a, "log anchor", "signing-key", "a grant", vouch, err);
    else if (s == OK && anchor_plan_is_empty(&plan))
        s = diag_set(err, ERR_BAD_INPUT,
                     "say who is to anchor the log, with --timestamp-url, --witnesses, --archive "
                     "or --root-key");
    if (s == OK && !anchor_plan_is_empty(&plan))
        s = anchor_round(&plan, NULL, &outcome, err);
    if (s == OK)
        s = report(a, &plan, &outcome, err);
    anchor_plan_free(&plan);
    return s;
}

static const flag root_flags[] = {
    {"root-key", "URI", .help = "a P-256 key to vouch for the log's: a PEM file, or pkcs11:..."},
    {0},
};

static const flag upload_flags[] = {
    {"model-archive", "DIR",
     .help = "look for models there too (default: $VERBATIM_MODEL_ARCHIVE)"},
    {"no-model-archive", .help = "upload no model, though a replay needs it"},
    {0},
};

const command log_anchor_command = {
    .name = "anchor",
    .summary = "Has each log's latest checkpoint timestamped and cosigned, and archives the store.",
    .usage = "[--timestamp-url URL] [--witnesses FILE] [--archive URL] [FLAGS]",
    .details =
        "What they sign is stored, and travels in backups and bundles. They are sent only\n"
        "hashes and sizes. `verbatim serve` takes the same flags, and does this on a timer.\n\n"
        "An archive is a bucket with S3 Object Lock, reached as the AWS_* variables say. It needs\n"
        "the content's keys, and a store that has none yet is encrypted first, for good.\n\n"
        "Status 1 means that a witness or the archive has seen another history of the log.\n"
        "Status 3 means that records are left uncovered; run it again.",
    .examples =
        "verbatim log anchor --timestamp-url https://tsa.example/ --witnesses witnesses.txt",
    .flags = {store_flags, anchor_flags, upload_flags, root_flags, log_key_flags, json_flags},
    .run = run_anchor,
};
