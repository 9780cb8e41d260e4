/* One SQLite connection, with cached statements and a sticky error: after a failure every call does
 * nothing and finds nothing, until sql_finish reports it. One thread at a time may call.
 *
 * A statement's `text` must be a literal. `types` has a letter for each parameter that follows:
 * i int64_t or uint64_t, t a C string (NULL for null), b a span. Bound bytes are borrowed. */
#pragma once

#include <sqlite3.h>
#include <stdint.h>

#include "base/buf.h"
#include "base/diag.h"

typedef struct sql sql;

/* `flags` are SQLite's. */
status sql_open(const char *path, int flags, sql **out, diag *err);
/* To read the database at `path` in `folder`, even if SQLite cannot make its other files there. */
status sql_open_to_read(const char *folder, const char *path, sql **out, diag *err);
void sql_close(sql *db);

/* The keyring with which a store's content is read through this connection; at first NULL. It is
 * borrowed. */
struct keyring;
void sql_set_keys(sql *db, struct keyring *ring);
struct keyring *sql_keys(const sql *db);

/* Runs statements that have no parameters, and drops their rows. `text` may be any string. */
void sql_script(sql *db, const char *text);

/* Starts a query. Step it with sql_row until that is false, or leave it early with sql_stop. */
sqlite3_stmt *sql_query(sql *db, const char *text, const char *types, ...);
bool sql_row(sql *db, sqlite3_stmt *query);
void sql_stop(sqlite3_stmt *query);

/* Columns last until the next step. A null is empty. */
span sql_span(sqlite3_stmt *query, int column);
const char *sql_text(sqlite3_stmt *query, int column);

/* Runs one statement, and returns the number of rows that it changed. */
int sql_run(sql *db, const char *text, const char *types, ...);
/* The first column of the first row; 0 if there is none. */
int64_t sql_int(sql *db, const char *text, const char *types, ...);
/* Appends the first column of the first row. False if there is none, or it is null. */
bool sql_bytes(sql *db, buf *out, const char *text, const char *types, ...);

/* Moves the write-ahead log into the database and empties it. False if a reader is in the way. */
bool sql_empty_wal(sql *db);

/* Copies the database page for page, as it is at one moment, into a new file. */
void sql_copy_pages(sql *db, const char *path);

bool sql_in_transaction(const sql *db);

bool sql_failed(const sql *db);
/* Makes `why` the connection's failure, unless it has one. */
void sql_fail(sql *db, const diag *why);

/* Returns the connection's failure if there is one, since it explains whatever followed, and
 * otherwise `s`. A corrupt database is ERR_CHECK_FAILED. The failure stays. */
status sql_check(const sql *db, status s, diag *err);

/* Ends a piece of work whose status so far is `s`, as sql_check does, and clears the failure. An
 * open transaction is committed if all is well, and otherwise rolled back. */
status sql_finish(sql *db, status s, diag *err);
