/* `log rotate` and `log backup`. */
#include <inttypes.h>
#include <stdio.h>

#include "app/cli/log/shared.h"
#include "audit/store/store.h"
#include "base/file.h"
#include "base/note.h"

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
    char *models = store_archive_path(folder);
    if (s == OK && is_folder(models) && !is_empty_folder(models))
        note_printf("a replay also needs the models in %s; they never change, so copy each once",
                    models);
    free(models);
    free(folder);
    return s;
}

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
