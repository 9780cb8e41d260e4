#include "app/cli/log/shared.h"

#include "audit/archive/working_copy.h"
#include "base/json_write.h"
#include "base/version.h"

const flag reason_flags[] = {
    {"reason", "TEXT", .help = "why; it is signed into the log, and never erased"},
    {0},
};

const flag log_key_flags[] = {
    {"signing-key", "FILE", .help = "the log's key, if it is not where the store last saw it"},
    {0},
};

status with_selection(const args *a, bool needs_choice, selection_action *action, diag *err)
{
    selection s;
    status got = selection_open(a, &s, err);
    if (got == OK && needs_choice && !s.narrowed && !args_has(a, "all"))
        got = diag_set(err, ERR_BAD_INPUT,
                       "name the receipts: by id, with a flag such as --where, or with --all");
    if (got == OK)
        got = action(a, &s, err);
    selection_close(&s);
    return got;
}

void write_command_manifest(buf *out, const char *name)
{
    jw_object(out, NULL);
    jw_text(out, "version", product_version);
    jw_text(out, "commit", product_commit);
    jw_text(out, "command", name);
    jw_object_end(out);
}

status with_store(const args *a, const char *name, const char *key_flag, const char *default_reason,
                  upkeep_action *action, diag *err)
{
    const char *reason = args_has(a, "reason") ? args_text(a, "reason") : default_reason;
    if ((!reason || !*reason) && !args_has(a, "dry-run"))
        return diag_set(err, ERR_BAD_INPUT, "say why with --reason, which is signed into the log");
    char *folder;
    key_options keys;
    TRY(key_options_from_args(a, &keys, err));
    TRY(store_folder_from_args(a, &folder, err));
    buf manifest = {0};
    write_command_manifest(&manifest, name);
    upkeep_options o = {folder,
                        args_text(a, key_flag),
                        reason,
                        buf_span(&manifest),
                        args_has(a, "dry-run"),
                        .keys = &keys,
                        .root_key = args_text(a, "root-key")};
    status s = action(a, &o, err);
    buf_free(&manifest);
    free(folder);
    return s;
}

static status read_archive(const args *a, const char *url, bool only_one, store_reader *read,
                           void *user, diag *err)
{
    working_copy *copy;
    TRY(working_copy_open_whole(url, &copy, err));
    const archive_reading *r = working_copy_reading(copy);
    status s = OK;
    if (only_one && r->stores.n > 1)
        s = diag_set(err, ERR_BAD_INPUT, "the archive has %zu stores; name one, such as %s",
                     r->stores.n, r->stores.at[0].url);
    for (size_t i = 0; s == OK && i < r->stores.n; i++)
        s = read(a, r->stores.at[i].folder, user, err);
    working_copy_close(copy);
    return s;
}

status with_each_store(const args *a, bool only_one, store_reader *read, void *user, diag *err)
{
    str_list paths = {0};
    status s = store_paths_from_args(a, &paths, err);
    for (size_t i = 0; s == OK && i < paths.n; i++)
        s = is_archive_url(paths.at[i]) ? read_archive(a, paths.at[i], only_one, read, user, err)
                                        : read(a, paths.at[i], user, err);
    str_list_free(&paths);
    return s;
}
