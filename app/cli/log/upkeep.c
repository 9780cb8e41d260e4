/* The `log` commands that change a store, or copy it. */
#include "app/cli/log/log.h"

#include <inttypes.h>
#include <stdio.h>

#include "audit/store/upkeep.h"
#include "base/json_write.h"
#include "base/number.h"
#include "base/version.h"

typedef status upkeep_action(const args *a, const upkeep_options *o, diag *err);

/* `default_reason` is NULL where the user must give one. */
static status with_store(const args *a, const char *name, const char *key_flag,
                         const char *default_reason, upkeep_action *action, diag *err)
{
    const char *reason = args_has(a, "reason") ? args_text(a, "reason") : default_reason;
    if (!reason || !*reason)
        return diag_set(err, ERR_BAD_INPUT, "say why with --reason, which is signed into the log");
    char *folder;
    TRY(store_folder_from_args(a, &folder, err));
    buf manifest = {0};
    jw_object(&manifest, NULL);
    jw_text(&manifest, "version", product_version);
    jw_text(&manifest, "commit", product_commit);
    jw_text(&manifest, "command", name);
    jw_object_end(&manifest);
    upkeep_options o = {folder, args_text(a, key_flag), reason, buf_span(&manifest)};
    status s = action(a, &o, err);
    buf_free(&manifest);
    free(folder);
    return s;
}

static void print_counts(const args *a, const char *key, const char *verb, upkeep_counts counts)
{
    buf out = {0};
    if (args_has(a, "json")) {
        jw_object(&out, NULL);
        jw_int(&out, key, (int64_t)counts.changed);
        jw_int(&out, "unchanged", (int64_t)counts.unchanged);
        jw_int(&out, "kept_by_hold", (int64_t)counts.held);
        jw_object_end(&out);
    } else {
        buf_printf(&out, "%s %" PRIu64 " receipt%s", verb, counts.changed, plural(counts.changed));
        if (counts.unchanged)
            buf_printf(&out, "; %" PRIu64 " needed no change", counts.unchanged);
        if (counts.held)
            buf_printf(&out, "; %" PRIu64 " kept under a legal hold", counts.held);
        buf_add_char(&out, '.');
    }
    buf_add_char(&out, '\n');
    print_and_clear(&out);
}

typedef struct {
    str_list *ids;
    bool skips_erased;
} gathering;

static status gather_id(void *context, const audit_listing *receipt, diag *err)
{
    (void)err;
    const gathering *g = context;
    if (!(g->skips_erased && receipt->erased))
        vec_push(g->ids, str_copy(receipt->id));
    return OK;
}

static status gather_ids(const args *a, const upkeep_options *o, str_list *ids, diag *err)
{
    selection s;
    int64_t running = 0;
    status got = selection_open(a, &s, err);
    if (got == OK && (s.has_bundle || !s.narrowed))
        got = diag_set(err, ERR_BAD_INPUT,
                       "name the receipts: by id, or with a flag such as --where");
    if (got == OK)
        got = store_recover(o, &running, err);
    if (got == OK)
        got = selection_each(&s, gather_id, &(gathering){ids, s.ids.n == 0}, err);
    if (got == OK && running && s.ids.n == 0)
        fprintf(stderr,
                "verbatim: requests that are still running (%" PRId64 ") have no receipt yet; if "
                "one may match, run this again when they have ended\n",
                running);
    selection_close(&s);
    return got;
}

static status erase(const args *a, const upkeep_options *o, diag *err)
{
    str_list ids = {0};
    upkeep_counts counts;
    status s = gather_ids(a, o, &ids, err);
    /* Even with no receipt, this finishes an earlier erasure that a reader held up. */
    if (s == OK && (s = store_erase(o, (const char *const *)ids.at, ids.n, &counts, err)) == OK)
        print_counts(a, "erased", "Erased", counts);
    str_list_free(&ids);
    return s;
}

static status hold(const args *a, const upkeep_options *o, diag *err)
{
    str_list ids = {0};
    upkeep_counts counts;
    bool release = args_has(a, "release");
    status s = gather_ids(a, o, &ids, err);
    if (s == OK && ids.n == 0)
        s = diag_set(err, ERR_BAD_INPUT, "no receipt matches");
    if (s == OK &&
        (s = store_hold(o, (const char *const *)ids.at, ids.n, release, &counts, err)) == OK)
        print_counts(a, release ? "released" : "held", release ? "Released" : "Put a hold on",
                     counts);
    str_list_free(&ids);
    return s;
}

/* Someone who means six months would erase all but the last six minutes. */
static status read_cut_off(const args *a, const char *name, int64_t *unix_ms, diag *err)
{
    TRY(args_time(a, name, unix_ms, err));
    const char *text = args_text(a, name);
    if (text[strlen(text) - 1] != 'm')
        return OK;
    return diag_set(err, ERR_BAD_INPUT,
                    "--%s %s could mean minutes or months, and erasure is for good; give days "
                    "(180d) or seconds (360s)",
                    name, text);
}

static status expire(const args *a, const upkeep_options *o, diag *err)
{
    int64_t before = 0;
    upkeep_counts counts;
    bool dry_run = args_has(a, "dry-run");
    if (args_has(a, "older-than") == args_has(a, "until"))
        return diag_set(err, ERR_BAD_INPUT,
                        "give the retention period, as --older-than 180d or as --until TIME");
    TRY(read_cut_off(a, args_has(a, "until") ? "until" : "older-than", &before, err));
    int64_t running;
    if (!dry_run)
        TRY(store_recover(o, &running, err));
    TRY(store_expire(o, before, dry_run, &counts, err));
    print_counts(a, dry_run ? "would_erase" : "erased", dry_run ? "Would erase" : "Erased", counts);
    return OK;
}

static status rotate(const args *a, const upkeep_options *o, diag *err)
{
    int64_t open_requests;
    TRY(store_rotate(o, args_text(a, "signing-key"), &open_requests, err));
    if (args_has(a, "json")) {
        printf("{\"open_requests\":%" PRId64 "}\n", open_requests);
        return OK;
    }
    if (open_requests)
        printf("New requests go to a new log. The old one closes after its %" PRId64
               " open requests;\nthen give auditors the new trust file (`verbatim log key`).\n",
               open_requests);
    else
        printf("New requests go to a new log, and the old one is closed.\n"
               "Give auditors the new trust file (`verbatim log key`).\n");
    printf("Under it, bundles made before then must be exported again.\n");
    return OK;
}

static status run_erase(const args *a, diag *err)
{
    return with_store(a, "log erase", "signing-key", NULL, erase, err);
}

static status run_hold(const args *a, diag *err)
{
    return with_store(a, "log hold", "signing-key", NULL, hold, err);
}

static status run_expire(const args *a, diag *err)
{
    return with_store(a, "log expire", "signing-key", "the retention period ended", expire, err);
}

static status run_rotate(const args *a, diag *err)
{
    return with_store(a, "log rotate", "old-key", "a change of key", rotate, err);
}

static status run_backup(const args *a, diag *err)
{
    if ((a->operands.n == 1) == args_has(a, "output"))
        return diag_set(err, ERR_BAD_INPUT, "name one new folder for the backup");
    const char *to = a->operands.n ? a->operands.at[0] : args_text(a, "output");
    char *folder;
    TRY(store_folder_from_args(a, &folder, err));
    status s = store_backup(folder, to, err);
    if (s == OK && args_has(a, "json"))
        puts("{\"ok\":true}");
    else if (s == OK)
        printf("Backed up %s to %s.\n", folder, to);
    free(folder);
    return s;
}

static const flag reason_flags[] = {
    {"reason", "TEXT", .help = "why; it is signed into the log, and never erased"},
    {0},
};

static const flag key_flags[] = {
    {"signing-key", "FILE", .help = "the log's key, if it is not where the store last saw it"},
    {0},
};

const command log_erase_command = {
    .name = "erase",
    .summary = "Erases the content of receipts, for good.",
    .usage = "ID... --reason TEXT\n--where KEY=VALUE --reason TEXT",
    .details = "The request, the answer and the references go from every file of the store. The\n"
               "receipt still verifies, but can no longer be replayed. If any of the receipts is\n"
               "under a hold, none is erased. Backups and bundles made earlier keep their copies.",
    .examples = "verbatim log erase --where user=u-1042 --reason \"erasure request 77\"",
    .flags = {store_flags, selection_flags, reason_flags, key_flags, log_json_flags},
    .max_operands = -1,
    .run = run_erase,
};

static const flag hold_flags[] = {{"release", .help = "end the hold"}, {0}};

const command log_hold_command = {
    .name = "hold",
    .summary = "Puts receipts under a legal hold, which blocks erasure and expiry.",
    .usage = "ID... [--release] --reason TEXT\n--where KEY=VALUE [--release] --reason TEXT",
    .details = "A hold covers the receipts that are selected now, not later ones.",
    .examples = "verbatim log hold --where case=4711 --reason \"appeal filed\"\n"
                "verbatim log hold --where case=4711 --release --reason \"appeal decided\"",
    .flags = {store_flags, selection_flags, hold_flags, reason_flags, key_flags, log_json_flags},
    .max_operands = -1,
    .run = run_hold,
};

static const flag expire_flags[] = {
    {"older-than", "AGE", .help = "the retention period, such as 180d"},
    {"until", "TIME", .help = "or the time before which receipts expire"},
    {"dry-run", .help = "only count them"},
    {0},
};

const command log_expire_command = {
    .name = "expire",
    .summary = "Erases the content of receipts that are past their retention period.",
    .usage = "--older-than AGE [FLAGS]\n--until TIME [FLAGS]",
    .details = "Receipts under a hold are kept, and so are policy files. The space is given back.",
    .examples = "verbatim log expire --older-than 180d --dry-run",
    .flags = {store_flags, expire_flags, reason_flags, key_flags, log_json_flags},
    .run = run_expire,
};

static const flag rotate_flags[] = {
    {"signing-key", "FILE", .help = "the new key (default: a fresh one, kept in the store)"},
    {"old-key", "FILE", .help = "the present key, if it is not where the store last saw it"},
    {0},
};

const command log_rotate_command = {
    .name = "rotate",
    .summary = "Changes the signing key, by starting a new log.",
    .usage = "[--signing-key FILE] [--reason TEXT]",
    .details =
        "A running server follows at its next request. The old log is closed after its last\n"
        "open request, and the new one records its last checkpoint.",
    .examples = "verbatim log rotate --reason \"yearly change\" && verbatim log key > trust.jsonl",
    .flags = {store_flags, rotate_flags, reason_flags, log_json_flags},
    .run = run_rotate,
};

static const flag backup_flags[] = {
    {"output", "DIR", .letter = 'o', .help = "the folder to create"},
    {0},
};

const command log_backup_command = {
    .name = "backup",
    .summary = "Copies a live store into a new folder, sealed against writing.",
    .usage = "-o DIR [--store DIR]",
    .details = "Every command that reads a store can read the backup. It holds no private key.",
    .examples = "verbatim log backup -o /mnt/backups/$(date +%F)",
    .flags = {store_flags, backup_flags, log_json_flags},
    .max_operands = 1,
    .run = run_backup,
};
