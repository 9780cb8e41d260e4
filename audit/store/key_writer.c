#include "audit/store/key_writer.h"

#include <errno.h>
#include <sodium.h>
#include <unistd.h>

#include "audit/store/file_system.h"
#include "audit/store/presence.h"
#include "base/json_read.h"
#include "base/note.h"

/* ---- Opening to write ---- */

static status check_place(const char *folder, const char *store, diag *err)
{
    if (folders_overlap(folder, store))
        return diag_set(err, ERR_BAD_INPUT,
                        "the key store %s and the store %s lie one in the other, so a copy of one "
                        "would keep what erasure removes; put the key store on another disk",
                        folder, store);
    return refuse_network_file_system(folder, "key store", err);
}

static status bind_store(key_writer *w, sql *db, const char *store, const char *writer, diag *err)
{
    const char *folder = keyring_folder(w->ring);
    if (!presence_is_alone(store, writer))
        return diag_set(err, ERR_UNAVAILABLE,
                        "another process is writing to %s with no content key; stop it first",
                        store);
    /* A missing parent may be a disk that is not mounted. */
    if (mkdir(folder, 0700) != 0 && errno != EEXIST)
        return diag_errno(err, ERR_BAD_INPUT, "cannot make the key store %s", folder);
    TRY(check_place(folder, store, err));
    if (!sync_parent(folder))
        return diag_errno(err, ERR_UNAVAILABLE, "cannot make the key store %s", folder);
    store_binding *b = &w->binding;
    *b = (store_binding){random_name_new(), content_key_fingerprint(keyring_key(w->ring)),
                         path_format("%s", folder), .last_plain = store_last_seq(db)};
    TRY(key_table_create(folder, b->table.text, keyring_key(w->ring), err));
    /* A token that cannot unlock the table must not leave the store bound to it. */
    if (keyring_table(w->ring, b->table.text, &w->table, err) != OK) {
        unlink(key_table_path(folder, b->table.text).text);
        return diag_prefix(err, "%s has not been given a content key", store);
    }
    binding_insert(db, b);
    note_printf(
        "the content of %s is encrypted from now on, and is lost if the content key or %s is; "
        "`verbatim log backup-keys` copies that",
        store, key_table_path(folder, b->table.text).text);
    return OK;
}

/* An older table may have keys that were erased since, so every erasure is owed to it again. */
static status rejoin(key_writer *w, sql *db, diag *err)
{
    key_step last;
    sql_script(db, "INSERT OR IGNORE INTO owed_to_keys SELECT log, idx FROM records"
                   " WHERE kind IN ('erasure', 'standing_hold', 'close')");
    TRY(sql_finish(db, OK, err));
    status s = key_table_begin(w->table, &last, err);
    key_table_set_step(
        w->table, (key_step){w->binding.step.number, w->binding.step.mark, w->binding.step.mark});
    return key_table_end(w->table, s, err);
}

static status open_table(key_writer *w, sql *db, const char *store, key_use use, const char *writer,
                         diag *err)
{
    sql_set_keys(db, w->ring);
    bool bound = binding_read(db, &w->binding);
    TRY(sql_check(db, OK, err));
    if (!bound && use == KEYS_IF_BOUND)
        return OK;
    if (w->ring)
        TRY(check_place(keyring_folder(w->ring), store, err));
    if (!bound && w->ring && use != KEYS_BIND)
        return diag_set(err, ERR_BAD_INPUT,
                        "the store %s has no content key; leave out " KEY_FLAGS
                        ", or give it one with `verbatim log encrypt`",
                        store);
    if (!bound)
        return w->ring ? bind_store(w, db, store, writer, err) : OK;
    TRY(binding_find_table(&w->binding, store, w->ring, &w->table, err));
    sql_run(db, "UPDATE binding SET folder = ?1 WHERE folder != ?1", "t", keyring_folder(w->ring));
    return use == KEYS_REJOIN ? rejoin(w, db, err) : OK;
}

status key_writer_open(key_writer *w, sql *db, const char *store, key_use use, const char *writer,
                       diag *err)
{
    return sql_finish(db, open_table(w, db, store, use, writer, err), err);
}

/* ---- In a transaction ---- */

static status check_step(const key_writer *w, const char *store, key_step table, diag *err)
{
    key_step own = w->binding.step;
    if (table.mark == own.mark || table.mark_before == own.mark)
        return OK;
    if (table.number < own.number)
        return diag_set(err, ERR_UNAVAILABLE,
                        "the key store %s is an older copy: it lacks keys or erasures of the store "
                        "%s. Put the latest back; if that is lost, run `verbatim log encrypt "
                        "--rejoin`",
                        keyring_folder(w->ring), store);
    return diag_set(err, ERR_UNAVAILABLE,
                    "the key store %s was last used by a later copy of the store %s, whose holds "
                    "this one may lack. Write to that; if it is lost, run `verbatim log encrypt "
                    "--rejoin`",
                    keyring_folder(w->ring), store);
}

/* The table is a step ahead, so a writer died between the two commits, or in the store's. That one
 * may lie whole but unseen in the write-ahead log, to come back when the store is next recovered,
 * with a mark that the table is about to forget. Any commit overwrites it. */
static void bury_lost_commit(key_writer *w, sql *db, key_step table)
{
    key_step *own = &w->binding.step;
    if (table.mark == own->mark || table.number == own->number)
        return;
    own->number = table.number;
    sql_run(db, "UPDATE binding SET step = ?", "i", own->number);
    sql_script(db, "COMMIT; BEGIN IMMEDIATE");
}

static void carry_record(key_writer *w, sql *db, record_place place, const record *r)
{
    bool releases =
        r->kind == RECORD_STANDING_HOLD && json_member_is(r->predicate, "action", "release");
    bool hands_over = r->kind == RECORD_CLOSE && json_member(r->predicate, "successor");
    if (r->kind != RECORD_ERASURE && !releases && !hands_over)
        return;
    buf envelope = {0}, reason = {0};
    store_envelope(db, place, &envelope);
    store_opening(db, place, "reason", &reason);
    int64_t kept = key_table_keep(w->table, buf_span(&envelope), buf_span(&reason),
                                  hands_over ? r->origin : NULL);
    if (releases)
        key_table_erase(w->table, predicate_text(r->predicate, "hold", NULL), kept);
    const json_t *ids = r->kind == RECORD_ERASURE ? json_member(r->predicate, "receipts") : NULL;
    for (size_t i = 0; i < json_array_size(ids); i++)
        key_table_erase(w->table, json_span(json_array_get(ids, i)).at, kept);
    w->changed = true;
    buf_free(&envelope);
    buf_free(&reason);
}

static status carry_owed_records(key_writer *w, sql *db, const stored_logs *logs, diag *err)
{
    record_place place;
    while (store_place(db, "SELECT log, idx FROM owed_to_keys", NULL, &place)) {
        record r;
        TRY(store_record(db, logs, place, &r, err));
        carry_record(w, db, place, &r);
        record_free(&r);
        if (!sql_run(db, "DELETE FROM owed_to_keys WHERE log = ? AND idx = ?", "ii", place.log,
                     place.index))
            return sql_check(db, diag_set(err, ERR_CHECK_FAILED, "the store is damaged"), err);
    }
    return sql_check(db, OK, err);
}

status key_writer_begin(key_writer *w, sql *db, const char *store, const stored_logs *logs,
                        diag *err)
{
    w->changed = w->holds = false;
    bool bound = binding_read(db, &w->binding);
    TRY(sql_check(db, OK, err));
    if (!w->table)
        return bound ? binding_find_table(&w->binding, store, NULL, &w->table, err) : OK;
    key_step last;
    w->begun = true;
    TRY(key_table_begin(w->table, &last, err));
    TRY(check_step(w, store, last, err));
    bury_lost_commit(w, db, last);
    return carry_owed_records(w, db, logs, err);
}

status key_writer_commit(key_writer *w, sql *db, status s, diag *err)
{
    if (!w->begun)
        return s;
    w->begun = false;
    if (w->changed || w->holds) {
        key_step *step = &w->binding.step;
        *step = (key_step){step->number + 1, .mark_before = step->mark};
        randombytes_buf(&step->mark, sizeof step->mark);
        key_table_set_step(w->table, *step);
        sql_run(db, "UPDATE binding SET step = ?, mark = ?", "ii", step->number, step->mark);
    }
    return key_table_end(w->table, sql_check(db, s, err), err);
}

/* From here on, even a copy of the store from just before the hold is out of step. */
status key_writer_confirm(key_writer *w, diag *err)
{
    if (!w->holds)
        return OK;
    key_step last;
    status s = key_table_begin(w->table, &last, err);
    key_table_set_step(w->table, (key_step){last.number, last.mark, last.mark});
    return key_table_end(w->table, s, err);
}

void key_writer_store(key_writer *w, sql *db, const char *owner, const salted_opening *openings,
                      size_t n, int64_t *last)
{
    secret_key key = {0};
    bool has_key = false;
    for (const salted_opening *o = openings; o < openings + n; o++) {
        span bytes = buf_span(o->compressed.n ? &o->compressed : &o->bytes);
        buf sealed = {0};
        if (w->table && owner && opening_is_erasable(o->subject.name)) {
            diag err;
            if (!has_key && key_table_provide(w->table, owner, &key, &w->changed, &err) != OK) {
                sql_fail(db, &err);
                break;
            }
            has_key = true;
            content_encrypt(w->binding.table.text, owner, &key, bytes, &sealed);
            bytes = buf_span(&sealed);
        }
        sql_run(db, "INSERT INTO openings VALUES (?, ?, ?)", "itb", ++*last, o->subject.name,
                bytes);
        buf_free(&sealed);
    }
    secret_forget(&key);
}

void key_writer_note(key_writer *w, sql *db, record_kind kind, record_place place)
{
    if (!w->table)
        return;
    w->holds |= kind == RECORD_HOLD || kind == RECORD_STANDING_HOLD;
    if (kind == RECORD_ERASURE || kind == RECORD_STANDING_HOLD || kind == RECORD_CLOSE)
        sql_run(db, "INSERT INTO owed_to_keys VALUES (?, ?)", "ii", place.log, place.index);
}
