#include "audit/store/scrub.h"

#include <unistd.h>

enum { EMPTY_ROW_MIN_BYTES = 6, ROWS_PER_DELETION = 16384, READERS_PATIENCE_SECONDS = 60 };

static path_text mark_path(const char *folder)
{
    return path_format("%s/erasure.unfinished", folder);
}

bool store_erasure_is_unfinished(const char *folder)
{
    return is_file(mark_path(folder).text);
}

status scrub_openings(chore *c, record_place place, const char *name, diag *err)
{
    if (c->batch_bytes == 0)
        TRY(file_overwrite(mark_path(c->folder).text, span_of(""), MODE_PRIVATE, err));
    c->batch_bytes +=
        sql_int(c->db, "SELECT sum(length(bytes) + ?4) FROM openings" SQL_OPENINGS_OF_RECORD,
                "iiti", place.log, place.index, name, c->page_bytes);
    store_empty_openings(c->db, place, name);
    return OK;
}

/* Deletes some of the empty rows after *cursor, and moves it on; to `end` when none are left. */
static status delete_empty_rows(chore *c, int64_t *cursor, int64_t *run_start, int64_t end,
                                diag *err)
{
    sql *db = c->db;
    TRY(chore_begin(c, err));
    /* Deleting a row can move those of three pages. */
    int64_t guard = 3 * c->page_bytes / EMPTY_ROW_MIN_BYTES;
    int64_t next = sql_int(db, "SELECT min(n) FROM openings WHERE n > ?", "i", *cursor);
    int64_t stop =
        next > *cursor && next < end - ROWS_PER_DELETION ? next + ROWS_PER_DELETION : end;
    while (*cursor < stop) {
        int64_t kept =
            sql_int(db, "SELECT n FROM openings WHERE n > ? AND n <= ? AND name NOT NULL", "ii",
                    *cursor, stop);
        int64_t last = (kept ? kept : stop) - guard;
        if (*run_start + guard < last)
            sql_run(db, "DELETE FROM openings WHERE n > ? AND n < ?", "ii", *run_start + guard,
                    last);
        *cursor = kept ? kept : stop;
        *run_start = kept ? kept : *run_start;
    }
    sql_script(db, "PRAGMA incremental_vacuum");
    return OK;
}

status scrub_give_pages_back(chore *c, int64_t end, diag *err)
{
    int64_t cursor = 0, run_start = 0;
    end = MIN(end, sql_int(c->db, "SELECT max(n) FROM openings", ""));
    while (cursor < end)
        TRY(chore_end(c, delete_empty_rows(c, &cursor, &run_start, end, err), err));
    return sql_finish(c->db, OK, err);
}

/* Under the lock. Another process may have signed an erasure since the keys were last told. */
static status empty_wals(chore *c, bool *emptied, diag *err)
{
    key_table *keys = c->appender->keys.table;
    *emptied = !sql_int(c->db, "SELECT 1 FROM owed_to_keys", "") && sql_empty_wal(c->db);
    return *emptied && keys ? key_table_empty_wal(keys, emptied, err) : OK;
}

/* Any reader in the middle of a transaction is in the way. Writers get the lock between tries. */
status scrub_finish(chore *c, diag *err)
{
    enum { PAUSES_BETWEEN_TRIES = 50 };
    store_folder *folder = &c->appender->folder;
    for (double start = clock_seconds(); clock_seconds() - start < READERS_PATIENCE_SECONDS;) {
        if (sql_int(c->db, "SELECT 1 FROM owed_to_keys", "")) /* any transaction erases them */
            TRY(chore_end(c, chore_begin(c, err), err));
        TRY(store_folder_lock(folder, err));
        bool emptied;
        status s = empty_wals(c, &emptied, err);
        if (s == OK && emptied)
            unlink(mark_path(c->folder).text);
        store_folder_unlock(folder);
        TRY(sql_finish(c->db, s, err));
        if (emptied)
            return store_folder_check_files(folder, err);
        for (int i = 0; i < PAUSES_BETWEEN_TRIES; i++)
            chore_pause();
    }
    return diag_set(err, ERR_UNAVAILABLE,
                    "the erasure is recorded, but another program is reading %s%s, so the text is "
                    "still in its write-ahead log; run this again when that has ended",
                    c->folder, c->appender->keys.table ? " or its key store" : "");
}
