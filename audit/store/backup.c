#include "audit/store/upkeep.h"

#include <sys/stat.h>

#include "audit/store/binding.h"
#include "audit/store/index.h"
#include "audit/store/partial_folder.h"
#include "base/clock.h"

static status copy_database(const char *folder, const char *path, diag *err)
{
    sql *db;
    TRY(store_open_to_read(folder, &db, err));
    sql_run(db, "VACUUM INTO ?", "t", path); /* one moment's state, with no free pages */
    status s = sql_finish(db, OK, err);
    sql_close(db);
    return s;
}

/* Without a write-ahead log, a backup is one file, which can be read on read-only media. */
static status seal(const char *path, diag *err)
{
    sql *db;
    TRY(sql_open(path, SQLITE_OPEN_READWRITE, &db, err));
    store_binding b;
    if (binding_read(db, &b)) { /* the loss of a key would not reach the index's references */
        sql_script(db, "PRAGMA journal_mode = OFF; PRAGMA secure_delete = ON");
        index_drop(db);
        sql_script(db, "PRAGMA incremental_vacuum");
    }
    sql_script(db, "PRAGMA journal_mode = DELETE");
    sql_run(db, "INSERT INTO seal VALUES (?)", "t", time_format(clock_unix_ms()).text);
    status s = sql_finish(db, OK, err);
    sql_close(db);
    chmod(path, 0400);
    return s;
}

static status read_binding(const char *folder, store_binding *out, diag *err)
{
    sql *db;
    TRY(store_open_to_read(folder, &db, err));
    binding_read(db, out);
    status s = sql_finish(db, OK, err);
    sql_close(db);
    return s;
}

static status write_needs(const char *backup, buf *needs, diag *err)
{
    store_binding b;
    TRY(read_binding(backup, &b, err));
    if (!*b.table.text)
        return OK;
    buf_printf(
        needs,
        "The backup's content is encrypted, and it has no keys. To read it you also need:\n"
        "  --content-key        the P-256 key %s\n"
        "  --content-key-store  a folder with keys-%s.db, no older than the backup;\n"
        "                       it is now in %s\n"
        "Without both, the content is lost. Copy the second with `verbatim log backup-keys`.\n",
        b.content_key.text, b.table.text, b.folder.text);
    if (b.last_plain)
        buf_add_text(needs, "Some older content is still in the clear here, beyond the reach of "
                            "erasure:\nrun `verbatim log encrypt`, and back up again.\n");
    return file_write(path_format("%s/README.txt", backup).text, buf_span(needs), 0400, err);
}

static status check_apart(const char *key_store, const char *folder, diag *err)
{
    if (!folders_overlap(key_store, folder))
        return OK;
    return diag_set(err, ERR_BAD_INPUT,
                    "%s and %s lie one in the other; keep keys apart from the content and its "
                    "backups, or erasure cannot reach them",
                    key_store, folder);
}

status store_backup(const char *folder, const char *to, buf *needs, diag *err)
{
    partial_folder partial;
    store_binding b;
    TRY(read_binding(folder, &b, err));
    if (*b.table.text)
        TRY(check_apart(b.folder.text, to, err));
    TRY(partial_folder_begin(to, &partial, err));
    path_text path = store_database_path(partial.path);
    status s = copy_database(folder, path.text, err);
    if (s == OK)
        s = seal(path.text, err);
    if (s == OK)
        s = write_needs(partial.path, needs, err);
    return partial_folder_end(&partial, s, err);
}

status store_backup_keys(const char *folder, const char *key_store, const char *to, diag *err)
{
    partial_folder partial;
    store_binding b;
    TRY(read_binding(folder, &b, err));
    if (!*b.table.text)
        return diag_set(err, ERR_BAD_INPUT, "the store %s has no content key", folder);
    key_store = key_store ? key_store : b.folder.text;
    if (!is_file(key_table_path(key_store, b.table.text).text))
        return diag_set(err, ERR_UNAVAILABLE,
                        "keys-%s.db is not in the key store %s; name the right one with "
                        "--content-key-store",
                        b.table.text, key_store);
    TRY(check_apart(to, folder, err));
    if (folders_overlap(to, key_store))
        return diag_set(
            err, ERR_BAD_INPUT,
            "%s and the key store %s lie one in the other; put the copy on another disk", to,
            key_store);
    TRY(partial_folder_begin(to, &partial, err));
    return partial_folder_end(&partial, key_table_copy(key_store, b.table.text, partial.path, err),
                              err);
}
