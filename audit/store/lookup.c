#include "audit/store/lookup.h"

#include <pthread.h>

#include "audit/log/grant.h"
#include "audit/record/opening.h"
#include "audit/store/binding.h"
#include "base/json_read.h"
#include "base/json_write.h"

struct audit_lookup {
    pthread_mutex_t lock;
    sql *db;
    keyring *keys;
};

status audit_lookup_open(const char *folder, const key_options *keys, audit_lookup **out, diag *err)
{
    audit_lookup *l = mem_new(1, sizeof *l);
    pthread_mutex_init(&l->lock, NULL);
    status s = store_open_to_read(folder, &l->db, err);
    if (s == OK && (s = keyring_open(keys, false, &l->keys, err)) == OK)
        sql_set_keys(l->db, l->keys);
    if (s != OK)
        audit_lookup_close(l);
    *out = s == OK ? l : NULL;
    return s;
}

void audit_lookup_close(audit_lookup *l)
{
    if (!l)
        return;
    sql_close(l->db);
    keyring_free(l->keys);
    pthread_mutex_destroy(&l->lock);
    free(l);
}

status audit_latest_checkpoint(audit_lookup *l, buf *note, diag *err)
{
    pthread_mutex_lock(&l->lock);
    status s = store_checkpoint(l->db, NULL, note, err);
    pthread_mutex_unlock(&l->lock);
    return s;
}

static status read_caller(span bytes, char **caller, diag *err)
{
    span text;
    json_t *context;
    if (!opening_content(bytes, "context", &text) ||
        json_parse(text, JSON_AS_SENT, &context, err) != OK)
        return diag_set(err, ERR_CHECK_FAILED, "the receipt's context is damaged");
    *caller = str_copy(json_member_text(context, "caller"));
    json_decref(context);
    return OK;
}

status audit_find_receipt(audit_lookup *l, const char *id, buf *envelope, char **caller, diag *err)
{
    record_place place;
    buf context = {0};
    *caller = NULL;
    pthread_mutex_lock(&l->lock);
    bool found = store_find_receipt(l->db, id, &place) &&
                 store_opening(l->db, store_admission_of(l->db, place), "context", &context) &&
                 store_envelope(l->db, place, envelope);
    status s = found ? OK : diag_set(err, ERR_BAD_INPUT, "there is no receipt %s", id);
    s = sql_finish(l->db, s, err);
    pthread_mutex_unlock(&l->lock);
    if (s == OK)
        s = read_caller(buf_span(&context), caller, err);
    buf_free(&context);
    return s;
}

/* ---- Copies ---- */

static record_place place_of_opening(sql *db, record_place receipt, const char *name)
{
    return strcmp(name, "output") == 0 ? receipt : store_admission_of(db, receipt);
}

size_t audit_copy_size(audit_lookup *l, const char *id)
{
    record_place place;
    size_t bytes = 0;
    pthread_mutex_lock(&l->lock);
    bool found = store_find_receipt(l->db, id, &place);
    for (size_t i = 0; found && i < N_COPIED_OPENINGS; i++)
        bytes += store_opening_size(l->db, place_of_opening(l->db, place, copied_openings[i]),
                                    copied_openings[i]);
    pthread_mutex_unlock(&l->lock);
    return bytes;
}

static status copy_opening(sql *db, record_place receipt, const subject *named, buf *out, diag *err)
{
    buf bytes = {0};
    span content;
    status s = store_opening(db, place_of_opening(db, receipt, named->name), named->name, &bytes)
                   ? subject_open(named, buf_span(&bytes), &content, err)
                   : diag_set(err, ERR_BAD_INPUT, "the receipt was erased");
    if (s == OK) {
        jw_object(out, named->name);
        jw_text(out, "salt", opening_salt_of(content).hex);
        jw_span(out, "content", content);
        jw_object_end(out);
    }
    buf_free(&bytes);
    return s;
}

static status write_copy(sql *db, record_place place, span envelope, buf *out, diag *err)
{
    record r;
    TRY(record_read(envelope, NULL, &r, err));
    jw_object(out, NULL);
    jw_text(out, "id", r.id);
    jw_raw(out, "envelope", envelope);
    buf note = {0};
    sql_bytes(db, &note, "SELECT checkpoint FROM logs WHERE log = ?", "i", place.log);
    grants_write_member(out, buf_span(&note));
    buf_free(&note);
    jw_object(out, "openings");
    status s = OK;
    for (size_t i = 0; s == OK && i < N_COPIED_OPENINGS; i++)
        if (record_subject(&r, copied_openings[i]))
            s = copy_opening(db, place, record_subject(&r, copied_openings[i]), out, err);
    jw_object_end(out);
    jw_object_end(out);
    record_free(&r);
    return s;
}

status audit_copy_receipt(audit_lookup *l, const char *id, buf *out, diag *err)
{
    record_place place;
    buf envelope = {0};
    pthread_mutex_lock(&l->lock);
    status s = store_find_receipt(l->db, id, &place) && store_envelope(l->db, place, &envelope)
                   ? write_copy(l->db, place, buf_span(&envelope), out, err)
                   : diag_set(err, ERR_BAD_INPUT, "there is no receipt %s", id);
    s = sql_finish(l->db, s, err);
    pthread_mutex_unlock(&l->lock);
    buf_free(&envelope);
    return s;
}
