#include "audit/store/sql.h"

#include <stdarg.h>
#include <unistd.h>

#include "audit/store/folder.h"
#include "base/file.h"

/* Writers take turns by a lock of their own, so only recovery after a crash, or another program,
 * makes anyone wait. */
enum { BUSY_MS = 1000 * STORE_PATIENCE_SECONDS, EMPTY_WAL_BUSY_MS = 20 };

typedef struct {
    const char *text;
    sqlite3_stmt *statement;
} cached_statement;

struct sql {
    sqlite3 *handle;
    char *path;
    VEC(cached_statement) cache;
    diag failure;
    struct keyring *keys;
    bool unlocked;     /* it takes no locks, so nothing keeps a writer out */
    struct stat found; /* the file, when it was opened so */
};

/* Whether all is still well after a call that returned `code`. */
static bool note(sql *db, int code)
{
    if (db->failure.code != OK || code == SQLITE_OK || code == SQLITE_ROW || code == SQLITE_DONE)
        return db->failure.code == OK;
    int kind = code & 0xff;
    const char *why = sqlite3_errmsg(db->handle);
    if (kind == SQLITE_CORRUPT || kind == SQLITE_NOTADB || kind == SQLITE_ERROR ||
        kind == SQLITE_CONSTRAINT)
        diag_set(&db->failure, ERR_CHECK_FAILED, "the store %s is damaged: %s", db->path, why);
    else if (kind == SQLITE_BUSY)
        diag_set(&db->failure, ERR_UNAVAILABLE,
                 "the store %s is locked: another program has had a transaction open in it for %d "
                 "seconds",
                 db->path, STORE_PATIENCE_SECONDS);
    else
        diag_set(&db->failure, ERR_UNAVAILABLE, "cannot use the store %s: %s", db->path, why);
    return false;
}

static status open_as(const char *path, const char *name, int flags, sql **out, diag *err)
{
    sql *db = mem_new(1, sizeof *db);
    db->path = str_copy(path);
    db->unlocked = flags & SQLITE_OPEN_URI && stat(path, &db->found) == 0;
    if (note(db, sqlite3_open_v2(name, &db->handle, flags | SQLITE_OPEN_NOMUTEX, NULL))) {
        if (db->unlocked) /* the log's index then stays in this process's memory */
            sql_script(db, "PRAGMA locking_mode = EXCLUSIVE");
        sqlite3_busy_timeout(db->handle, BUSY_MS);
        /* A store may come from the party under audit, so its schema gets to run nothing. */
        sqlite3_db_config(db->handle, SQLITE_DBCONFIG_ENABLE_VIEW, 0, NULL);
        sqlite3_db_config(db->handle, SQLITE_DBCONFIG_ENABLE_TRIGGER, 0, NULL);
        sql_script(db, "PRAGMA trusted_schema = OFF; PRAGMA cell_size_check = ON;"
                       "PRAGMA temp_store = MEMORY");
    }
    status s = sql_check(db, OK, err);
    if (s != OK)
        sql_close(db);
    *out = s == OK ? db : NULL;
    return s;
}

status sql_open(const char *path, int flags, sql **out, diag *err)
{
    return open_as(path, path, flags, out, err);
}

/* For a database that nobody has open. */
static status open_unlocked(const char *path, sql **out, diag *err)
{
    bool has_wal = is_file(path_format("%s-wal", path).text);
    buf uri = {0};
    buf_add_text(&uri, "file:");
    for (const char *at = path; *at; at++)
        buf_printf(&uri, "%%%02x", (unsigned char)*at);
    buf_add_text(&uri, has_wal ? "?vfs=unix-none" : "?immutable=1");
    status s = open_as(path, uri.at, SQLITE_OPEN_READONLY | SQLITE_OPEN_URI, out, err);
    buf_free(&uri);
    return s;
}

status sql_open_to_read(const char *folder, const char *path, sql **out, diag *err)
{
    if (!is_file(path_format("%s-shm", path).text) && access(folder, W_OK) != 0)
        return open_unlocked(path, out, err);
    return sql_open(path, SQLITE_OPEN_READONLY, out, err);
}

void sql_set_keys(sql *db, struct keyring *ring)
{
    db->keys = ring;
}

struct keyring *sql_keys(const sql *db)
{
    return db->keys;
}

void sql_close(sql *db)
{
    if (!db)
        return;
    for (size_t i = 0; i < db->cache.n; i++)
        sqlite3_finalize(db->cache.at[i].statement);
    sqlite3_close(db->handle);
    vec_free(&db->cache);
    free(db->path);
    free(db);
}

void sql_script(sql *db, const char *text)
{
    if (!sql_failed(db))
        note(db, sqlite3_exec(db->handle, text, NULL, NULL, NULL));
}

static sqlite3_stmt *prepare(sql *db, const char *text)
{
    for (size_t i = 0; i < db->cache.n; i++)
        if (db->cache.at[i].text == text)
            return db->cache.at[i].statement;
    sqlite3_stmt *statement = NULL;
    if (note(db,
             sqlite3_prepare_v3(db->handle, text, -1, SQLITE_PREPARE_PERSISTENT, &statement, NULL)))
        vec_push(&db->cache, (cached_statement){text, statement});
    return statement;
}

static sqlite3_stmt *start(sql *db, const char *text, const char *types, va_list values)
{
    sqlite3_stmt *query = sql_failed(db) ? NULL : prepare(db, text);
    for (int i = 0; query && types[i]; i++) {
        if (types[i] == 'i') {
            note(db, sqlite3_bind_int64(query, i + 1, va_arg(values, int64_t)));
        } else if (types[i] == 't') {
            note(db, sqlite3_bind_text(query, i + 1, va_arg(values, const char *), -1, NULL));
        } else {
            span bytes = va_arg(values, span);
            note(db, sqlite3_bind_blob64(query, i + 1, bytes.at, bytes.n, NULL));
        }
    }
    return query;
}

/* Declares `query`, started with the calling function's own arguments. */
#define START_QUERY(query)                                                                         \
    va_list values;                                                                                \
    va_start(values, types);                                                                       \
    sqlite3_stmt *query = start(db, text, types, values); /* NOLINT(bugprone-macro-parentheses) */ \
    va_end(values)

sqlite3_stmt *sql_query(sql *db, const char *text, const char *types, ...)
{
    START_QUERY(query);
    return query;
}

bool sql_row(sql *db, sqlite3_stmt *query)
{
    int code = sql_failed(db) ? SQLITE_DONE : sqlite3_step(query);
    if (code == SQLITE_ROW)
        return true;
    note(db, code);
    sql_stop(query);
    return false;
}

void sql_stop(sqlite3_stmt *query)
{
    sqlite3_reset(query);
}

span sql_span(sqlite3_stmt *query, int column)
{
    const char *bytes = sqlite3_column_blob(query, column);
    return bytes ? (span){bytes, (size_t)sqlite3_column_bytes(query, column)} : span_of("");
}

const char *sql_text(sqlite3_stmt *query, int column)
{
    const char *text = (const char *)sqlite3_column_text(query, column);
    return text ? text : "";
}

int sql_run(sql *db, const char *text, const char *types, ...)
{
    START_QUERY(query);
    if (sql_row(db, query))
        sql_stop(query);
    return sql_failed(db) ? 0 : sqlite3_changes(db->handle);
}

int64_t sql_int(sql *db, const char *text, const char *types, ...)
{
    START_QUERY(query);
    int64_t value = sql_row(db, query) ? sqlite3_column_int64(query, 0) : 0;
    sql_stop(query);
    return value;
}

bool sql_bytes(sql *db, buf *out, const char *text, const char *types, ...)
{
    START_QUERY(query);
    bool found = sql_row(db, query) && sqlite3_column_type(query, 0) != SQLITE_NULL;
    if (found)
        buf_add_span(out, sql_span(query, 0));
    sql_stop(query);
    return found;
}

bool sql_empty_wal(sql *db)
{
    sqlite3_busy_timeout(db->handle, EMPTY_WAL_BUSY_MS);
    int code = sqlite3_wal_checkpoint_v2(db->handle, NULL, SQLITE_CHECKPOINT_TRUNCATE, NULL, NULL);
    bool emptied = code != SQLITE_BUSY && note(db, code);
    sqlite3_busy_timeout(db->handle, BUSY_MS);
    return emptied;
}

void sql_copy_pages(sql *db, const char *path)
{
    sql *copy;
    diag err;
    if (sql_failed(db))
        return;
    status s = sql_open(path, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE, &copy, &err);
    if (s == OK) {
        sqlite3_backup *job = sqlite3_backup_init(copy->handle, "main", db->handle, "main");
        int code = job ? sqlite3_backup_step(job, -1) : SQLITE_NOMEM;
        sqlite3_backup_finish(job);
        note(copy, code);
        sql_script(copy, "PRAGMA journal_mode = DELETE"); /* so that it is one file */
        s = sql_finish(copy, OK, &err);
    }
    if (s != OK)
        sql_fail(db, &err);
    sql_close(copy);
}

bool sql_in_transaction(const sql *db)
{
    return !sqlite3_get_autocommit(db->handle);
}

void sql_fail(sql *db, const diag *why)
{
    if (!sql_failed(db))
        db->failure = *why;
}

bool sql_failed(const sql *db)
{
    return db->failure.code != OK;
}

status sql_check(const sql *db, status s, diag *err)
{
    if (!sql_failed(db))
        return s;
    *err = db->failure;
    return err->code;
}

/* What was read from a file that changed meanwhile could pass for tampering. */
static void check_unchanged(sql *db)
{
    struct stat now;
    if (stat(db->path, &now) != 0 ||
        memcmp(&now.st_mtim, &db->found.st_mtim, sizeof now.st_mtim) != 0)
        diag_set(&db->failure, ERR_UNAVAILABLE,
                 "a writer started on %s while it was being read; try again", db->path);
}

status sql_finish(sql *db, status s, diag *err)
{
    if (db->unlocked)
        check_unchanged(db);
    if (s == OK && sql_in_transaction(db))
        sql_run(db, "COMMIT", "");
    s = sql_check(db, s, err);
    db->failure.code = OK;
    if (sql_in_transaction(db))
        sqlite3_exec(db->handle, "ROLLBACK", NULL, NULL, NULL);
    return s;
}
