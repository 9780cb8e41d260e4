/* The `log` command, and its subcommands that act on a whole store. */
#include <inttypes.h>

#include "app/cli/log/shared.h"

#include "audit/archive/place.h"
#include "audit/store/store.h"
#include "audit/verify/trust.h"
#include "base/file.h"
#include "base/json_write.h"
#include "base/note.h"
#include "base/number.h"

typedef status store_printer(const args *a, sql *db, buf *out, diag *err);

typedef struct {
    store_printer *print;
    buf out;
} printing;

static status print_store(const args *a, const char *folder, void *self, diag *err)
{
    printing *p = self;
    sql *db;
    TRY(store_open_to_read(folder, &db, err));
    status s = p->print(a, db, &p->out, err);
    sql_close(db);
    return s;
}

static status print_stores(const args *a, bool only_one, store_printer *print, diag *err)
{
    printing p = {.print = print};
    status s = with_each_store(a, only_one, print_store, &p, err);
    if (s == OK)
        print_and_clear(&p.out);
    buf_free(&p.out);
    return s;
}

/* A retired log keeps a line of its own, since nothing else can take a key's trust away. */
static void write_log_lines(const stored_log *log, bool by_root, buf *out)
{
    grant_list grants = grants_in_note(buf_span(&log->note), log->identity.origin);
    for (size_t i = 0; by_root && i < grants.n; i++) {
        buf line = {0};
        trust_write_root(&line, &grants.at[i].root);
        if (!strstr(buf_span(out).at, line.at))
            buf_add_span(out, buf_span(&line));
        buf_free(&line);
    }
    if (!by_root || !grants.n || log->closed)
        trust_write_line(out, &log->identity, log->closed ? buf_span(&log->note) : span_of(""));
}

static status write_trust_lines(const args *a, sql *db, buf *out, diag *err)
{
    stored_logs logs = {0};
    status s = store_read_logs(db, &logs, err);
    for (size_t i = 0; i < logs.n; i++)
        write_log_lines(&logs.at[i], !args_has(a, "each-log"), out);
    stored_logs_free(&logs);
    return s;
}

static status run_key(const args *a, diag *err)
{
    if (!args_has(a, "root-key"))
        return print_stores(a, false, write_trust_lines, err);
    if (args_has(a, "each-log"))
        return diag_set(err, ERR_BAD_INPUT, "give --root-key or --each-log, not both");
    p256_key *root;
    TRY(p256_open(args_text(a, "root-key"), &root, err));
    buf line = {0};
    trust_write_root(&line, p256_public_of(root));
    print_and_clear(&line);
    buf_free(&line);
    p256_close(root);
    return OK;
}

static const flag key_flags[] = {
    {"root-key", "URI", .help = "only the line of this root key; no store is read"},
    {"each-log", .help = "a line for each log, even where a root key vouches for it"},
    {"json", .help = "the same, since a trust file is JSON Lines"},
    {0},
};

static const command log_key_command = {
    .name = "key",
    .summary = "Prints the trust file: each log's key or its root's, and where a retired one ends.",
    .usage = "[--store DIR]... [--each-log]\n--root-key URI",
    .details = "Give it to auditors by a way that they trust, and again after each rotation.\n"
               "Trust files of several stores can be concatenated.",
    .examples = "verbatim log key > trust.jsonl",
    .flags = {keyless_stores_flags, key_flags},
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
    return print_stores(a, true, write_checkpoint, err);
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
    .flags = {keyless_store_flags, checkpoint_flags, json_flags},
    .run = run_checkpoint,
};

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
    if (o->root_key)
        printf("The root key's line covers the new log already. Only the new file ends the old "
               "key's trust.\n");
    return OK;
}

static status run_rotate(const args *a, diag *err)
{
    return with_store(a, "log rotate", "old-key", "a change of key", rotate, err);
}

static status fill_index(const args *a, const upkeep_options *o, diag *err)
{
    int64_t records;
    TRY(store_index(o, args_has(a, "rebuild"), &records, err));
    if (args_has(a, "json"))
        printf("{\"records\":%" PRId64 "}\n", records);
    else
        printf("The search index is up to date, for %" PRId64 " record%s.\n", records,
               plural((uint64_t)records));
    return OK;
}

static status run_index(const args *a, diag *err)
{
    return with_store(a, "log index", "signing-key", "indexing", fill_index, err);
}

static const flag index_flags[] = {
    {"rebuild", .help = "discard the index first, as when `verify` finds fault with it"},
    {0},
};

static const command log_index_command = {
    .name = "index",
    .summary = "Brings the store's search index up to date.",
    .usage = "[--store DIR] [--rebuild]",
    .details = "Writers keep the index as they go, and fill in an older store's bit by bit. This\n"
               "does the rest at once. It changes no record, and can be stopped at any moment.",
    .examples = "verbatim log index",
    .flags = {store_flags, index_flags, json_flags},
    .run = run_index,
};

static status run_backup(const args *a, diag *err)
{
    if ((a->operands.n == 1) == args_has(a, "output"))
        return diag_set(err, ERR_BAD_INPUT, "name one new folder for the backup");
    const char *to = a->operands.n ? a->operands.at[0] : args_text(a, "output");
    char *folder;
    TRY(store_path_from_args(a, &folder, err));
    if (is_archive_url(folder)) {
        status restored = restore_archive(a, folder, to, err);
        free(folder);
        return restored;
    }
    buf needs = {0};
    status s = store_backup(folder, to, &needs, err);
    if (s == OK && args_has(a, "json"))
        puts(needs.n ? "{\"ok\":true,\"encrypted\":true}" : "{\"ok\":true}");
    else if (s == OK)
        printf("Backed up %s to %s.\n%s", folder, to, buf_span(&needs).at);
    buf_free(&needs);
    char *models = store_models_path(folder);
    if (s == OK && is_folder(models) && !is_empty_folder(models))
        note_printf("a replay also needs the models in %s; they never change, so copy each once",
                    models);
    free(models);
    free(folder);
    return s;
}

static const flag rotate_flags[] = {
    {"signing-key", "FILE", .help = "the new key (default: a fresh one, kept in the store)"},
    {"root-key", "URI", .help = "a P-256 key to vouch for the new one: a PEM file, or pkcs11:..."},
    {"old-key", "FILE", .help = "the present key, if it is not where the store last saw it"},
    {0},
};

static const command log_rotate_command = {
    .name = "rotate",
    .summary = "Changes the signing key, by starting a new log.",
    .usage = "[--signing-key FILE] [--reason TEXT]",
    .details =
        "A running server follows at its next request. The old log is closed after its last\n"
        "open request, and the new one records its last checkpoint.",
    .examples = "verbatim log rotate --reason \"yearly change\" && verbatim log key > trust.jsonl",
    .flags = {store_flags, rotate_flags, reason_flags, json_flags},
    .run = run_rotate,
};

static const flag backup_flags[] = {
    {"output", "DIR", .letter = 'o', .help = "the folder to create"},
    {0},
};

static const command log_backup_command = {
    .name = "backup",
    .summary = "Copies a live store into a new folder, sealed against writing.",
    .usage = "-o DIR [--store DIR]",
    .details = "Every command that reads a store can read the backup. It holds no private key.\n"
               "If the content is encrypted, its README.txt says which keys a reader needs.",
    .examples = "verbatim log backup -o /mnt/backups/$(date +%F)",
    .flags = {keyless_store_flags, backup_flags, json_flags},
    .max_operands = 1,
    .run = run_backup,
};

static const command *const subcommands[] = {
    &log_list_command,    &log_show_command,        &log_export_command, &log_checkpoint_command,
    &log_anchor_command,  &log_key_command,         &log_erase_command,  &log_hold_command,
    &log_expire_command,  &log_rotate_command,      &log_backup_command, &log_restore_command,
    &log_encrypt_command, &log_backup_keys_command, &log_index_command,  NULL,
};

const command log_command = {
    .name = "log",
    .summary = "Finds, exports, retains and erases the receipts in a store.",
    .usage = "COMMAND [FLAGS]\nCOMMAND --help",
    .details = "Every command but `encrypt` works while a server is writing to the store.",
    .examples = "verbatim log list --where case=4711\n"
                "verbatim log export --where case=4711 -o case-4711 --with-model\n"
                "verbatim log key > trust.jsonl",
    .subcommands = subcommands,
};
