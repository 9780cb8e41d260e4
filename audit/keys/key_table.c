#include "audit/keys/key_table.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "audit/store/file_system.h"
#include "audit/store/sql.h"
#include "base/format.h"
#include "base/hash.h"

enum { KEY_TABLE_FORMAT = 1 };

static const char schema[] =
    "CREATE TABLE identity (name TEXT NOT NULL, content_key TEXT NOT NULL, drawn BLOB NOT NULL,"
    "  wrapped BLOB NOT NULL);"
    "CREATE TABLE step (number INTEGER NOT NULL, mark INTEGER NOT NULL, before INTEGER NOT NULL);"
    "INSERT INTO step VALUES (0, 0, 0);"
    "CREATE TABLE keys (n INTEGER PRIMARY KEY, owner TEXT NOT NULL UNIQUE, wrapped BLOB NOT NULL);"
    "CREATE TABLE records (n INTEGER PRIMARY KEY, envelope BLOB NOT NULL, reason BLOB NOT NULL,"
    "  closes TEXT UNIQUE);"
    "CREATE TABLE erased (owner TEXT PRIMARY KEY, record INTEGER NOT NULL) WITHOUT ROWID;"
    "PRAGMA user_version = 1";

static const char readme[] =
    "This folder is a Verbatim key store. Each keys-NAME.db has the keys of one store's content.\n"
    "Without that file and its content key, that content cannot be read again from any copy.\n"
    "\n"
    "Keep it out of the backups of the store: a copy of it keeps alive what is erased later.\n"
    "Copy it with `verbatim log backup-keys`, and delete each copy when the next one is made.\n";

static const char *const file_suffixes[] = {"", "-wal"};

struct key_table {
    sql *db;
    path_text path;
    secret_key secret, wrapping;
    struct stat files[COUNT_OF(file_suffixes)]; /* of a writer */
};

bool is_key_table_name(const char *text)
{
    size_t digits = strspn(text, "0123456789abcdef");
    return digits == sizeof(random_name) - 1 && !text[digits];
}

path_text key_table_path(const char *folder, const char *name)
{
    return path_format("%s/keys-%s.db", folder, name);
}

key_fingerprint content_key_fingerprint(const p256_key *key)
{
    key_fingerprint out;
    buf der = {0};
    p256_write_public(&der, p256_public_of(key));
    snprintf(out.text, sizeof out.text, "%s", digest_label(sha256(buf_span(&der))).text);
    buf_free(&der);
    return out;
}

static status unavailable(status s, diag *err)
{
    return s == OK ? OK : (err->code = ERR_UNAVAILABLE);
}

/* Wipes `shared`. */
static secret_key key_for_secret(secret_key *shared, const p256_public *drawn)
{
    buf purpose = {0};
    buf_add_text(&purpose, "verbatim/key-table/v1\n");
    buf_add(&purpose, drawn->bytes, sizeof drawn->bytes);
    secret_key key = secret_derive(shared, buf_span(&purpose));
    buf_free(&purpose);
    secret_forget(shared);
    return key;
}

static void write_identity(sql *db, const char *name, const p256_key *key)
{
    p256_public drawn;
    secret_key shared, secret = secret_new();
    p256_share(p256_public_of(key), &drawn, shared.bytes);
    secret_key under = key_for_secret(&shared, &drawn);
    wrapped_key wrapped = secret_wrap(&under, &secret);
    sql_run(db, "INSERT INTO identity VALUES (?, ?, ?, ?)", "ttbb", name,
            content_key_fingerprint(key).text,
            (span){(const char *)drawn.bytes, sizeof drawn.bytes},
            (span){wrapped.bytes, sizeof wrapped.bytes});
    secret_forget(&under);
    secret_forget(&secret);
}

static status write_readme(const char *folder, diag *err)
{
    return file_write(path_format("%s/README.txt", folder).text, span_of(readme), MODE_PRIVATE,
                      err);
}

status key_table_create(const char *folder, const char *name, p256_key *key, diag *err)
{
    path_text path = key_table_path(folder, name);
    int fd = open(path.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, MODE_PRIVATE);
    if (fd < 0)
        return diag_errno(err, ERR_UNAVAILABLE, "cannot make the key table %s", path.text);
    close(fd);
    sql *db;
    TRY(unavailable(sql_open(path.text, SQLITE_OPEN_READWRITE, &db, err), err));
    sql_script(db, "PRAGMA synchronous = EXTRA; BEGIN");
    sql_script(db, schema);
    write_identity(db, name, key);
    status s = sql_finish(db, OK, err);
    sql_close(db);
    TRY(unavailable(s, err));
    return is_file(path_format("%s/README.txt", folder).text) ? OK : write_readme(folder, err);
}

static status unwrap_secret(key_table *t, p256_key *key, span point, span wrapped, diag *err)
{
    p256_public drawn = {0};
    secret_key shared;
    memcpy(drawn.bytes, point.at, MIN(point.n, sizeof drawn.bytes));
    if (p256_recover(key, &drawn, shared.bytes, err) != OK)
        return diag_prefix(err, "cannot unlock the key table %s", t->path.text);
    secret_key under = key_for_secret(&shared, &drawn);
    bool sound = secret_unwrap(&under, wrapped, &t->secret);
    secret_forget(&under);
    if (!sound)
        return diag_set(err, ERR_UNAVAILABLE, "the key table %s is damaged: it does not unlock",
                        t->path.text);
    t->wrapping = key_table_secret(t, "wrap");
    return OK;
}

static status unlock(key_table *t, const char *name, p256_key *const *keys, size_t n, diag *err)
{
    int64_t format = sql_int(t->db, "PRAGMA user_version", "");
    if (format > KEY_TABLE_FORMAT)
        return format_too_new(err, ERR_UNAVAILABLE, t->path.text, format, KEY_TABLE_FORMAT);
    sqlite3_stmt *q = format == KEY_TABLE_FORMAT
                          ? sql_query(t->db,
                                      "SELECT content_key, drawn, wrapped FROM identity"
                                      " WHERE name = ?",
                                      "t", name)
                          : NULL;
    if (!q || !sql_row(t->db, q))
        return diag_set(err, ERR_UNAVAILABLE,
                        "%s is not the key table %s: it was emptied or replaced", t->path.text,
                        name);
    size_t i = 0;
    while (i < n && strcmp(content_key_fingerprint(keys[i]).text, sql_text(q, 0)) != 0)
        i++;
    status s = i < n ? unwrap_secret(t, keys[i], sql_span(q, 1), sql_span(q, 2), err)
                     : diag_set(err, ERR_UNAVAILABLE,
                                "--content-key is not the key of %s, which needs %.71s",
                                t->path.text, sql_text(q, 0));
    sql_stop(q);
    return s;
}

static path_text own_path(const key_table *t, size_t file)
{
    return path_format("%s%s", t->path.text, file_suffixes[file]);
}

static status prepare_to_write(key_table *t, diag *err)
{
    /* Reading makes the write-ahead log. */
    sql_script(t->db, "PRAGMA synchronous = FULL; PRAGMA journal_mode = WAL;"
                      "PRAGMA secure_delete = ON; SELECT 1 FROM step");
    for (size_t i = 0; i < COUNT_OF(t->files); i++)
        TRY(open_file_note(own_path(t, i).text, "key store", &t->files[i], err));
    return OK;
}

status key_table_open(const char *folder, const char *name, bool writes, p256_key *const *keys,
                      size_t n_keys, key_table **out, diag *err)
{
    key_table *t = mem_new(1, sizeof *t);
    t->path = key_table_path(folder, name);
    status s = writes ? sql_open(t->path.text, SQLITE_OPEN_READWRITE, &t->db, err)
                      : sql_open_to_read(folder, t->path.text, &t->db, err);
    if (s == OK)
        s = sql_finish(t->db, unlock(t, name, keys, n_keys, err), err);
    if (s == OK && writes)
        s = sql_finish(t->db, prepare_to_write(t, err), err);
    if (s != OK)
        key_table_close(t);
    *out = s == OK ? t : NULL;
    return unavailable(s, err);
}

void key_table_close(key_table *t)
{
    if (!t)
        return;
    sql_close(t->db);
    secret_forget(&t->secret);
    secret_forget(&t->wrapping);
    free(t);
}

secret_key key_table_secret(const key_table *t, const char *purpose)
{
    return secret_derive(&t->secret, span_of(purpose));
}

typedef enum { KEY_ABSENT, KEY_SOUND, KEY_UNUSABLE } key_state;

static key_state read_key(key_table *t, const char *owner, secret_key *out)
{
    sqlite3_stmt *q = sql_query(t->db, "SELECT wrapped FROM keys WHERE owner = ?", "t", owner);
    key_state state = !sql_row(t->db, q)                                 ? KEY_ABSENT
                      : secret_unwrap(&t->wrapping, sql_span(q, 0), out) ? KEY_SOUND
                                                                         : KEY_UNUSABLE;
    sql_stop(q);
    return state;
}

/* A writer's lookups are inside its transaction, which they must not end. */
static status end_lookup(key_table *t, status s, diag *err)
{
    return unavailable(
        (sql_in_transaction(t->db) ? sql_check(t->db, s, err) : sql_finish(t->db, s, err)), err);
}

status key_table_find(key_table *t, const char *owner, secret_key *out, bool *erased, diag *err)
{
    key_state state = read_key(t, owner, out);
    *erased =
        state != KEY_SOUND && sql_int(t->db, "SELECT 1 FROM erased WHERE owner = ?", "t", owner);
    status s = OK;
    if (state == KEY_ABSENT && !*erased)
        s = diag_set(err, ERR_UNAVAILABLE,
                     "%s has no key for %s: that key store is an older copy, from before it",
                     t->path.text, owner);
    else if (state == KEY_UNUSABLE && !*erased)
        s = diag_set(err, ERR_UNAVAILABLE,
                     "the key of %s in %s is damaged, and no erasure accounts for that", owner,
                     t->path.text);
    return end_lookup(t, s, err);
}

status key_table_erasure(key_table *t, const char *owner, kept_record *out, diag *err)
{
    sqlite3_stmt *q = sql_query(
        t->db,
        "SELECT envelope, reason FROM erased CROSS JOIN records ON n = record WHERE owner = ?", "t",
        owner);
    if (sql_row(t->db, q)) {
        buf_add_span(&out->envelope, sql_span(q, 0));
        buf_add_span(&out->reason, sql_span(q, 1));
    }
    sql_stop(q);
    return end_lookup(t, OK, err);
}

status key_table_list_erased(key_table *t, const char *after, size_t most, str_list *out, diag *err)
{
    sqlite3_stmt *q =
        sql_query(t->db, "SELECT owner FROM erased WHERE owner > ? ORDER BY owner LIMIT ?", "ti",
                  after, (int64_t)most);
    while (sql_row(t->db, q))
        vec_push(out, str_copy(sql_text(q, 0)));
    return end_lookup(t, OK, err);
}

status key_table_handover(key_table *t, const char *origin, buf *out, diag *err)
{
    sql_bytes(t->db, out, "SELECT envelope FROM records WHERE closes = ?", "t", origin);
    return end_lookup(t, OK, err);
}

status key_table_copy(const char *folder, const char *name, const char *to, diag *err)
{
    sql *db;
    path_text copy = key_table_path(to, name);
    TRY(unavailable(sql_open_to_read(folder, key_table_path(folder, name).text, &db, err), err));
    /* VACUUM would be free to leave stale copies of keys, and the copy may be put to use. */
    sql_copy_pages(db, copy.text);
    status s = sql_finish(db, OK, err);
    sql_close(db);
    chmod(copy.text, MODE_PRIVATE);
    TRY(unavailable(s, err));
    return write_readme(to, err);
}

/* ---- Writing ---- */

static status check_files(const key_table *t, diag *err)
{
    for (size_t i = 0; i < COUNT_OF(t->files); i++)
        TRY(open_file_check(own_path(t, i).text, "key store", &t->files[i], err));
    return OK;
}

status key_table_begin(key_table *t, key_step *last, diag *err)
{
    *last = (key_step){0};
    TRY(check_files(t, err));
    sql_run(t->db, "BEGIN IMMEDIATE", "");
    sqlite3_stmt *q = sql_query(t->db, "SELECT number, mark, before FROM step", "");
    if (sql_row(t->db, q))
        *last = (key_step){sqlite3_column_int64(q, 0), sqlite3_column_int64(q, 1),
                           sqlite3_column_int64(q, 2)};
    sql_stop(q);
    return unavailable(sql_check(t->db, OK, err), err);
}

status key_table_end(key_table *t, status s, diag *err)
{
    if (s != OK) {
        diag later;
        sql_finish(t->db, s, &later);
        return s;
    }
    TRY(unavailable(sql_finish(t->db, OK, err), err));
    return check_files(t, err);
}

void key_table_set_step(key_table *t, key_step step)
{
    sql_run(t->db, "UPDATE step SET number = ?, mark = ?, before = ?", "iii", step.number,
            step.mark, step.mark_before);
}

status key_table_provide(key_table *t, const char *owner, secret_key *out, bool *drawn, diag *err)
{
    key_state state = read_key(t, owner, out);
    if (state == KEY_UNUSABLE)
        return diag_set(err, ERR_UNAVAILABLE, "the key of %s in %s is erased or damaged", owner,
                        t->path.text);
    if (state == KEY_ABSENT) {
        *out = secret_new();
        *drawn = true;
        wrapped_key wrapped = secret_wrap(&t->wrapping, out);
        sql_run(t->db, "INSERT INTO keys VALUES (NULL, ?, ?)", "tb", owner,
                (span){wrapped.bytes, sizeof wrapped.bytes});
    }
    return end_lookup(t, OK, err);
}

int64_t key_table_keep(key_table *t, span envelope, span reason, const char *closes)
{
    sql_run(t->db, "INSERT OR REPLACE INTO records VALUES (NULL, ?, ?, ?)", "bbt", envelope, reason,
            closes);
    return sql_int(t->db, "SELECT last_insert_rowid()", "");
}

void key_table_erase(key_table *t, const char *owner, int64_t kept)
{
    static const wrapped_key zeros;
    sql_run(t->db, "UPDATE keys SET wrapped = ? WHERE owner = ?", "bt",
            (span){zeros.bytes, sizeof zeros.bytes}, owner);
    sql_run(t->db, "INSERT OR IGNORE INTO erased VALUES (?, ?)", "ti", owner, kept);
}

status key_table_empty_wal(key_table *t, bool *emptied, diag *err)
{
    *emptied = sql_empty_wal(t->db);
    return key_table_end(t, OK, err);
}
