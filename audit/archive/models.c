#include "audit/archive/models.h"

#include <stdio.h>

#include "audit/archive/listing.h"
#include "base/clock.h"
#include "base/json_read.h"

enum { REST_SECONDS = 3600 };

typedef struct {
    digest_text hex;
    record_place start;
    int64_t until, missed; /* the second is when it was last not found */
    int64_t first_seq, last_seq;
    json_t *manifest;
    str_list folders; /* where it may be */
} needed_model;

/* Replaces *m with the next one. */
static bool next_needed(const ledger *l, needed_model *m)
{
    sqlite3_stmt *q = sql_query(
        l->db,
        "SELECT model, log, start, until, missed, first_seq, last_seq"
        " FROM archived_models WHERE archive = ? AND stage = ? AND model > ? ORDER BY model",
        "iit", l->archive, (int64_t)MODEL_NEEDED, m->hex.text);
    if (!sql_row(l->db, q))
        return false;
    needed_model next = {.start = store_place_in_row(q, 1),
                         .until = sqlite3_column_int64(q, 3),
                         .missed = sqlite3_column_int64(q, 4),
                         .first_seq = sqlite3_column_int64(q, 5),
                         .last_seq = sqlite3_column_int64(q, 6)};
    snprintf(next.hex.text, sizeof next.hex.text, "%s", sql_text(q, 0));
    sql_stop(q);
    *m = next;
    return true;
}

static status read_manifest(sql *db, needed_model *m, diag *err)
{
    record start;
    buf text = {0};
    status s = store_record_alone(db, m->start, &start, err);
    if (s == OK)
        s = store_content(db, m->start, &start, "manifest", &text, err);
    if (s == OK && json_parse(buf_span(&text), 0, &m->manifest, err) != OK)
        s = diag_set(err, ERR_BAD_MODEL, "its manifest is not JSON");
    buf_free(&text);
    record_free(&start);
    return sql_finish(db, s, err);
}

/* What a manifest or a predicate says of it, as a whole model, a base or an adapter; or NULL. */
static const json_t *part_in(const json_t *document, const needed_model *m)
{
    model_parts parts = model_parts_of(document);
    digest named;
    for (size_t i = 0; i < parts.n; i++)
        if (digest_parse(json_span(json_member(parts.at[i], "digest")), &named) &&
            strcmp(digest_hex(named).text, m->hex.text) == 0)
            return parts.at[i];
    return NULL;
}

static void list_folders_of(needed_model *m, const char *store, const char *model_archive)
{
    char *own = store_models_path(store);
    const char *run_from = json_member_text(part_in(m->manifest, m), "folder");
    vec_push(&m->folders, str_format("%s/%s", own, m->hex.text));
    if (model_archive)
        vec_push(&m->folders, str_format("%s/%s", model_archive, m->hex.text));
    if (run_from)
        vec_push(&m->folders, str_copy(run_from));
    free(own);
}

/* Whoever uploaded it, receipts will depend on it, so it is read once. */
static status accept_existing(uploader *u, const char *key, digest wanted, object_state *out,
                              diag *err)
{
    listing found = {0};
    digest has;
    *out = (object_state){0};
    status s = list_objects(u->client, key, NULL, &found, err);
    const object_version *original = original_version(listing_find(&found, key));
    if (s == OK && original)
        s = object_hash(u->client, key, original->id, -1, &has, err);
    if (s == OK && original)
        s = digest_equal(has, wanted)
                ? object_look(u->client, key, original->id, out, err)
                : diag_set(err, ERR_CHECK_FAILED, "%s is not the file of that model",
                           archive_url(s3_place(u->client), key).text);
    listing_free(&found);
    return s;
}

static status upload_from_any(uploader *u, const needed_model *m, const char *name, digest wanted,
                              object_state *out, diag *err)
{
    status s = diag_set(err, ERR_BAD_MODEL, "no copy of its %s is on this machine", name);
    for (size_t i = 0; s == ERR_BAD_MODEL && i < m->folders.n; i++) {
        path_text path = path_format("%s/%s", m->folders.at[i], name);
        file_upload file = {path.text, wanted, u->meanwhile, u->user};
        /* A model that was found late may be due a lock that has ended already. */
        int64_t until = MAX(m->until, clock_unix_ms() / 1000 + u->period);
        if (is_file(path.text))
            s = object_put_file(u->client, model_key(m->hex.text, name).text, &file, until, out,
                                err);
    }
    return s;
}

static status upload_file(uploader *u, const needed_model *m, const char *name, span sha256_hex,
                          uint64_t *files, diag *err)
{
    ledger *l = &u->ledger;
    archive_text key = model_key(m->hex.text, name);
    object_state state;
    digest wanted;
    if (!is_model_key(span_of(key.text)) || !digest_parse(sha256_hex, &wanted))
        return diag_set(err, ERR_BAD_MODEL, "its manifest lists a file that no model has");
    if (sql_int(l->db, "SELECT 1 FROM archived_objects WHERE archive = ? AND key = ?", "it",
                l->archive, key.text))
        return OK;
    TRY(accept_existing(u, key.text, wanted, &state, err));
    if (!*state.version) {
        TRY(upload_from_any(u, m, name, wanted, &state, err));
        *files += *state.version != '\0';
    }
    if (!*state.version)
        TRY(accept_existing(u, key.text, wanted, &state, err));
    if (!*state.version)
        return diag_set(err, ERR_UNAVAILABLE, "the server neither takes %s nor lists it",
                        archive_url(s3_place(u->client), key.text).text);
    status s = ledger_begin(l, err);
    if (s == OK)
        ledger_add_object(l, key.text, m->hex.text, digest_hex(wanted).text, &state);
    return ledger_end(l, s, err);
}

static status upload_files(uploader *u, needed_model *m, const char *model_archive, uint64_t *files,
                           diag *err)
{
    TRY(read_manifest(u->ledger.db, m, err));
    list_folders_of(m, u->ledger.folder->path, model_archive);
    const char *name;
    json_t *listed = json_member(part_in(m->manifest, m), "files"), *sha256_hex;
    if (!json_object_size(listed))
        return diag_set(err, ERR_BAD_MODEL, "its manifest lists no files");
    json_object_foreach (listed, name, sha256_hex) {
        TRY(u->meanwhile(u->user, err));
        TRY(upload_file(u, m, name, json_span(sha256_hex), files, err));
    }
    return OK;
}

/* Of an admission that names it, and has not been erased. */
static status is_needed_at(sql *db, const needed_model *m, int64_t seq, bool *is_needed, diag *err)
{
    buf envelope = {0};
    record admitted = {0};
    bool has_job = sql_bytes(db, &envelope,
                             "SELECT envelope FROM records CROSS JOIN openings ON n BETWEEN"
                             " first_opening AND last_opening WHERE seq = ? AND name = 'job'",
                             "i", seq);
    status s = has_job ? record_read(buf_span(&envelope), NULL, &admitted, err) : OK;
    *is_needed = has_job && s == OK && part_in(admitted.predicate, m);
    record_free(&admitted);
    buf_free(&envelope);
    return sql_check(db, s, err);
}

/* Moves m->first_seq on to the first that is, so no record is passed twice. */
static status pass_erased(uploader *u, needed_model *m, diag *err)
{
    for (bool is_needed; m->first_seq <= m->last_seq; m->first_seq++) {
        TRY(u->meanwhile(u->user, err));
        TRY(is_needed_at(u->ledger.db, m, m->first_seq, &is_needed, err));
        if (is_needed)
            break;
    }
    return OK;
}

static status note_outcome(ledger *l, const needed_model *m, bool is_whole, diag *err)
{
    status s = ledger_begin(l, err);
    if (s == OK) {
        sql_run(l->db,
                "UPDATE archived_models SET stage = ?, missed = ?, first_seq = ?"
                " WHERE archive = ? AND model = ?",
                "iiiit", (int64_t)(is_whole ? MODEL_UPLOADED : MODEL_NEEDED),
                is_whole ? 0 : clock_unix_ms() / 1000, m->first_seq, l->archive, m->hex.text);
        sql_run(l->db, "DELETE FROM archived_models WHERE first_seq > last_seq", "");
    }
    return ledger_end(l, s, err);
}

status upload_models(uploader *u, const char *model_archive, uint64_t *files, diag *missing,
                     diag *err)
{
    for (needed_model m = {0}; next_needed(&u->ledger, &m);) {
        diag why;
        bool is_resting = u->is_timed && llabs(clock_unix_ms() / 1000 - m.missed) < REST_SECONDS;
        status s = is_resting ? diag_set(&why, ERR_BAD_MODEL, "no intact copy is on this machine")
                              : upload_files(u, &m, model_archive, files, &why);
        json_decref(m.manifest);
        str_list_free(&m.folders);
        if (s != OK && s != ERR_BAD_MODEL)
            return (*err = why).code;
        if (s != OK && !is_resting)
            TRY(pass_erased(u, &m, err));
        if (s != OK && m.first_seq <= m.last_seq)
            diag_set(missing, ERR_UNAVAILABLE,
                     "the archive lacks the model sha256:%s, which a replay needs: %s; name a "
                     "folder that keeps it with --model-archive",
                     m.hex.text, why.message);
        if (!is_resting)
            TRY(note_outcome(&u->ledger, &m, s == OK, err));
    }
    return sql_finish(u->ledger.db, OK, err);
}
