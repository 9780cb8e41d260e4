#include "audit/store/standing.h"

#include "audit/store/binding.h"
#include "base/clock.h"
#include "base/json_read.h"

static json_t *time_or_null(int64_t unix_ms)
{
    return unix_ms ? json_string(time_format(unix_ms).text) : json_null();
}

json_t *selector_new(const audit_filter *f, const char *words)
{
    json_t *where = json_array();
    for (size_t i = 0; i < f->n_where; i++)
        json_array_append_new(where, json_string(f->where[i]));
    return json_pack("{so ss? ss? ss? ss? ss? ss? so so ss}", "where", where, "caller", f->caller,
                     "policy", f->policy, "model", f->model, "status", f->status, "kind", f->kind,
                     "event_type", f->event_type, "since", time_or_null(f->since_ms), "until",
                     time_or_null(f->until_ms), "flags", words);
}

const char *selector_words(const json_t *selector)
{
    return json_span(json_member(selector, "flags")).at;
}

static void read_filter(standing_hold *h)
{
    const json_t *where = json_member(h->selector, "where");
    for (size_t i = 0; i < json_array_size(where); i++)
        vec_push(&h->where, json_span(json_array_get(where, i)).at);
    h->filter = (audit_filter){.policy = json_member_text(h->selector, "policy"),
                               .model = json_member_text(h->selector, "model"),
                               .status = json_member_text(h->selector, "status"),
                               .caller = json_member_text(h->selector, "caller"),
                               .kind = json_member_text(h->selector, "kind"),
                               .event_type = json_member_text(h->selector, "event_type"),
                               .where = h->where.at,
                               .n_where = h->where.n};
    time_parse(json_span(json_member(h->selector, "since")).at, &h->filter.since_ms);
    time_parse(json_span(json_member(h->selector, "until")).at, &h->filter.until_ms);
}

static void hold_free(standing_hold *h)
{
    free(h->id);
    free(h->time);
    json_decref(h->selector);
    vec_free(&h->where);
}

void standing_free(standing_holds *all)
{
    vec_foreach (standing_hold, h, &all->holds)
        hold_free(h);
    vec_free(&all->holds);
    json_decref(all->released);
}

static void apply(standing_holds *all, record_place place, const record *r)
{
    const char *id = predicate_text(r->predicate, "hold", NULL);
    const char *action = predicate_text(r->predicate, "action", NULL);
    if (strcmp(action, "place") == 0)
        vec_push(&all->holds, (standing_hold){str_copy(id), place, .time = str_copy(r->time)});
    if (strcmp(action, "release") != 0)
        return;
    json_object_set(all->released, id, json_true());
    size_t kept = 0;
    vec_foreach (standing_hold, h, &all->holds)
        if (strcmp(h->id, id) == 0)
            hold_free(h);
        else
            all->holds.at[kept++] = *h;
    all->holds.n = kept;
}

status standing_refresh_ids(sql *db, standing_holds *all, diag *err)
{
    if (!all->released)
        all->released = json_object();
    /* A store of format 1 has none, and no index to say so quickly. */
    if (store_format(db) < 2)
        return sql_check(db, OK, err);
    for (;;) {
        sqlite3_stmt *q = sql_query(db,
                                    "SELECT seq, log, idx FROM records WHERE kind = 'standing_hold'"
                                    " AND seq > ? ORDER BY seq",
                                    "i", all->cursor);
        if (!sql_row(db, q))
            return sql_check(db, OK, err);
        int64_t seq = sqlite3_column_int64(q, 0);
        record_place place = store_place_in_row(q, 1);
        sql_stop(q);
        record r;
        TRY(store_record_alone(db, place, &r, err));
        apply(all, place, &r);
        record_free(&r);
        all->cursor = MAX(seq, all->cursor + 1); /* even a damaged file must come to an end */
    }
}

static status read_content(sql *db, record_place place, const record *r, const char *name,
                           json_t **out, diag *err)
{
    buf content = {0};
    status s = store_content(db, place, r, name, &content, err);
    if (s == OK && json_parse(buf_span(&content), 0, out, err) != OK)
        s = diag_set(err, ERR_CHECK_FAILED, "its `%s` opening is not JSON", name);
    buf_free(&content);
    return s;
}

status standing_refresh(sql *db, standing_holds *all, diag *err)
{
    TRY(standing_refresh_ids(db, all, err));
    /* Only a release erases a hold's key, so a backup that has the hold is older than that. */
    for (size_t i = all->holds.n; i-- > 0;)
        if (!all->holds.at[i].selector && binding_key_is_erased(db, all->holds.at[i].id) &&
            store_is_sealed(db)) {
            hold_free(&all->holds.at[i]);
            memmove(&all->holds.at[i], &all->holds.at[i + 1],
                    (--all->holds.n - i) * sizeof *all->holds.at);
        }
    vec_foreach (standing_hold, h, &all->holds) {
        if (h->selector)
            continue;
        record r;
        status s = store_record_alone(db, h->place, &r, err);
        if (s == OK)
            s = read_content(db, h->place, &r, "selector", &h->selector, err);
        record_free(&r);
        if (s != OK)
            return diag_prefix(err, "cannot tell what the hold %s covers", h->id);
        read_filter(h);
    }
    return OK;
}

/* A receipt's facts, each read when a hold first needs it. */
typedef struct {
    sql *db;
    record_place admitted;
    record record; /* its result, or its `admitted` while it is open */
    json_t *context;
} candidate;

static status covers(const audit_filter *filter, candidate *c, bool *covered, diag *err)
{
    if (!filter_accepts_predicate(filter, c->record.predicate, c->record.kind == RECORD_EVENT))
        return OK;
    if (!c->context)
        TRY(read_content(c->db, c->admitted, &c->record, "context", &c->context, err));
    if (filter_needs_request(filter, c->context)) {
        buf request = {0};
        status s = store_content(c->db, c->admitted, &c->record, "request", &request, err);
        context_lift(c->context, buf_span(&request));
        buf_free(&request);
        TRY(s);
    }
    const char *unused;
    *covered = filter_match_context(filter, c->context, &unused) != FILTER_MISSES;
    return OK;
}

status standing_find_cover(sql *db, const standing_holds *all, record_place result,
                           const standing_hold **by, diag *err)
{
    *by = NULL;
    if (all->holds.n == 0)
        return OK;
    candidate c = {db, store_admission_of(db, result), .context = NULL};
    buf envelope = {0};
    store_envelope(db, result, &envelope);
    status s = record_read(buf_span(&envelope), NULL, &c.record, err);
    for (size_t i = 0; s == OK && !*by && i < all->holds.n; i++) {
        bool covered = false;
        s = covers(&all->holds.at[i].filter, &c, &covered, err);
        *by = covered ? &all->holds.at[i] : NULL;
    }
    if (s != OK)
        diag_prefix(err, "cannot tell whether %s is under a hold",
                    c.record.id ? c.record.id : "a receipt");
    record_free(&c.record);
    json_decref(c.context);
    buf_free(&envelope);
    return s;
}

status filter_count_open(sql *db, const audit_filter *filter, int64_t *count, diag *err)
{
    audit_filter any_ending = *filter;
    any_ending.status = NULL;
    status s = OK;
    *count = 0;
    sqlite3_stmt *q = sql_query(
        db, "SELECT log, idx, envelope FROM open_requests CROSS JOIN records USING (log, idx)", "");
    while (s == OK && sql_row(db, q)) {
        candidate c = {db, store_place_in_row(q, 0), .context = NULL};
        bool covered = false;
        if ((s = record_read(sql_span(q, 2), NULL, &c.record, err)) == OK)
            s = covers(&any_ending, &c, &covered, err);
        *count += covered;
        record_free(&c.record);
        json_decref(c.context);
    }
    sql_stop(q);
    return s;
}
