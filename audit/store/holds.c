/* Placing and releasing legal holds: on receipts by id, and standing ones by reference. */
#include "audit/store/scrub.h"
#include "base/json_read.h"
#include "base/json_write.h"

typedef struct {
    chore chore;
    const char *const *ids;
    size_t n, next;
    json_t *only; /* the ids that a release may reach, or NULL for any */
} holding;

static status holding_open(const upkeep_options *o, upkeep_counts *counts, holding *h, diag *err)
{
    TRY(chore_open(o, counts, &h->chore, err));
    status s = OK;
    record_place place;
    for (size_t i = 0; s == OK && i < h->n; i++)
        s = chore_find(&h->chore, h->ids[i], &place, err);
    return sql_finish(h->chore.db, s, err);
}

/* Counts those of the receipts that some hold covers yet. */
static status count_still_held(holding *h, diag *err)
{
    chore *c = &h->chore;
    TRY(standing_refresh(c->db, &c->standing, err));
    for (size_t i = 0; i < h->n; i++) {
        record_place place;
        const standing_hold *by = NULL;
        TRY(chore_find(c, h->ids[i], &place, err));
        if (!chore_is_erased(c, h->ids[i]))
            TRY(standing_find_cover(c->db, &c->standing, place, &by, err));
        c->counts->held += by || sql_int(c->db, "SELECT 1 FROM holds WHERE id = ?", "t", h->ids[i]);
    }
    return OK;
}

/* ---- By id ---- */

static status check_holdable(const chore *c, const char *id, diag *err)
{
    if (chore_is_erased(c, id))
        return diag_set(err, ERR_UNAVAILABLE, "%s was erased already, so there is nothing to hold",
                        id);
    return OK;
}

static status hold_batch(holding *h, bool release, diag *err)
{
    chore *c = &h->chore;
    TRY(chore_begin(c, err));
    for (; h->next < h->n && !chore_batch_is_full(c); h->next++) {
        const char *id = h->ids[h->next];
        if (!release)
            TRY(check_holdable(c, id, err));
        if ((!h->only || json_object_get(h->only, id)) && store_set_hold(c->db, id, !release))
            json_array_append_new(c->batch, json_string(id));
        else
            c->counts->unchanged++;
    }
    if (json_array_size(c->batch) == 0)
        return OK;
    span action =
        span_of(release ? "\"action\":\"release\"" : "\"action\":\"place\",\"by_id\":true");
    return chore_record(c, RECORD_HOLD, action, NULL, err);
}

static status hold_all(holding *h, bool release, diag *err)
{
    for (size_t i = 0; !release && i < h->n; i++)
        TRY(check_holdable(&h->chore, h->ids[i], err));
    while (h->next < h->n)
        TRY(chore_end(&h->chore, hold_batch(h, release, err), err));
    return release ? count_still_held(h, err) : OK;
}

status store_hold(const upkeep_options *o, const char *const *ids, size_t n, bool release,
                  upkeep_counts *counts, diag *err)
{
    holding h = {.ids = ids, .n = n};
    status s = holding_open(o, counts, &h, err);
    if (s == OK)
        s = sql_finish(h.chore.db, hold_all(&h, release, err), err);
    chore_close(&h.chore);
    return s;
}

/* ---- By reference ---- */

/* Release 0.1.0 held by id whatever it was asked, so any hold of its may have been by reference. */
static status find_old_holds(sql *db, json_t *ids, diag *err)
{
    status s = OK;
    sqlite3_stmt *q =
        sql_query(db, "SELECT envelope FROM records WHERE kind = 'hold' ORDER BY seq", "");
    while (s == OK && sql_row(db, q)) {
        record r;
        s = record_read(sql_span(q, 0), NULL, &r, err);
        bool is_old =
            json_member_is(r.predicate, "action", "place") && !json_member(r.predicate, "by_id");
        size_t i;
        const json_t *id;
        json_array_foreach (json_member(r.predicate, "receipts"), i, id)
            if (is_old)
                json_object_set(ids, json_span(id).at, json_true());
            else
                json_object_del(ids, json_span(id).at);
        record_free(&r);
    }
    sql_stop(q);
    return s;
}

status store_release_old(const upkeep_options *o, const char *const *ids, size_t n,
                         upkeep_counts *counts, diag *err)
{
    holding h = {.ids = ids, .n = n, .only = json_object()};
    status s = holding_open(o, counts, &h, err);
    if (s == OK)
        s = sql_finish(h.chore.db, find_old_holds(h.chore.db, h.only, err), err);
    if (s == OK)
        s = sql_finish(h.chore.db, hold_all(&h, true, err), err);
    json_decref(h.only);
    chore_close(&h.chore);
    return s;
}

static status record_standing(chore *c, const char *id, const char *action, const opening *selector,
                              diag *err)
{
    buf fields = {0};
    jw_text(&fields, "hold", id);
    jw_text(&fields, "action", action);
    c->hold = id;
    status s = chore_record(c, RECORD_STANDING_HOLD, buf_span(&fields), selector, err);
    buf_free(&fields);
    return s;
}

/* The receipts that it covers now are listed, so that a verifier can tell if one is erased. */
static status list_batch(holding *h, const json_t *selector, hold_name *name, diag *err)
{
    chore *c = &h->chore;
    bool first = h->next == 0;
    TRY(chore_begin(c, err));
    TRY(standing_refresh(c->db, &c->standing, err));
    for (size_t i = 0; first && i < c->standing.holds.n; i++)
        if (json_equal(c->standing.holds.at[i].selector, selector)) {
            snprintf(name->text, sizeof name->text, "%s", c->standing.holds.at[i].id);
            c->counts->unchanged = h->next = h->n;
            return OK;
        }
    for (; h->next < h->n && !chore_batch_is_full(c); h->next++)
        if (!chore_is_erased(c, h->ids[h->next]))
            json_array_append_new(c->batch, json_string(h->ids[h->next]));
    buf text = {0};
    jw_value(&text, NULL, selector);
    opening content = {"selector", buf_span(&text)};
    status s =
        record_standing(c, name->text, first ? "place" : "list", first ? &content : NULL, err);
    buf_free(&text);
    return s;
}

status store_hold_standing(const upkeep_options *o, const audit_filter *filter, const char *words,
                           const char *const *ids, size_t n, hold_name *name, upkeep_counts *counts,
                           diag *err)
{
    holding h = {.ids = ids, .n = n};
    json_t *selector = selector_new(filter, words);
    snprintf(name->text, sizeof name->text, HOLD_PREFIX "%s", random_name_new().text);
    status s = holding_open(o, counts, &h, err);
    for (bool more = s == OK; more; more = s == OK && h.next < n)
        s = chore_end(&h.chore, list_batch(&h, selector, name, err), err);
    json_decref(selector);
    chore_close(&h.chore);
    return s;
}

static status release_named(holding *h, const char *name, size_t *released, diag *err)
{
    chore *c = &h->chore;
    TRY(chore_begin(c, err));
    /* By its name, even a hold whose selector is damaged can be released. */
    bool by_name = span_starts_with(span_of(name), span_of(HOLD_PREFIX));
    TRY((by_name ? standing_refresh_ids : standing_refresh)(c->db, &c->standing, err));
    vec_foreach (standing_hold, each, &c->standing.holds) {
        if (strcmp(each->id, name) != 0 && strcmp(selector_words(each->selector), name) != 0)
            continue;
        TRY(record_standing(c, each->id, "release", NULL, err));
        TRY(scrub_openings(c, each->place, "selector", err));
        ++*released;
    }
    return OK;
}

status store_release_standing(const upkeep_options *o, const char *name, const char *const *ids,
                              size_t n, size_t *released, upkeep_counts *counts, diag *err)
{
    holding h = {.ids = ids, .n = n};
    *released = 0;
    status s = holding_open(o, counts, &h, err);
    if (s == OK)
        s = chore_end(&h.chore, release_named(&h, name, released, err), err);
    if (s == OK && *released) {
        s = sql_finish(h.chore.db, count_still_held(&h, err), err);
        for (size_t i = 0; i < n; i++)
            chore_count_changed(&h.chore, ids[i]);
    }
    if (s == OK && store_erasure_is_unfinished(o->folder))
        s = scrub_finish(&h.chore, err);
    chore_close(&h.chore);
    return s;
}

static status describe_holds(sql *db, standing_holds *all, json_t *list, diag *err)
{
    sql_run(db, "BEGIN", "");
    TRY(standing_refresh(db, all, err));
    vec_foreach (standing_hold, h, &all->holds)
        json_array_append_new(
            list, json_pack("{ss ss sO}", "hold", h->id, "time", h->time, "selector", h->selector));
    sqlite3_stmt *q = sql_query(db, "SELECT id FROM holds ORDER BY id", "");
    while (sql_row(db, q))
        json_array_append_new(list, json_pack("{ss}", "receipt", sql_text(q, 0)));
    return OK;
}

status store_list_holds(const char *folder, const key_options *keys, json_t *list, diag *err)
{
    chore c;
    upkeep_counts none;
    upkeep_options o = {folder, .dry_run = true, .keys = keys};
    status s = chore_open(&o, &none, &c, err);
    if (s == OK)
        s = sql_finish(c.db, describe_holds(c.db, &c.standing, list, err), err);
    chore_close(&c);
    return s;
}
