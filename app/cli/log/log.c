#include "app/cli/log/shared.h"

#include "audit/store/store.h"
#include "audit/verify/trust.h"
#include "base/json_write.h"

typedef status store_printer(const args *a, sql *db, buf *out, diag *err);

static status print_stores(const args *a, store_printer *print, diag *err)
{
    str_list paths = {0};
    buf out = {0};
    status s = store_paths_from_args(a, &paths, err);
    for (size_t i = 0; s == OK && i < paths.n; i++) {
        sql *db;
        if ((s = store_open_to_read(paths.at[i], &db, err)) == OK)
            s = print(a, db, &out, err);
        sql_close(db);
    }
    if (s == OK)
        print_and_clear(&out);
    buf_free(&out);
    str_list_free(&paths);
    return s;
}

static status write_trust_lines(const args *a, sql *db, buf *out, diag *err)
{
    (void)a;
    stored_logs logs = {0};
    status s = store_read_logs(db, &logs, err);
    for (size_t i = 0; i < logs.n; i++)
        trust_write_line(out, &logs.at[i].identity,
                         logs.at[i].closed ? buf_span(&logs.at[i].note) : span_of(""));
    stored_logs_free(&logs);
    return s;
}

static status run_key(const args *a, diag *err)
{
    return print_stores(a, write_trust_lines, err);
}

static const flag key_flags[] = {{"json", .help = "the same, since a trust file is JSON Lines"},
                                 {0}};

static const command log_key_command = {
    .name = "key",
    .summary = "Prints the trust file: each log's public key, and where a retired one ends.",
    .usage = "[--store DIR]...",
    .details = "Give it to auditors by a way that they trust, and again after each rotation.\n"
               "Trust files of several stores can be concatenated.",
    .examples = "verbatim log key > trust.jsonl",
    .flags = {stores_flags, key_flags},
    .run = run_key,
};

static status write_checkpoint(const args *a, sql *db, buf *out, diag *err)
{
    buf note = {0};
    status s = store_checkpoint(db, args_text(a, "origin"), &note, err);
    if (args_has(a, "json")) {
        jw_object(out, NULL);
        jw_span(out, "checkpoint", buf_span(&note));
        buf_add_text(out, "}\n");
    } else {
        buf_add_span(out, buf_span(&note));
    }
    buf_free(&note);
    return s;
}

static status run_checkpoint(const args *a, diag *err)
{
    return print_stores(a, write_checkpoint, err);
}

static const flag checkpoint_flags[] = {
    {"origin", "NAME", .help = "an earlier log of the store, rather than the one in use"},
    {0},
};

static const command log_checkpoint_command = {
    .name = "checkpoint",
    .summary = "Prints the log's latest signed checkpoint.",
    .usage = "[--store DIR] [--origin NAME]",
    .details = "Keep checkpoints where the operator cannot change them. With one,\n"
               "`verbatim verify --checkpoint` shows that the log has only grown since.",
    .examples = "verbatim log checkpoint > /mnt/write-once/$(date +%F).checkpoint",
    .flags = {store_flags, checkpoint_flags, log_json_flags},
    .run = run_checkpoint,
};

static const command *const subcommands[] = {
    &log_list_command,
    &log_show_command,
    &log_export_command,
    &log_checkpoint_command,
    &log_key_command,
    &log_erase_command,
    &log_hold_command,
    &log_expire_command,
    &log_rotate_command,
    &log_backup_command,
    NULL,
};

const command log_command = {
    .name = "log",
    .summary = "Finds, exports, retains and erases the receipts in a store.",
    .usage = "COMMAND [FLAGS]\nCOMMAND --help",
    .details = "Every command works while a server is writing to the store.",
    .examples = "verbatim log list --where case=4711\n"
                "verbatim log export --where case=4711 -o case-4711 --with-model\n"
                "verbatim log key > trust.jsonl",
    .subcommands = subcommands,
};
