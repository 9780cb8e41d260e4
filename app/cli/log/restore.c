/* `log restore`: a store again, from its archive. */
#include <inttypes.h>

#include "app/cli/log/shared.h"
#include "audit/archive/restore.h"
#include "base/json_write.h"
#include "base/note.h"
#include "base/number.h"

static void print_restored(const args *a, const archive_reading *r, const char *to)
{
    const archived_store *store = &r->stores.at[0];
    buf out = {0};
    if (args_has(a, "json")) {
        jw_object(&out, NULL);
        jw_bool(&out, "ok", !r->loss);
        jw_text(&out, "store", store->url);
        jw_int(&out, "records", (int64_t)store->records);
        buf_add_text(&out, "}\n");
    } else {
        buf_printf(&out, "Restored %" PRIu64 " record%s of %s to %s.\n", store->records,
                   plural(store->records), store->url, to);
        buf_add_text(&out, args_has(a, "writable")
                               ? "A new log follows them: give auditors the new trust file "
                                 "(`verbatim log key`),\nand place again any hold that came after "
                                 "the last upload.\n"
                               : "It is sealed against writing, and its content needs the "
                                 "store's " KEY_FLAGS ".\n");
    }
    print_and_clear(&out);
}

status restore_archive(const args *a, const char *url, const char *to, diag *err)
{
    key_options keys;
    archive_reading r;
    bool is_writable = args_has(a, "writable");
    TRY(key_options_from_args(a, &keys, err));
    if (is_writable && !keys.n_keys)
        return diag_set(err, ERR_BAD_INPUT, "--writable needs " KEY_FLAGS);
    if (!is_writable && args_has(a, "signing-key"))
        return diag_set(err, ERR_BAD_INPUT, "--signing-key goes with --writable");
    buf manifest = {0};
    write_command_manifest(&manifest, "log restore");
    upkeep_options o = {to, args_text(a, "signing-key"),
                        "its key was erased by a copy of the store that is lost",
                        buf_span(&manifest), .keys = &keys};
    status s = archive_restore(url, &o, !args_has(a, "no-model-archive"), is_writable, &r, err);
    if (s == OK)
        print_restored(a, &r, to);
    for (size_t i = 0; s == OK && i < r.faults.n; i++)
        if (r.faults.at[i] != r.loss)
            note_printf("%s", r.faults.at[i]);
    if (s == OK && r.uncovered)
        note_printf("the last upload was unfinished, which leaves out %" PRIu64 " record%s",
                    r.uncovered, plural(r.uncovered));
    if (s == OK && r.loss)
        s = diag_set(err, ERR_CHECK_FAILED, "%s", r.loss);
    archive_reading_free(&r);
    buf_free(&manifest);
    return s;
}

static status run_restore(const args *a, diag *err)
{
    if (!args_has(a, "output") || a->operands.n + args_has(a, "store") != 1)
        return diag_set(err, ERR_BAD_INPUT,
                        "name one archive, as s3://BUCKET/PREFIX, and a new folder with --output");
    return restore_archive(a, a->operands.n ? a->operands.at[0] : args_text(a, "store"),
                           args_text(a, "output"), err);
}

static const flag restore_flags[] = {
    {"output", "DIR", .letter = 'o', .help = "the folder to create"},
    {"store", "URL", .help = "the archive, unless the operand names it"},
    {"no-model-archive", .help = "leave out the models, though a replay needs them"},
    {"writable", .help = "take the place of the store, which is lost, and begin a new log"},
    {"content-key", "URI", .help = "with --writable: the store's content key"},
    {"content-key-store", "DIR",
     .help = "and its key store, which the lost store can then no longer use"},
    {"signing-key", "FILE", .help = "the new log's key (default: a fresh one, kept in the store)"},
    {0},
};

const command log_restore_command = {
    .name = "restore",
    .summary = "Makes a store again from its write-once archive.",
    .usage = "s3://BUCKET/PREFIX -o DIR [FLAGS]\ns3://BUCKET/PREFIX/stores/NAME -o DIR [FLAGS]",
    .details = "It has the records, anchors, content and models, and is sealed as a backup is.\n"
               "Status 1 means that the archive has lost records; what came before is restored.",
    .examples = "verbatim log restore s3://evidence/prod -o restored",
    .flags = {restore_flags, json_flags},
    .max_operands = 1,
    .run = run_restore,
};
