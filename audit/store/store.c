#include "audit/store/store.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#include "audit/store/content.h"
#include "audit/store/presence.h"
#include "base/format.h"

/* migrations[v] takes a store from format v to v + 1. Add to the list; never change an entry. */
static const char *const migrations[] = {
    "CREATE TABLE seal (time TEXT NOT NULL);" /* has a row in a backup */
    "CREATE TABLE logs (log INTEGER PRIMARY KEY, vkey TEXT NOT NULL, key_file TEXT NOT NULL,"
    "  checkpoint BLOB, closing_reason BLOB, closed INTEGER NOT NULL DEFAULT 0);"
    /* `hashes` holds the tree's nodes that the record completes, from its leaf upwards. */
    "CREATE TABLE records (seq INTEGER PRIMARY KEY, log INTEGER NOT NULL, idx INTEGER NOT NULL,"
    "  kind TEXT NOT NULL, id TEXT, admitted INTEGER, time TEXT NOT NULL,"
    "  first_opening INTEGER NOT NULL, last_opening INTEGER NOT NULL, hashes BLOB NOT NULL,"
    "  envelope BLOB NOT NULL, UNIQUE (log, idx));"
    "CREATE UNIQUE INDEX receipts ON records (id) WHERE kind = 'result';"
    "CREATE INDEX policy_records ON records (seq) WHERE kind = 'policy';"
    /* The only table with content. It must have no index: see scrub.h. */
    "CREATE TABLE openings (n INTEGER PRIMARY KEY, name TEXT, bytes BLOB);"
    "CREATE TABLE open_requests (id TEXT PRIMARY KEY, log INTEGER NOT NULL, idx INTEGER NOT NULL,"
    "  owner TEXT NOT NULL) WITHOUT ROWID;"
    "CREATE TABLE erased (id TEXT PRIMARY KEY, log INTEGER NOT NULL, idx INTEGER NOT NULL)"
    "  WITHOUT ROWID;"
    "CREATE TABLE holds (id TEXT PRIMARY KEY) WITHOUT ROWID;"
    "CREATE TABLE policies (id TEXT PRIMARY KEY, digest TEXT NOT NULL) WITHOUT ROWID;",
    /* See deltas.h. */
    "CREATE TABLE deltas (log INTEGER, base INTEGER, idx INTEGER, PRIMARY KEY (log, base, idx))"
    "  WITHOUT ROWID;"
    /* `witnessed` is a witness_level. */
    "CREATE TABLE anchors (log INTEGER NOT NULL, size INTEGER NOT NULL,"
    "  witnessed INTEGER NOT NULL, note BLOB NOT NULL, stamp BLOB, UNIQUE (log, size));"
    "CREATE INDEX witnessed_anchors ON anchors (log, witnessed, size);"
    "CREATE INDEX stamped_anchors ON anchors (log, size) WHERE stamp IS NOT NULL;"
    /* See key_writer.h. The first has a row once the store has a content key. */
    "CREATE TABLE binding (key_table TEXT NOT NULL, content_key TEXT NOT NULL,"
    "  folder TEXT NOT NULL, step INTEGER NOT NULL, mark INTEGER NOT NULL,"
    "  last_plain INTEGER NOT NULL);"
    "CREATE TABLE owed_to_keys (log INTEGER, idx INTEGER, PRIMARY KEY (log, idx)) WITHOUT ROWID;"
    /* What has been uploaded: see archive/ledger.h. Times are in seconds. */
    "CREATE TABLE archives (archive INTEGER PRIMARY KEY, url TEXT NOT NULL, segments INTEGER,"
    "  records INTEGER, anchors INTEGER, covered INTEGER, until INTEGER, closing TEXT);"
    "CREATE TABLE archived_models (archive INTEGER, model TEXT, log INTEGER, start INTEGER,"
    "  until INTEGER, stage INTEGER, missed INTEGER, first_seq INTEGER, last_seq INTEGER,"
    "  PRIMARY KEY (archive, model)) WITHOUT ROWID;"
    "CREATE TABLE archived_objects (archive INTEGER, key TEXT, model TEXT, sha256 TEXT,"
    "  version TEXT, until INTEGER, held INTEGER, PRIMARY KEY (archive, key)) WITHOUT ROWID;"
    "CREATE INDEX archived_by_end ON archived_objects (archive, model, until);"
    "CREATE INDEX archived_by_hold ON archived_objects (archive, held);"
    /* This also keeps out the writers of format 1, whose expiry would pass through such a hold. */
    "CREATE INDEX rare_records ON records (kind, seq)"
    "  WHERE kind = 'start' OR kind = 'hold' OR kind = 'standing_hold';"
    /* The search index starts empty, and writers fill it: see index.h. */
    "CREATE TABLE index_state (one INTEGER PRIMARY KEY, runs INTEGER NOT NULL, key TEXT NOT NULL);"
    "CREATE TABLE index_periods (period INTEGER PRIMARY KEY, earliest TEXT NOT NULL,"
    "  latest TEXT NOT NULL, steps INTEGER NOT NULL, erased_receipts INTEGER NOT NULL,"
    "  erased_events INTEGER NOT NULL);"
    "CREATE TABLE index_cells (cell INTEGER PRIMARY KEY, bytes BLOB NOT NULL);"
    "CREATE UNIQUE INDEX events ON records (id) WHERE kind = 'event';",
};

size_t store_format(sql *db)
{
    return (size_t)sql_int(db, "PRAGMA user_version", "");
}

bool store_is_sealed(sql *db)
{
    return sql_int(db, "SELECT 1 FROM seal", "");
}

int64_t store_last_seq(sql *db)
{
    return sql_int(db, "SELECT max(seq) FROM records", "");
}

static void read_schema(sql *db, buf *out)
{
    sqlite3_stmt *q = sql_query(
        db, "SELECT sql FROM sqlite_schema WHERE name NOT GLOB 'sqlite_*' ORDER BY name", "");
    while (sql_row(db, q))
        buf_printf(out, "%s;", sql_text(q, 0));
}

status store_check_tables(sql *db, diag *err)
{
    sql *fresh;
    TRY(sql_open(":memory:", SQLITE_OPEN_READWRITE, &fresh, err));
    size_t format = store_format(db);
    for (size_t i = 0; i < MIN(format, COUNT_OF(migrations)); i++)
        sql_script(fresh, migrations[i]);
    buf expected = {0}, found = {0};
    read_schema(fresh, &expected);
    read_schema(db, &found);
    bool same = span_equal(buf_span(&expected), buf_span(&found));
    buf_free(&expected);
    buf_free(&found);
    sql_close(fresh);
    if (!same)
        diag_set(err, ERR_CHECK_FAILED,
                 "the store's tables were redefined, which could hide records from a search");
    return sql_finish(db, same ? OK : ERR_CHECK_FAILED, err);
}

path_text store_database_path(const char *folder)
{
    return path_format("%s/" STORE_DATABASE, folder);
}

char *store_models_path(const char *folder)
{
    return str_format("%s/models", folder);
}

bool is_store(const char *folder)
{
    return is_file(store_database_path(folder).text);
}

static status read_format(sql *db, const char *folder, size_t *format, diag *err)
{
    *format = store_format(db);
    if (*format <= COUNT_OF(migrations))
        return OK;
    return format_too_new(err, ERR_UNAVAILABLE, folder, (long long)*format, COUNT_OF(migrations));
}

static status no_store(const char *folder, diag *err)
{
    return diag_set(err, ERR_BAD_INPUT,
                    "there is no store in %s; name one with --store or VERBATIM_STORE", folder);
}

status store_require(const char *folder, diag *err)
{
    errno = 0;
    if (is_store(folder))
        return OK;
    if (errno && errno != ENOENT && errno != ENOTDIR)
        return diag_errno(err, ERR_BAD_INPUT, "cannot open the store in %s", folder);
    return no_store(folder, err);
}

static status prepare_to_read(sql *db, const char *folder, diag *err)
{
    size_t format;
    TRY(read_format(db, folder, &format, err));
    return format == 0 ? no_store(folder, err) : OK;
}

static status prepare_to_write(sql *db, const char *folder, diag *err)
{
    size_t format;
    TRY(read_format(db, folder, &format, err));
    if (format > 0 && store_is_sealed(db))
        return diag_set(err, ERR_UNAVAILABLE,
                        "%s is a backup, sealed against writing, since a second writer would fork "
                        "its log; write to a new store",
                        folder);
    if (format == 0)
        sql_script(db, "PRAGMA page_size = 8192; PRAGMA auto_vacuum = INCREMENTAL");
    sql_script(db, "PRAGMA synchronous = FULL; PRAGMA journal_mode = WAL;"
                   "PRAGMA secure_delete = ON; PRAGMA wal_autocheckpoint = 1500;"
                   "PRAGMA journal_size_limit = 16777216; PRAGMA cache_size = -16000");
    for (; format < COUNT_OF(migrations); format++) {
        char *step = str_format("BEGIN IMMEDIATE; %s PRAGMA user_version = %zu; COMMIT",
                                migrations[format], format + 1);
        sql_script(db, step);
        free(step);
    }
    /* A database that has only now got a write-ahead log makes that file at its next reading. */
    sql_int(db, "PRAGMA user_version", "");
    return OK;
}

static status open_database(const char *folder, int flags, sql **out, diag *err)
{
    path_text path = store_database_path(folder);
    TRY(flags == SQLITE_OPEN_READONLY ? sql_open_to_read(folder, path.text, out, err)
                                      : sql_open(path.text, flags, out, err));
    status s =
        (flags == SQLITE_OPEN_READONLY ? prepare_to_read : prepare_to_write)(*out, folder, err);
    if ((s = sql_finish(*out, s, err)) != OK) {
        sql_close(*out);
        *out = NULL;
    }
    return s;
}

status store_open_to_read(const char *folder, sql **out, diag *err)
{
    *out = NULL;
    TRY(store_require(folder, err));
    TRY(presence_check_host(folder, err));
    return open_database(folder, SQLITE_OPEN_READONLY, out, err);
}

status store_open_to_write(const char *folder, sql **out, diag *err)
{
    /* SQLite gives its other files the database's permissions. */
    int fd = open(store_database_path(folder).text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd >= 0)
        close(fd);
    return open_database(folder, SQLITE_OPEN_READWRITE, out, err);
}

bool store_awaits_migration(const char *folder)
{
    sql *db;
    diag ignored; /* opening it to write says what is wrong */
    if (store_open_to_read(folder, &db, &ignored) != OK)
        return false;
    bool awaits = store_format(db) < COUNT_OF(migrations) && !store_is_sealed(db);
    awaits &= sql_finish(db, OK, &ignored) == OK;
    sql_close(db);
    return awaits;
}

status store_read_logs(sql *db, stored_logs *logs, diag *err)
{
    stored_logs_free(logs);
    sqlite3_stmt *q =
        sql_query(db, "SELECT log, vkey, checkpoint, closed FROM logs ORDER BY log", "");
    while (sql_row(db, q)) {
        stored_log log = {.closed = sqlite3_column_int(q, 3)};
        if (sqlite3_column_int64(q, 0) != (int64_t)logs->n ||
            !identity_parse(sql_span(q, 1), &log.identity)) {
            sql_stop(q);
            return diag_set(err, ERR_CHECK_FAILED, "the store's log %zu, or its key, is missing",
                            logs->n);
        }
        buf_add_span(&log.note, sql_span(q, 2));
        vec_push(logs, log);
    }
    return sql_check(db, OK, err);
}

void stored_logs_free(stored_logs *logs)
{
    for (size_t i = 0; i < logs->n; i++)
        buf_free(&logs->at[i].note);
    vec_free(logs);
}

void store_add_record(sql *db, const record_row *r, frontier *tree)
{
    hash_list nodes;
    frontier_push(tree, merkle_leaf(r->envelope), &nodes);
    sql_run(db, "INSERT INTO records VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", "iittitiibb",
            r->place.log, r->place.index, record_kind_names[r->kind], r->id, r->admitted, r->time,
            r->first_opening, r->last_opening,
            (span){(const char *)nodes.at, nodes.n * sizeof *nodes.at}, r->envelope);
}

void store_empty_openings(sql *db, record_place place, const char *name)
{
    sql_run(db, "UPDATE openings SET name = NULL, bytes = NULL" SQL_OPENINGS_OF_RECORD, "iit",
            place.log, place.index, name);
}

bool store_set_hold(sql *db, const char *id, bool is_held)
{
    return sql_run(
        db, is_held ? "INSERT OR IGNORE INTO holds VALUES (?)" : "DELETE FROM holds WHERE id = ?",
        "t", id);
}

void store_remember_policy(sql *db, const char *id, const char *digest_label)
{
    sql_run(db, "INSERT OR IGNORE INTO policies VALUES (?, ?)", "tt", id, digest_label);
}

bool store_envelope(sql *db, record_place place, buf *out)
{
    return sql_bytes(db, out, "SELECT envelope FROM records WHERE log = ? AND idx = ?", "ii",
                     place.log, place.index);
}

#define SELECT_OPENING                                                                             \
    "SELECT bytes FROM records CROSS JOIN openings ON n BETWEEN first_opening AND last_opening"    \
    " WHERE log = ? AND idx = ? AND name = ?"

bool store_opening_as_stored(sql *db, record_place place, const char *name, buf *out)
{
    return sql_bytes(db, out, SELECT_OPENING, "iit", place.log, place.index, name);
}

bool store_delta_base(sql *db, int64_t log, const char *name, span stored, buf *out)
{
    uint64_t base;
    if (!content_is_delta(stored, &base))
        return false;
    sql_bytes(db, out, SELECT_OPENING " AND length(bytes) <= ?", "iiti", log, base, name,
              (int64_t)DELTA_BASE_BYTES);
    return true;
}

/* While the query is open, a base is read from the same moment as its delta. */
status store_try_opening(sql *db, record_place place, const char *name, buf *out, bool *found,
                         diag *err)
{
    buf base = {0};
    status s = OK;
    sqlite3_stmt *q = sql_query(db, SELECT_OPENING, "iit", place.log, place.index, name);
    *found = sql_row(db, q) && sqlite3_column_type(q, 0) != SQLITE_NULL;
    if (*found && store_delta_base(db, place.log, name, sql_span(q, 0), &base))
        s = content_apply_delta(sql_span(q, 0), buf_span(&base), name, out, err);
    else if (*found)
        s = content_read(sql_keys(db), sql_span(q, 0), name, out, found, err);
    sql_stop(q);
    buf_free(&base);
    *found &= s == OK;
    return s;
}

bool store_opening(sql *db, record_place place, const char *name, buf *out)
{
    diag err;
    bool found;
    if (store_try_opening(db, place, name, out, &found, &err) != OK)
        sql_fail(db, &err);
    return found;
}

size_t store_opening_size(sql *db, record_place place, const char *name)
{
    buf stored = {0};
    store_opening_as_stored(db, place, name, &stored);
    size_t bytes = content_size(sql_keys(db), buf_span(&stored));
    buf_free(&stored);
    return bytes;
}

bool store_has_run_model(sql *db, const char *label)
{
    return sql_int(db,
                   "SELECT 1 FROM records CROSS JOIN openings"
                   " ON n BETWEEN first_opening AND last_opening"
                   " WHERE kind = 'start' AND name = 'manifest' AND instr(CAST(bytes AS TEXT), ?)",
                   "t", label);
}

record_place store_place_in_row(sqlite3_stmt *query, int column)
{
    return (record_place){sqlite3_column_int64(query, column),
                          (uint64_t)sqlite3_column_int64(query, column + 1)};
}

bool store_place(sql *db, const char *query, const char *id, record_place *out)
{
    sqlite3_stmt *q = sql_query(db, query, id ? "t" : "", id);
    bool found = sql_row(db, q);
    if (found)
        *out = store_place_in_row(q, 0);
    sql_stop(q);
    return found;
}

bool store_find_receipt(sql *db, const char *id, record_place *out)
{
    return store_place(db,
                       is_event_id(id)
                           ? "SELECT log, idx FROM records WHERE id = ? AND kind = 'event'"
                           : "SELECT log, idx FROM records WHERE id = ? AND kind = 'result'",
                       id, out);
}

bool store_find_erasure(sql *db, const char *id, record_place *out)
{
    return store_place(db, "SELECT log, idx FROM erased WHERE id = ?", id, out);
}

record_place store_admission_of(sql *db, record_place result)
{
    int64_t index = sql_int(db,
                            "SELECT CASE kind WHEN 'event' THEN idx ELSE admitted END FROM records"
                            " WHERE log = ? AND idx = ?",
                            "ii", result.log, result.index);
    return (record_place){result.log, (uint64_t)index};
}

status store_record(sql *db, const stored_logs *logs, record_place place, record *out, diag *err)
{
    *out = (record){0};
    if ((size_t)place.log >= logs->n)
        return diag_set(err, ERR_CHECK_FAILED, "the store has a record of a missing log");
    const log_identity *identity = &logs->at[place.log].identity;
    buf envelope = {0};
    status s = store_envelope(db, place, &envelope)
                   ? record_read(buf_span(&envelope), &identity->key, out, err)
                   : diag_set(err, ERR_CHECK_FAILED, "it is missing");
    if (s == OK)
        s = record_check_place(out, identity->origin, place.index, err);
    buf_free(&envelope);
    if (s != OK) {
        record_free(out);
        diag_prefix(err, "record %" PRIu64 " of %s", place.index, identity->origin);
    }
    return sql_check(db, s, err);
}

status store_record_alone(sql *db, record_place place, record *out, diag *err)
{
    stored_logs logs = {0};
    *out = (record){0};
    status s = store_read_logs(db, &logs, err);
    if (s == OK)
        s = store_record(db, &logs, place, out, err);
    stored_logs_free(&logs);
    return s;
}

status store_content(sql *db, record_place place, const record *r, const char *name, buf *out,
                     diag *err)
{
    buf bytes = {0};
    span content = {0};
    const subject *named = record_subject(r, name);
    bool found = false;
    status s = named ? store_try_opening(db, place, name, &bytes, &found, err) : OK;
    if (s == OK)
        s = found ? subject_open(named, buf_span(&bytes), &content, err)
                  : diag_set(err, ERR_CHECK_FAILED, "its `%s` opening is missing", name);
    if (s == OK)
        buf_add_span(out, content);
    else
        diag_prefix(err, "record %" PRIu64 " of %s", place.index, r->origin);
    buf_free(&bytes);
    return sql_check(db, s, err);
}

static bool read_node(void *self, int level, uint64_t last, digest *out)
{
    const stored_tree *tree = self;
    sqlite3_stmt *q = sql_query(tree->db, "SELECT hashes FROM records WHERE log = ? AND idx = ?",
                                "ii", tree->log, last);
    span hashes = sql_row(tree->db, q) ? sql_span(q, 0) : span_of("");
    bool found = hashes.n >= (size_t)(level + 1) * sizeof *out;
    if (found)
        memcpy(out, hashes.at + (size_t)level * sizeof *out, sizeof *out);
    sql_stop(q);
    return found;
}

node_source store_nodes(stored_tree *tree)
{
    return (node_source){read_node, tree};
}

status store_checkpoint(sql *db, const char *origin, buf *note, diag *err)
{
    stored_logs logs = {0};
    const stored_log *found = NULL;
    status s = store_read_logs(db, &logs, err);
    for (size_t i = 0; i < logs.n; i++)
        if (!origin || strcmp(logs.at[i].identity.origin, origin) == 0)
            found = &logs.at[i];
    if (s == OK && found)
        buf_add_span(note, buf_span(&found->note));
    else if (s == OK)
        s = diag_set(err, ERR_BAD_INPUT, "the store has no log %s", origin ? origin : "yet");
    stored_logs_free(&logs);
    return sql_finish(db, s, err);
}
