/* `log erase` and `log expire`. */
#include <inttypes.h>
#include <stdio.h>

#include "app/cli/log/shared.h"
#include "base/json_write.h"
#include "base/number.h"
#include "replay/holds_and_erasure.h"

/* `ids` are those of a dry erasure, or NULL. */
static void print_counts(const args *a, upkeep_counts counts, const str_list *ids)
{
    bool dry_run = args_has(a, "dry-run");
    buf out = {0};
    if (args_has(a, "json")) {
        jw_object(&out, NULL);
        jw_int(&out, dry_run ? "would_erase" : "erased", (int64_t)counts.changed);
        if (counts.events)
            jw_int(&out, "events", (int64_t)counts.events);
        jw_int(&out, "unchanged", (int64_t)counts.unchanged);
        jw_int(&out, "kept_by_hold", (int64_t)counts.held);
        if (counts.models)
            jw_int(&out, dry_run ? "would_drop_models" : "dropped_models", (int64_t)counts.models);
        if (ids) {
            jw_array(&out, "ids");
            for (size_t i = 0; i < ids->n; i++)
                jw_text(&out, NULL, ids->at[i]);
            jw_array_end(&out);
        }
        jw_object_end(&out);
    } else {
        for (size_t i = 0; ids && i < ids->n; i++)
            buf_printf(&out, "%s\n", ids->at[i]);
        buf_add_text(&out, dry_run ? "Would erase " : "Erased ");
        describe_steps(&out, counts.changed, counts.events);
        if (counts.models)
            buf_printf(&out, ", and %s %" PRIu64 " model%s", dry_run ? "drop" : "dropped",
                       counts.models, plural(counts.models));
        if (counts.unchanged)
            buf_printf(&out, "; %" PRIu64 " needed no change", counts.unchanged);
        if (counts.held)
            buf_printf(&out, "; %" PRIu64 " kept under a legal hold", counts.held);
        buf_add_char(&out, '.');
    }
    buf_add_char(&out, '\n');
    print_and_clear(&out);
}

static status erase(const args *a, const upkeep_options *o, diag *err)
{
    int64_t checked;
    TRY(args_past_time(a, "since", &checked, err));
    TRY(args_past_time(a, "until", &checked, err));
    selection s;
    erasure_outcome done = {0};
    status erased = selection_open(a, &s, err);
    if (erased == OK)
        erased = selection_erase(&s, o, &done, err);
    if (erased == OK) {
        print_counts(a, done.counts, o->dry_run ? &done.ids : NULL);
        erased = check_none_running(done.running, err);
    }
    str_list_free(&done.ids);
    selection_close(&s);
    return erased;
}

static status expire(const args *a, const upkeep_options *o, diag *err)
{
    int64_t before = 0;
    upkeep_counts counts;
    if (args_has(a, "older-than") == args_has(a, "until"))
        return diag_set(err, ERR_BAD_INPUT,
                        "give the retention period, as --older-than 180d or as --until TIME");
    const char *cut_off = args_has(a, "until") ? "until" : "older-than";
    TRY(args_past_time(a, cut_off, &before, err));
    TRY(store_recover(o, NULL, NULL, err));
    TRY(args_time(a, cut_off, &before, err)); /* an age counts from after those receipts */
    TRY(store_expire(o, before, &counts, err));
    print_counts(a, counts, NULL);
    return OK;
}

static status run_erase(const args *a, diag *err)
{
    return with_store(a, "log erase", "signing-key", NULL, erase, err);
}

static status run_expire(const args *a, diag *err)
{
    return with_store(a, "log expire", "signing-key", "the retention period ended", expire, err);
}

static const flag dry_run_flags[] = {{"dry-run", .help = "say what would go, and change nothing"},
                                     {0}};

const command log_erase_command = {
    .name = "erase",
    .summary = "Erases the content of receipts and events, for good.",
    .usage = "ID... --reason TEXT\n--where KEY=VALUE --reason TEXT",
    .details = "The request, the answer and the references go from every file of the store. The\n"
               "receipt still verifies, but can no longer be replayed. If any of the receipts is\n"
               "under a hold, none is erased. Bundles made earlier keep their copies, and so do\n"
               "backups, unless the content was encrypted: its key then goes too.\n"
               "A selection that matches nothing is status 2.",
    .examples = "verbatim log erase --where user=u-1042 --reason \"erasure request 77\"",
    .flags = {store_flags, selection_flags, dry_run_flags, reason_flags, log_key_flags, json_flags},
    .max_operands = -1,
    .run = run_erase,
};

static const flag expire_flags[] = {
    {"older-than", "AGE", .help = "the retention period, such as 180d"},
    {"until", "TIME", .help = "or the time before which receipts expire"},
    {0},
};

const command log_expire_command = {
    .name = "expire",
    .summary = "Erases the content of receipts and events past their retention period.",
    .usage = "--older-than AGE [FLAGS]\n--until TIME [FLAGS]",
    .details = "Receipts under a hold are kept, and so are policy files. The space is given back,\n"
               "and the store drops each model that no receipt and no running process needs.",
    .examples = "verbatim log expire --older-than 180d --dry-run",
    .flags = {store_flags, expire_flags, dry_run_flags, reason_flags, log_key_flags, json_flags},
    .run = run_expire,
};
