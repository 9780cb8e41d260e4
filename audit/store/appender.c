#include "audit/store/appender.h"

#include <assert.h>
#include <pwd.h>
#include <unistd.h>

#include "audit/log/grant.h"
#include "audit/record/envelope.h"
#include "base/json_write.h"

static status open_locked(appender *a, const appender_options *o, diag *err)
{
    TRY(presence_announce(a->folder.path, o->models, o->n_models, &a->presence, err));
    TRY(store_open_to_write(a->folder.path, &a->db, err));
    TRY(key_writer_open(&a->keys, a->db, a->folder.path, o->key_use, a->presence.name, err));
    return store_folder_note_files(&a->folder, err);
}

static status open_parts(appender *a, const appender_options *o, diag *err)
{
    if (o->key_file)
        TRY(signing_key_read(o->key_file, &a->key, err));
    a->key_file = str_copy(o->key_file);
    TRY(keyring_open(o->keys, true, &a->keys.ring, err));
    if (o->root_key && p256_open(o->root_key, &a->root, err) != OK)
        return diag_prefix(err, "--root-key");
    TRY(store_folder_open(o->folder, &a->folder, err));
    TRY(store_folder_lock(&a->folder, err));
    status s = open_locked(a, o, err);
    store_folder_unlock(&a->folder);
    return s;
}

status appender_open(const appender_options *o, appender **out, diag *err)
{
    appender *a = mem_new(1, sizeof *a);
    a->folder.lock = -1;
    a->start.log = a->end.log = -1;
    for (size_t i = 0; i < MAX(o->n_models, 1); i++) {
        audit_model m = o->n_models ? o->models[i] : (audit_model){.manifest = o->manifest};
        vec_push(&a->starts, (start_content){.model = str_copy(m.digest)});
        buf_add_span(&a->starts.at[i].manifest, m.manifest);
    }
    status s = open_parts(a, o, err);
    if (s != OK)
        appender_close(a);
    *out = s == OK ? a : NULL;
    return s;
}

static void keep_tails(appender *a, size_t n)
{
    while (a->tails.n > n)
        signing_key_forget(&a->tails.at[--a->tails.n].key);
    while (a->tails.n < n)
        vec_push(&a->tails, (log_tail){0});
}

void appender_close(appender *a)
{
    if (!a)
        return;
    sql_close(a->db);
    keyring_free(a->keys.ring);
    base_hints_free(&a->bases);
    presence_withdraw(&a->presence);
    store_folder_close(&a->folder);
    keep_tails(a, 0);
    vec_free(&a->tails);
    term_memo_clear(&a->memo);
    stored_logs_free(&a->logs);
    signing_key_forget(&a->key);
    p256_close(a->root);
    vec_foreach (start_content, start, &a->starts) {
        free(start->model);
        buf_free(&start->manifest);
    }
    vec_free(&a->starts);
    free(a->key_file);
    free(a);
}

/* Files that are overwritten in place keep their identity. */
static status check_not_rewound(const appender *a, diag *err)
{
    log_checkpoint latest;
    if (a->end.log < 0 || (a->end.log < (int64_t)a->logs.n &&
                           checkpoint_parse(buf_span(&a->logs.at[a->end.log].note), &latest) &&
                           latest.head.size >= a->end.index))
        return OK;
    return diag_set(err, ERR_UNAVAILABLE,
                    "the store %s has lost records that this process wrote, as if an older copy "
                    "had been put over it; writing on would fork its log",
                    a->folder.path);
}

status append_begin(appender *a, diag *err)
{
    a->pending_start = a->start;
    a->appended = 0;
    TRY(store_folder_lock(&a->folder, err));
    TRY(store_folder_check_files(&a->folder, err));
    sql_run(a->db, "BEGIN IMMEDIATE", "");
    a->last_opening = sql_int(a->db, "SELECT max(n) FROM openings", "");
    TRY(store_read_logs(a->db, &a->logs, err));
    keep_tails(a, a->logs.n);
    TRY(check_not_rewound(a, err));
    return key_writer_begin(&a->keys, a->db, a->folder.path, &a->logs, err);
}

void append_write_checkpoint(const appender *a, int64_t log, buf *note)
{
    const log_tail *tail = &a->tails.at[log];
    checkpoint_sign(note, frontier_head(&tail->tree), &a->logs.at[log].identity, &tail->key);
    grants_copy(note, buf_span(&a->logs.at[log].note));
}

static void sign_checkpoint(appender *a, int64_t log)
{
    buf note = {0};
    append_write_checkpoint(a, log, &note);
    sql_run(a->db, "UPDATE logs SET checkpoint = ? WHERE log = ?", "bi", buf_span(&note), log);
    buf_free(&note);
}

/* One run more than this transaction may have completed, so that a backlog shrinks. What is not
 * indexed is still found, so only the database's own failure fails the transaction. */
static void extend_index(appender *a)
{
    diag ignored;
    int64_t left;
    index_catch_up(a->db, &a->memo, CEIL_DIV(a->appended, RUN_RECORDS) + 1, &left, &ignored);
}

status append_end(appender *a, status s, diag *err)
{
    record_place end = a->end;
    if (s == OK)
        extend_index(a);
    for (size_t log = 0; log < a->tails.n; log++) {
        log_tail *tail = &a->tails.at[log];
        if (s == OK && tail->grew) {
            sign_checkpoint(a, (int64_t)log);
            end = (record_place){(int64_t)log, tail->tree.size};
        }
        tail->has_tree = tail->grew = false;
    }
    s = sql_finish(a->db, key_writer_commit(&a->keys, a->db, s, err), err);
    status confirmed = s == OK ? key_writer_confirm(&a->keys, err) : OK;
    store_folder_unlock(&a->folder);
    a->committed = s == OK;
    if (s != OK) {
        keep_tails(a, 0); /* a log that was rolled back leaves its number to another */
        term_memo_clear(&a->memo);
        return s;
    }
    a->start = a->pending_start;
    a->end = end;
    TRY(confirmed);
    return store_folder_check_files(&a->folder, err);
}

int64_t append_active_log(const appender *a)
{
    return (int64_t)a->logs.n - 1;
}

/* A key that the store made is named relative to it, so that the folder can move. */
static path_text key_path(const appender *a, const char *key_file)
{
    return key_file[0] == '/' ? path_format("%s", key_file)
                              : path_format("%s/%s", a->folder.path, key_file);
}

static status make_key(const appender *a, const char *given, const char *name, signing_key *key,
                       char **key_file, diag *err)
{
    if (given) {
        if (!(*key_file = realpath(given, NULL)))
            *key_file = str_copy(given); /* a pipe: it must be named every time */
        if (a->key_file && strcmp(given, a->key_file) == 0) {
            *key = a->key;
            return OK;
        }
        return signing_key_read(given, key, err);
    }
    *key_file = str_format("key-%s.pem", name);
    return signing_key_create(key_path(a, *key_file).text, key, err);
}

static status insert_log(appender *a, const char *name, const log_tail *tail, const char *key_file,
                         diag *err)
{
    for (size_t i = 0; i < a->logs.n; i++)
        if (key_equal(&a->logs.at[i].identity.key, &tail->key.public))
            return diag_set(err, ERR_BAD_INPUT,
                            "the key %s has signed the log %s; a new log needs a new key", key_file,
                            a->logs.at[i].identity.origin);
    char *origin = str_format("verbatim/%s", name);
    stored_log log = {.identity = identity_make(origin, &tail->key.public)};
    buf vkey = {0};
    identity_write(&vkey, &log.identity);
    sql_run(a->db, "INSERT INTO logs (log, vkey, key_file) VALUES (?, ?, ?)", "itt",
            (int64_t)a->logs.n, vkey.at, key_file);
    vec_push(&a->logs, log);
    vec_push(&a->tails, *tail);
    buf_free(&vkey);
    free(origin);
    return OK;
}

status append_new_log(appender *a, const char *key_file, diag *err)
{
    random_name name = random_name_new();
    log_tail tail = {.has_key = true, .has_tree = true};
    char *remembered = NULL;
    status s = make_key(a, key_file, name.text, &tail.key, &remembered, err);
    if (s == OK)
        s = insert_log(a, name.text, &tail, remembered, err);
    signing_key_forget(&tail.key);
    free(remembered);
    return s;
}

static status load_key(appender *a, int64_t log, signing_key *key, diag *err)
{
    const log_identity *identity = &a->logs.at[log].identity;
    if (a->key_file && key_equal(&a->key.public, &identity->key)) {
        *key = a->key;
        return OK;
    }
    buf key_file = {0};
    sql_bytes(a->db, &key_file, "SELECT key_file FROM logs WHERE log = ?", "i", log);
    path_text path = key_path(a, buf_span(&key_file).at);
    status s = signing_key_read(path.text, key, err);
    if (s == OK && !key_equal(&key->public, &identity->key))
        s = diag_set(err, ERR_BAD_INPUT, "%s now holds another key", path.text);
    if (s != OK) {
        diag_prefix(err, "the log %s needs its key (%s), which --signing-key can name",
                    identity->origin, identity->key.id);
        s = err->code = ERR_UNAVAILABLE;
    }
    buf_free(&key_file);
    return s;
}

/* Signing on top of a changed tree would vouch for the change, so the tree is checked first. */
static status load_tree(appender *a, int64_t log, frontier *tree, diag *err)
{
    const stored_log *stored = &a->logs.at[log];
    stored_tree nodes = {a->db, log};
    log_checkpoint latest;
    if (checkpoint_open(buf_span(&stored->note), &stored->identity, &latest, err) != OK)
        return diag_prefix(err, "cannot append to %s", stored->identity.origin);
    if (!frontier_load(store_nodes(&nodes), latest.head.size, tree) ||
        !digest_equal(frontier_head(tree).root, latest.head.root))
        return diag_set(err, ERR_CHECK_FAILED,
                        "cannot append to %s: its records do not match its checkpoint; run "
                        "`verbatim verify`",
                        stored->identity.origin);
    return OK;
}

static status load_tail(appender *a, int64_t log, diag *err)
{
    log_tail *tail = &a->tails.at[log];
    if (!tail->has_key)
        TRY(load_key(a, log, &tail->key, err));
    tail->has_key = true;
    if (!tail->has_tree)
        TRY(load_tree(a, log, &tail->tree, err));
    tail->has_tree = true;
    return OK;
}

/* Signs for the next place in `log`. `start` is the `start` record to point to, or NULL. */
static void sign_record(const appender *a, int64_t log, const unsigned_record *entry,
                        const uint64_t *start, signed_record *out)
{
    const log_tail *tail = &a->tails.at[log];
    out->place = (record_place){log, tail->tree.size};
    out->time = time_format(clock_unix_ms());
    subject subjects[RECORD_MAX_SUBJECTS];
    size_t n = 0;
    for (size_t i = 0; i < entry->n_inherited; i++)
        subjects[n++] = entry->inherited[i];
    for (size_t i = 0; i < entry->n_salted; i++)
        subjects[n++] = entry->salted[i].subject;
    buf statement = {0};
    statement_begin(&statement, entry->kind, subjects, n);
    jw_object(&statement, NULL);
    jw_text(&statement, "origin", a->logs.at[log].identity.origin);
    jw_decimal(&statement, "index", out->place.index);
    jw_text(&statement, "time", out->time.text);
    if (start)
        jw_decimal(&statement, "start", *start);
    jw_members(&statement, entry->fields);
    jw_object_end(&statement);
    jw_object_end(&statement);
    envelope_write(&out->envelope, buf_span(&statement), &tail->key);
    buf_free(&statement);
}

static status check_sizes(const unsigned_record *entry, const signed_record *r, diag *err)
{
    for (size_t i = 0; i < entry->n_salted; i++)
        if (entry->salted[i].bytes.n > OPENING_MAX_BYTES)
            return diag_set(err, ERR_BAD_INPUT, "the %s is larger than the limit of %d bytes",
                            entry->salted[i].subject.name, OPENING_MAX_BYTES);
    if (r->envelope.n > ENVELOPE_MAX_BYTES)
        return diag_set(err, ERR_BAD_INPUT, "the `%s` record is larger than the limit of %d bytes",
                        record_kind_names[entry->kind], ENVELOPE_MAX_BYTES);
    return OK;
}

static void store_openings(appender *a, const unsigned_record *entry, record_place place)
{
    salted_opening stored[RECORD_MAX_SUBJECTS];
    buf deltas[RECORD_MAX_SUBJECTS] = {0};
    size_t n = entry->n_salted;
    if (entry->kind == RECORD_ADMITTED && !a->keys.table)
        deltas_choose(&a->bases, a->db, place, entry->salted, n, deltas);
    for (size_t i = 0; i < n; i++) {
        stored[i] = entry->salted[i];
        if (deltas[i].n)
            stored[i].compressed = deltas[i];
    }
    key_writer_store(&a->keys, a->db, entry->id ? entry->id : entry->hold, stored, n,
                     &a->last_opening);
    for (size_t i = 0; i < n; i++)
        buf_free(&deltas[i]);
}

static void insert(appender *a, const unsigned_record *entry, const signed_record *r)
{
    log_tail *tail = &a->tails.at[r->place.log];
    tail->grew = true;
    a->last = r->place;
    a->appended++;
    int64_t first_opening = a->last_opening + 1;
    store_openings(a, entry, r->place);
    key_writer_note(&a->keys, a->db, entry->kind, r->place);
    record_row row = {r->place,     entry->kind,   entry->id,       entry->admitted,
                      r->time.text, first_opening, a->last_opening, buf_span(&r->envelope)};
    store_add_record(a->db, &row, &tail->tree);
    if (entry->terms)
        term_memo_add(&a->memo, sql_int(a->db, "SELECT last_insert_rowid()", ""), entry->terms);
}

static status append(appender *a, int64_t log, const unsigned_record *entry, const uint64_t *start,
                     signed_record *out, diag *err)
{
    assert(entry->n_inherited + entry->n_salted + entry->n_openings <= RECORD_MAX_SUBJECTS);
    TRY(sql_check(a->db, load_tail(a, log, err), err));
    salted_opening salted[RECORD_MAX_SUBJECTS];
    unsigned_record whole = *entry;
    whole.salted = salted;
    for (size_t i = 0; i < entry->n_salted; i++)
        salted[i] = entry->salted[i];
    for (size_t i = 0; i < entry->n_openings; i++)
        salted[whole.n_salted++] = opening_salt(entry->openings[i], salt_new());

    signed_record unwanted = {0}, *r = out ? out : &unwanted;
    sign_record(a, log, &whole, start, r);
    status s = check_sizes(&whole, r, err);
    if (s == OK)
        insert(a, &whole, r);
    for (size_t i = entry->n_salted; i < whole.n_salted; i++)
        buf_free(&salted[i].bytes);
    buf_free(&unwanted.envelope);
    return sql_check(a->db, s, err);
}

status append_to_log(appender *a, int64_t log, const unsigned_record *entry, signed_record *out,
                     diag *err)
{
    return append(a, log, entry, NULL, out, err);
}

status append_check_ready(appender *a, diag *err)
{
    if (a->logs.n == 0)
        return diag_set(err, ERR_BAD_INPUT, "the store %s has no log yet", a->folder.path);
    return sql_check(a->db, load_tail(a, append_active_log(a), err), err);
}

status append_grant(appender *a, diag *err)
{
    if (!a->root)
        return OK;
    TRY(append_check_ready(a, err));
    int64_t log = append_active_log(a);
    TRY(grant_add(&a->logs.at[log].note, a->root, &a->logs.at[log].identity, err));
    a->tails.at[log].grew = true;
    p256_close(a->root);
    a->root = NULL;
    return OK;
}

status append_start(appender *a, diag *err)
{
    TRY(append_check_ready(a, err));
    int64_t log = append_active_log(a);
    if (a->pending_start.log == log)
        return OK;
    vec_foreach (const start_content, start, &a->starts) {
        opening manifest = {"manifest", buf_span(&start->manifest)};
        unsigned_record entry = {.kind = RECORD_START, .openings = &manifest, .n_openings = 1};
        TRY(append_to_log(a, log, &entry, NULL, err));
    }
    a->pending_start = (record_place){log, a->last.index + 1 - a->starts.n};
    return OK;
}

status append_record(appender *a, const unsigned_record *entry, signed_record *out, diag *err)
{
    TRY(append_start(a, err));
    uint64_t start = a->pending_start.index;
    for (size_t i = 1; entry->model && i < a->starts.n; i++)
        if (strcmp(entry->model, a->starts.at[i].model) == 0)
            start += i;
    return append(a, a->pending_start.log, entry, &start, out, err);
}

void reason_write(buf *out, const char *why)
{
    char room[4096];
    struct passwd entry, *user = NULL;
    getpwuid_r(getuid(), &entry, room, sizeof room, &user);
    jw_object(out, NULL);
    jw_text(out, "who", user ? user->pw_name : NULL);
    jw_int(out, "uid", getuid());
    jw_text(out, "why", why);
    jw_object_end(out);
}
