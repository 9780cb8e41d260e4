/* A store's files and tables, and the reads that writers and readers share.
 *
 * The folder holds audit.db, the keys that it made (key-*.pem), write.lock, in live/ one locked
 * file for each running writer, and in models/ the models that its receipts need. Nothing here
 * verifies what it reads. Errors stay in `db`. */
#pragma once

#include "audit/log/checkpoint.h"
#include "audit/record/record.h"
#include "audit/store/sql.h"
#include "base/file.h"

#define STORE_DATABASE "audit.db"

path_text store_database_path(const char *folder);

/* The folder of the models that the store keeps, which the caller frees. */
char *store_models_path(const char *folder);

bool is_store(const char *folder);
/* ERR_BAD_INPUT unless it is one. */
status store_require(const char *folder, diag *err);

/* Opens a connection that cannot write. */
status store_open_to_read(const char *folder, sql **out, diag *err);

/* Opens a connection for writing, creating or migrating the tables. Refuses a sealed backup. The
 * caller holds the store's write lock. */
status store_open_to_write(const char *folder, sql **out, diag *err);

/* Whether there is a store that store_open_to_write would bring to a newer format. */
bool store_awaits_migration(const char *folder);

/* ERR_CHECK_FAILED unless the tables and indexes are defined as this program defines them. */
MUST_CHECK status store_check_tables(sql *db, diag *err);

/* Format 1 has no events, standing holds, anchors, search index or content key. */
size_t store_format(sql *db);
bool store_is_sealed(sql *db); /* as a backup is */

/* A record's `seq` is its place in the order of writing, from 1, whatever its log. */
int64_t store_last_seq(sql *db);

/* One of the store's logs. They are numbered from 0, and the last takes new requests. */
typedef struct {
    log_identity identity;
    buf note; /* its latest checkpoint */
    bool closed;
} stored_log;

typedef VEC(stored_log) stored_logs;

/* Replaces `logs` with all of them. */
status store_read_logs(sql *db, stored_logs *logs, diag *err);
void stored_logs_free(stored_logs *logs);

typedef struct {
    int64_t log;
    uint64_t index;
} record_place;

typedef struct {
    record_place place;
    record_kind kind;
    const char *id; /* or NULL */
    uint64_t admitted;
    const char *time;
    int64_t first_opening, last_opening;
    span envelope;
} record_row;

/* Adds it to the table, and to its log's tree. */
void store_add_record(sql *db, const record_row *r, frontier *tree);

/* Selects the openings of record ?2 of log ?1: the one named ?3, or with NULL all. */
#define SQL_OPENINGS_OF_RECORD                                                                     \
    " WHERE n BETWEEN (SELECT first_opening FROM records WHERE log = ?1 AND idx = ?2)"             \
    " AND (SELECT last_opening FROM records WHERE log = ?1 AND idx = ?2)"                          \
    " AND (?3 IS NULL OR name = ?3)"

/* Empties those rows. An erasure needs more: see scrub.h. */
void store_empty_openings(sql *db, record_place place, const char *name);

/* A hold by id. False if it was so already. */
bool store_set_hold(sql *db, const char *id, bool is_held);

/* A policy id keeps the first digest that it is given. */
void store_remember_policy(sql *db, const char *id, const char *digest_label);

/* Each is false if there is no such thing. Bytes are appended. */
bool store_envelope(sql *db, record_place place, buf *out);
bool store_opening_as_stored(sql *db, record_place place, const char *name, buf *out);
/* Decoded, with the keys of `db`. One whose key was erased is not there. */
bool store_opening(sql *db, record_place place, const char *name, buf *out);
size_t store_opening_size(sql *db, record_place place, const char *name); /* 0 if there is none */
bool store_find_receipt(sql *db, const char *id, record_place *out);      /* or event */
bool store_find_erasure(sql *db, const char *id, record_place *out);
/* The place in two columns of the current row. */
record_place store_place_in_row(sqlite3_stmt *query, int column);

/* The place in the first row of `query`, whose only parameter is `id`, unless that is NULL. */
bool store_place(sql *db, const char *query, const char *id, record_place *out);

/* Whether the manifest of some start names the model "sha256:HEX". */
bool store_has_run_model(sql *db, const char *label);

/* The record that has a receipt's `request` and `context`. An event has its own. */
record_place store_admission_of(sql *db, record_place result);

/* Whether an opening of the log is stored as a delta. If so, appends its base as that is stored. */
bool store_delta_base(sql *db, int64_t log, const char *name, span stored, buf *out);

/* As store_opening, but bytes that cannot be decoded are no failure of `db`. */
status store_try_opening(sql *db, record_place place, const char *name, buf *out, bool *found,
                         diag *err);

/* Each reads a record, checking it against its log's key and its place. The second reads the logs
 * for itself. */
MUST_CHECK status store_record(sql *db, const stored_logs *logs, record_place place, record *out,
                               diag *err);
MUST_CHECK status store_record_alone(sql *db, record_place place, record *out, diag *err);

/* Appends the content of one of the record's own openings, checked against its digest. */
MUST_CHECK status store_content(sql *db, record_place place, const record *r, const char *name,
                                buf *out, diag *err);

typedef struct {
    sql *db;
    int64_t log;
} stored_tree;

/* Borrows `tree`. */
node_source store_nodes(stored_tree *tree);

/* Appends the checkpoint of the log `origin`; with NULL, of the one that takes new requests. */
status store_checkpoint(sql *db, const char *origin, buf *note, diag *err);
