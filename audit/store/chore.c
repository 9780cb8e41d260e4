#include "audit/store/chore.h"

#include <unistd.h>

#include "audit/store/requests.h"
#include "audit/store/rotate.h"
#include "base/json_write.h"

enum {
    /* One record lists a batch, and the disk's reserve covers it. */
    BATCH_MAX_RECEIPTS = 256,
    BATCH_MAX_BYTES = 8 << 20,
    /* Locks are not handed out in order, so without a pause a waiting writer could starve. */
    PAUSE_MICROSECONDS = 2000,
};

status chore_open(const upkeep_options *o, upkeep_counts *counts, chore *c, diag *err)
{
    *counts = (upkeep_counts){0};
    *c = (chore){.folder = o->folder, .counts = counts, .batch = json_array()};
    reason_write(&c->reason, o->reason);
    TRY(store_require(o->folder, err));
    if (o->dry_run) {
        TRY(keyring_open(o->keys, false, &c->dry_keys, err));
        TRY(store_open_to_read(o->folder, &c->db, err));
        return binding_use_keys(c->db, o->folder, c->dry_keys, err);
    }
    appender_options options = {o->folder, o->signing_key, o->manifest, .keys = o->keys};
    TRY(appender_open(&options, &c->appender, err));
    c->db = c->appender->db;
    c->page_bytes = sql_int(c->db, "PRAGMA page_size", "");
    return sql_finish(c->db, OK, err);
}

void chore_close(chore *c)
{
    if (!c->appender)
        sql_close(c->db);
    appender_close(c->appender);
    keyring_free(c->dry_keys);
    standing_free(&c->standing);
    buf_free(&c->reason);
    json_decref(c->batch);
}

status chore_begin(chore *c, diag *err)
{
    return c->appender ? append_begin(c->appender, err) : OK;
}

void chore_pause(void)
{
    usleep(PAUSE_MICROSECONDS);
}

void chore_count_changed(const chore *c, const char *id)
{
    c->counts->changed++;
    c->counts->events += is_event_id(id);
}

status chore_end(chore *c, status s, diag *err)
{
    s = c->appender ? append_end(c->appender, s, err) : sql_finish(c->db, s, err);
    for (size_t i = 0; s == OK && i < json_array_size(c->batch); i++)
        chore_count_changed(c, json_string_value(json_array_get(c->batch, i)));
    json_array_clear(c->batch);
    index_erasure_clear(&c->unfiled);
    c->batch_bytes = 0;
    if (c->appender)
        chore_pause();
    return s;
}

bool chore_batch_is_full(const chore *c)
{
    return json_array_size(c->batch) == BATCH_MAX_RECEIPTS || c->batch_bytes > BATCH_MAX_BYTES;
}

status chore_record(chore *c, record_kind kind, span fields, const opening *extra, diag *err)
{
    opening openings[] = {{"reason", buf_span(&c->reason)}, extra ? *extra : (opening){0}};
    buf all = {0};
    buf_add_span(&all, fields);
    jw_value(&all, "receipts", c->batch);
    unsigned_record entry = {kind, buf_span(&all), .openings = openings,
                             .n_openings = extra ? 2 : 1, .hold = c->hold};
    status s = append_record(c->appender, &entry, NULL, err);
    buf_free(&all);
    return s;
}

status chore_find(const chore *c, const char *id, record_place *place, diag *err)
{
    if (store_find_receipt(c->db, id, place))
        return OK;
    return diag_set(err, ERR_BAD_INPUT, "there is no receipt %s in %s", id, c->folder);
}

bool chore_is_erased(const chore *c, const char *id)
{
    record_place place;
    return store_find_erasure(c->db, id, &place);
}

static status recover(chore *c, const audit_filter *filter, int64_t *running, diag *err)
{
    TRY(chore_begin(c, err));
    if (c->appender) {
        TRY(requests_recover(c->appender, err));
        TRY(close_drained_logs(c->appender, err));
    }
    return filter ? filter_count_open(c->db, filter, running, err) : OK;
}

status store_recover(const upkeep_options *o, const audit_filter *filter, int64_t *running,
                     diag *err)
{
    chore c;
    upkeep_counts none;
    status s = chore_open(o, &none, &c, err);
    if (s == OK)
        s = chore_end(&c, recover(&c, filter, running, err), err);
    chore_close(&c);
    return s;
}
