#include "audit/store/index.h"

#include <stdio.h>

#include "audit/store/binding.h"
#include "base/json_read.h"

/* Where content is kept in the clear, so is the key: it is zeros. */
static status read_key(sql *db, term_key *out, diag *err)
{
    store_binding b;
    secret_key secret;
    *out = (term_key){0};
    if (!binding_read(db, &b))
        return sql_check(db, OK, err);
    TRY(binding_secret(db, "search index", &secret, err));
    memcpy(out->bytes, secret.bytes, sizeof out->bytes);
    secret_forget(&secret);
    return OK;
}

static digest_text name_of_key(const term_key *key)
{
    return digest_hex(sha256((span){(const char *)key->bytes, sizeof key->bytes}));
}

/* *keyed says how the search for the key ended, and `why` why. */
static status read_state(sql *db, index_state *out, status *keyed, diag *why, diag *err)
{
    *out = (index_state){.last = store_last_seq(db)};
    *keyed = OK;
    if (store_format(db) < 2)
        return sql_check(db, OK, err);
    out->runs = sql_int(db, "SELECT runs FROM index_state", "");
    *keyed = read_key(db, &out->key, why);
    out->has_key = *keyed == OK && (out->runs == 0 || sql_int(db, "SELECT key = ? FROM index_state",
                                                              "t", name_of_key(&out->key).text));
    bool fits = out->runs >= 0 && out->runs <= out->last / RUN_RECORDS && out->last < INT64_MAX / 2;
    return sql_check(db, fits || out->runs == 0 ? OK : index_is_damaged(err), err);
}

status index_read_state(sql *db, index_state *out, diag *err)
{
    status keyed;
    diag why; /* whoever goes on to read content is told */
    return read_state(db, out, &keyed, &why, err);
}

void index_drop(sql *db)
{
    sql_script(db, "DELETE FROM index_state; DELETE FROM index_periods; DELETE FROM index_cells");
}

/* ---- What a record is filed under ---- */

static status read_context(sql *db, record_place step, const record *r, json_t **out, diag *err)
{
    record_place admitted = step;
    record_link(r, "admitted", &admitted.index);
    buf text = {0};
    diag not_json; /* then it has no references */
    status s = store_content(db, admitted, r, "context", &text, err);
    if (s == OK)
        json_parse(buf_span(&text), JSON_AS_SENT, out, &not_json);
    buf_truncate(&text, 0);
    if (s == OK && context_needs_lifting(*out) && record_subject(r, "request") &&
        (s = store_content(db, admitted, r, "request", &text, err)) == OK)
        context_lift(*out, buf_span(&text));
    buf_free(&text);
    return s;
}

/* With no key, it leaves out the terms of content. False if something could not be read, so that a
 * term which meets every search stands in. */
static bool read_terms(sql *db, const term_key *key, record_place step, span envelope,
                       term_list *out)
{
    record r;
    diag ignored;
    if (record_read(envelope, NULL, &r, &ignored) != OK) {
        vec_push(out, TERM_ANY_RECORD);
        return false;
    }
    terms_of_predicate(r.predicate, r.kind == RECORD_EVENT, out);
    json_t *context = NULL;
    bool sound = !key || !record_subject(&r, "context") ||
                 read_context(db, step, &r, &context, &ignored) == OK;
    if (!sound)
        vec_push(out, TERM_ANY_CONTEXT);
    else if (context)
        terms_of_context(key, context, out);
    json_decref(context);
    record_free(&r);
    return sound;
}

static void add_distinct(term_list *terms, int64_t seq, posting_list *out)
{
    sort_numbers(terms->at, terms->n);
    for (size_t i = 0; i < terms->n; i++)
        if (i == 0 || terms->at[i] != terms->at[i - 1])
            vec_push(out, (posting){terms->at[i], seq});
    terms->n = 0;
}

void term_memo_add(term_memo *memo, int64_t seq, const term_list *terms)
{
    struct remembered_terms *slot = &memo->latest[(uint64_t)seq % COUNT_OF(memo->latest)];
    slot->seq = seq;
    slot->terms.n = 0;
    vec_append(&slot->terms, terms->at, terms->n);
}

void term_memo_clear(term_memo *memo)
{
    for (size_t i = 0; i < COUNT_OF(memo->latest); i++)
        vec_free(&memo->latest[i].terms);
}

static bool recall(const term_memo *memo, const term_key *key, int64_t seq, term_list *out)
{
    if (!memo || !key || memcmp(key, &memo->key, sizeof *key) != 0)
        return false;
    const struct remembered_terms *slot = &memo->latest[(uint64_t)seq % COUNT_OF(memo->latest)];
    if (slot->seq == seq)
        vec_append(out, slot->terms.at, slot->terms.n);
    return out->n > 0;
}

status index_derive_run(sql *db, const index_state *state, const term_memo *memo, int64_t run,
                        derived_run *out, diag *err)
{
    term_list terms = {0};
    *out = (derived_run){0};
    sqlite3_stmt *q = sql_query(db,
                                "SELECT seq, time, kind = 'result', kind = 'event', id, log, idx,"
                                " CASE WHEN kind IN ('result', 'event') THEN envelope END"
                                " FROM records WHERE seq > ?1 AND seq <= ?1 + ?2 ORDER BY seq",
                                "ii", run * RUN_RECORDS, (int64_t)RUN_RECORDS);
    for (int64_t before = run * RUN_RECORDS; sql_row(db, q);) {
        int64_t seq = sqlite3_column_int64(q, 0);
        if (seq <= before || run_of(seq) != run) /* only in a damaged file */
            continue;
        before = seq;
        bool is_receipt = sqlite3_column_int(q, 2), is_event = sqlite3_column_int(q, 3);
        record_place step = store_place_in_row(q, 5), by;
        bool erased = (is_receipt || is_event) && store_find_erasure(db, sql_text(q, 4), &by);
        period own = {.steps = is_receipt || is_event,
                      .erased_receipts = erased && is_receipt,
                      .erased_events = erased && is_event};
        snprintf(own.earliest.text, sizeof own.earliest.text, "%s", sql_text(q, 1));
        own.latest = own.earliest;
        period_extend(&out->period, &own);
        const term_key *key = state->has_key && !erased ? &state->key : NULL;
        if ((is_receipt || is_event) && !recall(memo, key, seq, &terms))
            out->unread[(seq - 1) % RUN_RECORDS] =
                !read_terms(db, key, step, sql_span(q, 7), &terms);
        add_distinct(&terms, seq, &out->entries);
    }
    vec_free(&terms);
    return sql_check(db, OK, err);
}

/* ---- Growing ---- */

/* Damage that is the index's own must stop neither answers nor erasure. */
static status drop_if_damaged(sql *db, status s, diag *err)
{
    if (s != ERR_CHECK_FAILED)
        return s;
    index_drop(db);
    return sql_check(db, OK, err);
}

static status add_run(sql *db, index_state *state, const term_memo *memo, diag *err)
{
    derived_run run;
    status s = index_derive_run(db, state, memo, state->runs, &run, err);
    if (s == OK)
        s = postings_add_run(db, state->runs, &run.entries, err);
    vec_free(&run.entries);
    TRY(s);
    TRY(periods_extend(db, state->runs++, true, &run.period, err));
    sql_run(db, "INSERT OR REPLACE INTO index_state VALUES (1, ?, ?)", "it", state->runs,
            name_of_key(&state->key).text);
    return sql_check(db, OK, err);
}

static status catch_up(sql *db, const term_memo *memo, int64_t most, int64_t *left, diag *err)
{
    index_state state;
    status keyed;
    diag why;
    TRY(read_state(db, &state, &keyed, &why, err));
    *left = state.last / RUN_RECORDS - state.runs;
    if (keyed != OK)
        return *left ? (*err = why).code : OK;
    if (!state.has_key)
        return ERR_CHECK_FAILED;
    for (; *left > 0 && most > 0; --*left, most--)
        TRY(add_run(db, &state, memo, err));
    return OK;
}

status index_catch_up(sql *db, const term_memo *memo, int64_t most, int64_t *left, diag *err)
{
    status s = catch_up(db, memo, most, left, err);
    if (s == ERR_CHECK_FAILED)
        *left = store_last_seq(db) / RUN_RECORDS;
    return drop_if_damaged(db, s, err);
}

/* ---- Erasure ---- */

static status note_erasure(sql *db, index_erasure *e, record_place step, int64_t *bytes, diag *err)
{
    enum { CELL_BYTES = 16 << 10 };
    index_state state;
    TRY(index_read_state(db, &state, err));
    int64_t seq = sql_int(db, "SELECT seq FROM records WHERE log = ? AND idx = ?", "ii", step.log,
                          step.index);
    if (seq < 1 || run_of(seq) >= state.runs)
        return OK;
    bool is_event = sql_int(db, "SELECT kind = 'event' FROM records WHERE seq = ?", "i", seq);
    period erased = {.erased_receipts = !is_event, .erased_events = is_event};
    TRY(periods_extend(db, run_of(seq), false, &erased, err));

    buf envelope = {0};
    term_list all = {0}, terms = {0};
    store_envelope(db, step, &envelope);
    bool known = state.has_key && read_terms(db, &state.key, step, buf_span(&envelope), &all);
    vec_foreach (const uint64_t, term, &all)
        if (term_is_of_content(*term))
            vec_push(&terms, *term);
    *bytes += (int64_t)terms.n * CELL_BYTES;
    if (known)
        add_distinct(&terms, seq, &e->entries);
    else
        vec_push(&e->unread, (uint64_t)seq);
    vec_free(&all);
    vec_free(&terms);
    buf_free(&envelope);
    return sql_check(db, OK, err);
}

status index_erasure_add(sql *db, index_erasure *e, record_place step, int64_t *bytes, diag *err)
{
    return drop_if_damaged(db, note_erasure(db, e, step, bytes, err), err);
}

/* A record that lacks an expected entry was filed under others, as when its context was damaged
 * later. */
static status apply_erasure(sql *db, index_erasure *e, diag *err)
{
    index_state state;
    TRY(index_read_state(db, &state, err));
    if (state.runs == 0)
        return OK;
    TRY(postings_remove(db, state.runs, &e->entries, &e->unread, err));
    sort_numbers(e->unread.at, e->unread.n);
    return postings_sweep(db, state.runs, &e->unread, err);
}

status index_erasure_apply(sql *db, index_erasure *e, diag *err)
{
    return drop_if_damaged(db, apply_erasure(db, e, err), err);
}

void index_erasure_clear(index_erasure *e)
{
    vec_free(&e->entries);
    vec_free(&e->unread);
}
