#include "audit/archive/locks.h"

#include "audit/archive/listing.h"
#include "audit/store/standing.h"
#include "base/clock.h"

int64_t lock_end(int64_t now, int64_t period)
{
    int64_t step = MIN(MAX(period / 4, 1), (int64_t)90 * 86400);
    return ROUND_UP(now + period, step);
}

/* ---- Objects, a batch at a time ---- */

typedef struct {
    char *key, *version;
    int64_t until; /* that it is due */
} due_object;

typedef VEC(due_object) batch;

#define IN_A_BATCH " LIMIT 256"

static void batch_clear(batch *objects)
{
    vec_foreach (due_object, o, objects) {
        free(o->key);
        free(o->version);
    }
    vec_free(objects);
}

/* Replaces the batch with the query's rows. False if there are none. */
static bool batch_read(sql *db, sqlite3_stmt *q, batch *out)
{
    batch_clear(out);
    while (sql_row(db, q))
        vec_push(out, (due_object){str_copy(sql_text(q, 0)), str_copy(sql_text(q, 1)),
                                   sqlite3_column_int64(q, 2)});
    return out->n > 0;
}

/* ---- Periods ---- */

static status extend_batch(uploader *u, const batch *objects, diag *err)
{
    ledger *l = &u->ledger;
    vec_foreach (const due_object, o, objects) {
        TRY(u->meanwhile(u->user, err));
        TRY(object_retain(u->client, o->key, o->version, o->until, err));
    }
    status s = ledger_begin(l, err);
    for (size_t i = 0; s == OK && i < objects->n; i++)
        sql_run(l->db, "UPDATE archived_objects SET until = ? WHERE archive = ? AND key = ?", "iit",
                objects->at[i].until, l->archive, objects->at[i].key);
    return ledger_end(l, s, err);
}

/* A server refuses a date that has passed. */
static int64_t soon(void)
{
    return clock_unix_ms() / 1000 + 60;
}

/* Those that end first, of the ones that end before `before`. */
static sqlite3_stmt *segments_due(const ledger *l, int64_t before)
{
    return sql_query(l->db,
                     "SELECT key, version, ?2 FROM archived_objects INDEXED BY archived_by_end"
                     " WHERE archive = ?1 AND model = '' AND until < ?4 AND ?2 > ?3"
                     " ORDER BY until" IN_A_BATCH,
                     "iiii", l->archive, l->progress.until, soon(), MIN(before, l->progress.until));
}

static sqlite3_stmt *models_due(const ledger *l)
{
    return sql_query(l->db,
                     "SELECT key, version, m.until FROM archived_models m CROSS JOIN"
                     " archived_objects o INDEXED BY archived_by_end USING (archive, model)"
                     " WHERE archive = ? AND o.until < m.until AND m.until > ?" IN_A_BATCH,
                     "ii", l->archive, soon());
}

static status extend_locks(uploader *u, batch *objects, diag *err)
{
    const ledger *l = &u->ledger;
    for (int64_t before = INT64_MAX; batch_read(l->db, segments_due(l, before), objects);) {
        TRY(extend_batch(u, objects, err));
        if (u->is_timed)
            before = soon() + u->period / 2;
    }
    while (batch_read(l->db, models_due(l), objects))
        TRY(extend_batch(u, objects, err));
    return OK;
}

/* ---- Holds ---- */

static status find_hold(sql *db, bool *is_held, diag *err)
{
    standing_holds standing = {0};
    status s = standing_refresh_ids(db, &standing, err);
    *is_held = standing.holds.n || sql_int(db, "SELECT 1 FROM holds", "");
    standing_free(&standing);
    return sql_finish(db, s, err);
}

static status is_store_held(s3 *client, const char *name, bool *is_held, diag *err)
{
    listing first = {0};
    object_state state = {0};
    archive_text key = segment_key(name, 1);
    status s = list_objects(client, key.text, NULL, &first, err);
    const object_version *original = original_version(listing_find(&first, key.text));
    if (s == OK && original)
        s = object_look(client, key.text, original->id, &state, err);
    *is_held = state.is_held;
    listing_free(&first);
    return s;
}

static status is_other_store_held(uploader *u, bool *is_held, diag *err)
{
    listing stores = {0};
    *is_held = false;
    status s = list_folders(u->client, ARCHIVE_STORES, &stores, err);
    for (size_t i = 0; s == OK && !*is_held && i < stores.folders.n; i++) {
        const char *folder = stores.folders.at[i];
        if (span_starts_with(span_of(folder), span_of(ARCHIVE_STORES)) &&
            !strstr(folder, u->ledger.store.text))
            s = is_store_held(u->client, folder + strlen(ARCHIVE_STORES), is_held, err);
    }
    listing_free(&stores);
    return s;
}

/* Those under `folder` that are at that stage, in order of key. */
static bool read_at_stage(const ledger *l, const char *folder, hold_stage stage, batch *out)
{
    return batch_read(l->db,
                      sql_query(l->db,
                                "SELECT key, version, 0 FROM archived_objects INDEXED BY"
                                " archived_by_hold WHERE archive = ?1 AND held = ?2 AND key > ?3"
                                " AND key < ?3 || '~' ORDER BY key" IN_A_BATCH,
                                "iit", l->archive, (int64_t)stage, folder),
                      out);
}

static status note_stage(ledger *l, const batch *objects, hold_stage stage, diag *err)
{
    status s = ledger_begin(l, err);
    for (size_t i = 0; s == OK && i < objects->n; i++)
        sql_run(l->db, "UPDATE archived_objects SET held = ? WHERE archive = ? AND key = ?", "iit",
                (int64_t)stage, l->archive, objects->at[i].key);
    return ledger_end(l, s, err);
}

/* It leaves them in doubt, so that after a kill they are set again, whichever way is wanted then.
 */
static status switch_holds(uploader *u, const batch *objects, bool on, diag *err)
{
    TRY(note_stage(&u->ledger, objects, HOLD_IN_DOUBT, err));
    vec_foreach (const due_object, o, objects) {
        TRY(u->meanwhile(u->user, err));
        TRY(object_hold(u->client, o->key, o->version, on, err));
    }
    return OK;
}

static status bring_to_stage(uploader *u, const char *folder, hold_stage wanted, batch *objects,
                             diag *err)
{
    for (hold_stage stage = 0; stage < N_HOLD_STAGES; stage++)
        while (stage != wanted && read_at_stage(&u->ledger, folder, stage, objects)) {
            TRY(switch_holds(u, objects, wanted == HOLD_ON, err));
            TRY(note_stage(&u->ledger, objects, wanted, err));
        }
    return OK;
}

/* Stores share models. One that places a hold does so on its first segment before any model, so a
 * second look shows whether this release may have undone its hold. */
static status release_models(uploader *u, batch *objects, diag *err)
{
    for (hold_stage stage = N_HOLD_STAGES; --stage > HOLD_OFF;)
        while (read_at_stage(&u->ledger, ARCHIVE_MODELS, stage, objects)) {
            bool stays;
            TRY(is_other_store_held(u, &stays, err));
            if (stays && stage == HOLD_LEFT_ON)
                break;
            if (!stays) {
                TRY(switch_holds(u, objects, false, err));
                TRY(is_other_store_held(u, &stays, err));
            }
            if (stays)
                TRY(switch_holds(u, objects, true, err));
            TRY(note_stage(&u->ledger, objects, stays ? HOLD_LEFT_ON : HOLD_OFF, err));
        }
    return OK;
}

static status update(uploader *u, bool *is_held, batch *objects, diag *err)
{
    TRY(find_hold(u->ledger.db, is_held, err));
    TRY(bring_to_stage(u, ARCHIVE_STORES, *is_held ? HOLD_ON : HOLD_OFF, objects, err));
    TRY(*is_held ? bring_to_stage(u, ARCHIVE_MODELS, HOLD_ON, objects, err)
                 : release_models(u, objects, err));
    return extend_locks(u, objects, err);
}

status update_locks(uploader *u, bool *is_held, diag *err)
{
    batch objects = {0};
    status s = update(u, is_held, &objects, err);
    batch_clear(&objects);
    return sql_finish(u->ledger.db, s, err);
}
