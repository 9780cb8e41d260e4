#include "audit/store/upkeep.h"

#include <sys/stat.h>

#include "audit/store/partial_folder.h"
#include "audit/store/store.h"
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
    sql_script(db, "PRAGMA journal_mode = DELETE");
    sql_run(db, "INSERT INTO seal VALUES (?)", "t", time_format(clock_unix_ms()).text);
    status s = sql_finish(db, OK, err);
    sql_close(db);
    chmod(path, 0400);
    return s;
}

status store_backup(const char *folder, const char *to, diag *err)
{
    partial_folder partial;
    TRY(store_require(folder, err));
    TRY(partial_folder_begin(to, &partial, err));
    path_text path = store_database_path(partial.path);
    status s = copy_database(folder, path.text, err);
    if (s == OK)
        s = seal(path.text, err);
    return partial_folder_end(&partial, s, err);
}
