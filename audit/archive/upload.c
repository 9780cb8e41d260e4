#include "audit/archive/upload.h"

#include "audit/archive/listing.h"
#include "audit/archive/locks.h"
#include "audit/archive/models.h"
#include "audit/archive/pack.h"
#include "audit/archive/segment.h"
#include "base/clock.h"

enum { MEANWHILE_SECONDS = 10 };

typedef struct {
    uploader u;
    upload_outcome *outcome;
    double caught_up;  /* when it last had uploaded every record */
    bool is_confirmed; /* the server has shown that it locks what it is sent */
} session;

status archive_plan_check(const archive_plan *plan, diag *err)
{
    s3 *client;
    int64_t unused;
    if (*plan->place.store.text)
        return diag_set(err, ERR_BAD_INPUT, "that is one store's part of an archive; upload to %s",
                        archive_url(&plan->place, "").text);
    TRY(s3_open(&plan->place, NULL, &client, err));
    status s = bucket_check(client, true, &unused, err);
    s3_close(client);
    return s;
}

static archive_text url_of(const uploader *u, const char *key)
{
    return archive_url(s3_place(u->client), key);
}

static archive_text key_of(const ledger *l, int64_t number)
{
    return segment_key(l->store.text, (uint64_t)number);
}

static status note_segment(ledger *l, span bytes, const archive_progress *after,
                           const object_state *state, diag *err)
{
    archive_progress before = l->progress;
    l->progress = *after;
    status s = ledger_begin(l, err);
    if (s == OK) {
        ledger_add_object(l, key_of(l, after->segments).text, "", "", state);
        s = pack_note_models(l, bytes, before.records, err);
    }
    if ((s = ledger_end(l, s, err)) != OK)
        l->progress = before;
    return s;
}

/* ---- Segments that the bucket has, and the ledger has not ---- */

static status confirm_lock(uploader *u, const char *key, const object_state *state, diag *err)
{
    object_state found;
    TRY(object_look(u->client, key, state->version, &found, err));
    if (found.until < state->until)
        return diag_set(err, ERR_UNAVAILABLE,
                        "the server does not show %s as locked in compliance mode; showing that "
                        "takes the permission s3:GetObjectRetention",
                        url_of(u, key).text);
    return OK;
}

static status lock_late(uploader *u, const char *key, object_state *state, diag *err)
{
    state->until = lock_end(clock_unix_ms() / 1000, u->period);
    TRY(object_retain(u->client, key, state->version, state->until, err));
    return confirm_lock(u, key, state, err);
}

static status adopt(uploader *u, const char *key, const object_version *version, diag *err)
{
    buf bytes = {0};
    object_state state;
    archive_progress after;
    status s = object_get(u->client, key, version->id, MIN(version->size, SEGMENT_MAX_BYTES),
                          &bytes, &state, err);
    if (s == OK && (s = pack_compare(&u->ledger, buf_span(&bytes), &after, err)) != OK)
        diag_prefix(err, "cannot go on from %s", url_of(u, key).text);
    if (s == OK && !state.until)
        s = lock_late(u, key, &state, err);
    after.until = state.until;
    if (s == OK)
        s = note_segment(&u->ledger, buf_span(&bytes), &after, &state, err);
    buf_free(&bytes);
    return s;
}

/* They are listed, since a put would succeed on top of one that a delete marker hides. */
static status adopt_later_segments(uploader *u, diag *err)
{
    const ledger *l = &u->ledger;
    listing later = {0};
    char *folder = str_format(ARCHIVE_STORES "%s/", l->store.text);
    int64_t known = l->progress.segments;
    status s = list_objects(u->client, folder, known ? key_of(l, known).text : NULL, &later, err);
    for (const object_version *next; s == OK; known++) {
        archive_text key = key_of(l, known + 1);
        if (!(next = original_version(listing_find(&later, key.text))))
            break;
        s = adopt(u, key.text, next, err);
    }
    listing_free(&later);
    free(folder);
    return s;
}

/* ---- New segments ---- */

static status put_segment(session *s, span bytes, archive_progress *after, bool *is_put, diag *err)
{
    uploader *u = &s->u;
    object_state state;
    archive_text key = key_of(&u->ledger, after->segments);
    after->until = lock_end(clock_unix_ms() / 1000, u->period);
    TRY(object_put(u->client, key.text, bytes, after->until, &state, err));
    if (!(*is_put = *state.version)) { /* as when the answer to an earlier try was lost */
        TRY(adopt_later_segments(u, err));
        if (u->ledger.progress.segments < after->segments)
            return diag_set(err, ERR_UNAVAILABLE, "the server neither takes %s nor lists it",
                            url_of(u, key.text).text);
        return OK;
    }
    s->outcome->segments++;
    if (!s->is_confirmed)
        TRY(confirm_lock(u, key.text, &state, err));
    s->is_confirmed = true;
    return note_segment(&u->ledger, bytes, after, &state, err);
}

static status upload_segments(session *s, diag *err)
{
    status got = OK;
    for (bool closes = false, has_listed = false; got == OK && !closes;) {
        buf bytes = {0};
        archive_progress after;
        int64_t known = s->u.ledger.progress.segments;
        got = pack_segment(&s->u.ledger, &bytes, &after, &closes, err);
        if (got == OK && bytes.n && !has_listed)
            got = adopt_later_segments(&s->u, err);
        has_listed = true;
        bool is_put = s->u.ledger.progress.segments == known;
        if (got == OK && bytes.n && is_put)
            got = put_segment(s, buf_span(&bytes), &after, &is_put, err);
        closes &= is_put;
        buf_free(&bytes);
    }
    s->caught_up = clock_seconds();
    return got;
}

static status upload_if_due(void *self, diag *err)
{
    session *s = self;
    return clock_seconds() - s->caught_up < MEANWHILE_SECONDS ? OK : upload_segments(s, err);
}

/* ---- The round ---- */

/* Or later segments would go to a bucket that was emptied, or to another server. */
static status check_last_segment(uploader *u, diag *err)
{
    const ledger *l = &u->ledger;
    archive_text key = key_of(l, l->progress.segments);
    buf version = {0};
    object_state state;
    if (!sql_bytes(l->db, &version,
                   "SELECT version FROM archived_objects WHERE archive = ? AND key = ?", "it",
                   l->archive, key.text))
        return OK;
    status s = object_look(u->client, key.text, version.at, &state, err);
    if (s == OK && !*state.version)
        s = diag_set(err, ERR_CHECK_FAILED,
                     "%s was uploaded, and is gone: it was deleted, or this is another server. "
                     "Under a new prefix, everything is uploaded again",
                     url_of(u, key.text).text);
    buf_free(&version);
    return s;
}

static status run_round(session *s, const archive_plan *plan, diag *err)
{
    uploader *u = &s->u;
    upload_outcome *out = s->outcome;
    TRY(bucket_check(u->client, false, &u->period, err));
    u->period = plan->period ? plan->period
                : u->period  ? u->period
                             : (int64_t)ARCHIVE_DEFAULT_DAYS * 86400;
    if (!*u->ledger.store.text)
        return OK;
    TRY(check_last_segment(u, err));
    TRY(upload_segments(s, err));
    TRY(update_locks(u, &out->is_held, err));
    diag missing = {0};
    if (plan->takes_models)
        TRY(upload_models(u, plan->model_archive, &out->files, &missing, err));
    if (sql_int(u->ledger.db, "SELECT 1 FROM archived_models WHERE archive = ? AND stage = ?", "ii",
                u->ledger.archive, (int64_t)MODEL_UPLOADED)) {
        TRY(upload_segments(s, err));
        TRY(update_locks(u, &out->is_held, err));
    }
    return missing.code == OK ? OK : (*err = missing).code;
}

status archive_upload(const archive_plan *plan, store_folder *folder, sql *db,
                      const atomic_bool *cancelled, upload_outcome *out, diag *err)
{
    *out = (upload_outcome){0};
    session s = {{.is_timed = cancelled != NULL, .meanwhile = upload_if_due, .user = &s},
                 .outcome = out};
    TRY(ledger_open(folder, db, &plan->place, &s.u.ledger, err));
    status got = s3_open(&plan->place, cancelled, &s.u.client, err);
    if (got == OK)
        got = run_round(&s, plan, err);
    s3_close(s.u.client);
    got = sql_finish(db, got, err);
    out->uncovered = ledger_count_uncovered(&s.u.ledger, plan->takes_models);
    out->until = s.u.ledger.progress.until;
    return sql_finish(db, got, err);
}
