#include "audit/store/search.h"

/* Reading this many costs no more than one lookup of a term that most records have. */
enum { FEW_CANDIDATES = 32 };

static uint64_t count_by_reading(sql *db, const index_query *q, seq_range records)
{
    return (uint64_t)sql_int(db,
                             "SELECT count(*) FROM records CROSS JOIN erased USING (id)"
                             " WHERE seq > ? AND seq <= ? AND time >= ? AND time < ?"
                             " AND (+kind = 'result' AND ? OR +kind = 'event' AND ?)",
                             "iittii", records.after, records.last, q->since, q->until,
                             (int64_t)filter_takes_receipts(q->filter),
                             (int64_t)filter_takes_events(q->filter));
}

static void count_in_pieces(sql *db, const index_query *q, const period_pieces *pieces,
                            uint64_t *erased)
{
    vec_foreach (const period_piece, piece, pieces) {
        int64_t most = (filter_takes_receipts(q->filter) ? piece->period.erased_receipts : 0) +
                       (filter_takes_events(q->filter) ? piece->period.erased_events : 0);
        *erased +=
            piece->wholly || !most ? (uint64_t)most : count_by_reading(db, q, piece->records);
    }
}

static status find_any(sql *db, int64_t runs, const term_list *clause, seq_range within,
                       seq_list *out, diag *err)
{
    size_t lists = 0;
    vec_foreach (const uint64_t, term, clause) {
        size_t before = out->n;
        TRY(postings_find(db, runs, *term, within, out, err));
        lists += out->n > before;
    }
    if (lists > 1)
        sort_numbers(out->at, out->n);
    return OK;
}

static void keep_common(seq_list *kept, const seq_list *other)
{
    size_t n = 0;
    for (size_t i = 0, k = 0; i < kept->n; i++) {
        while (k < other->n && other->at[k] < kept->at[i])
            k++;
        if (k < other->n && other->at[k] == kept->at[i])
            kept->at[n++] = kept->at[i];
    }
    kept->n = n;
}

/* In order, perhaps with repeats. */
static status find_all(sql *db, int64_t runs, const term_clauses *clauses, seq_range within,
                       seq_list *out, diag *err)
{
    status s = find_any(db, runs, &clauses->at[0], within, out, err);
    for (size_t i = 1; s == OK && i < clauses->n && out->n > FEW_CANDIDATES; i++) {
        seq_list other = {0};
        s = find_any(db, runs, &clauses->at[i], within, &other, err);
        keep_common(out, &other);
        vec_free(&other);
    }
    return s;
}

static status narrow(sql *db, int64_t runs, const term_clauses *clauses,
                     const period_pieces *pieces, seq_ranges *out, diag *err)
{
    seq_list found = {0};
    seq_range hull = {pieces->at[0].records.after, pieces->at[pieces->n - 1].records.last};
    status s = find_all(db, runs, clauses, hull, &found, err);
    const period_piece *piece = pieces->at;
    for (size_t i = 0; s == OK && i < found.n; i++) {
        int64_t seq = (int64_t)found.at[i];
        while (piece->records.last < seq)
            piece++;
        if (seq > piece->records.after && (i == 0 || found.at[i] != found.at[i - 1]))
            vec_push(out, (seq_range){seq - 1, seq});
    }
    vec_free(&found);
    return s;
}

static status search_stretch(sql *db, const index_state *state, const index_query *q,
                             const term_clauses *clauses, seq_range within, seq_ranges *out,
                             uint64_t *erased, diag *err)
{
    period_pieces pieces = {0};
    status s = periods_find(db, state->runs, within, q->since, q->until, &pieces, err);
    if (s == OK && filter_has_references(q->filter))
        count_in_pieces(db, q, &pieces, erased);
    if (s == OK && pieces.n && clauses->n)
        s = narrow(db, state->runs, clauses, &pieces, out, err);
    for (size_t i = 0; s == OK && !clauses->n && i < pieces.n; i++)
        vec_push(out, pieces.at[i].records);
    vec_free(&pieces);
    return sql_check(db, s, err);
}

/* An empty caller or event type is met by having none, which no term says. */
static bool can_search_references(const index_state *state, const audit_filter *f)
{
    return state->has_key &&
           (f->n_where || (f->caller && *f->caller) || (f->event_type && *f->event_type));
}

status index_search(sql *db, const index_query *query, int64_t *after, seq_ranges *out,
                    uint64_t *erased, diag *err)
{
    index_state state;
    TRY(index_read_state(db, &state, err));
    seq_range within = {*after, state.runs * RUN_RECORDS};
    if (within.after >= within.last ||
        (filter_has_references(query->filter) && !can_search_references(&state, query->filter)))
        return OK;
    within.last = MIN(within.last, (*after / STRETCH_RECORDS + 1) * STRETCH_RECORDS);
    term_clauses clauses = clauses_of_filter(&state.key, query->filter);
    status s = search_stretch(db, &state, query, &clauses, within, out, erased, err);
    term_clauses_free(&clauses);
    *after = within.last;
    return s;
}

static status find_in_whole(sql *db, const char *since, const char *until, seq_range *rest,
                            period_pieces *out, diag *err)
{
    index_state state;
    TRY(index_read_state(db, &state, err));
    *rest = (seq_range){state.runs * RUN_RECORDS, state.last};
    return periods_find(db, state.runs, (seq_range){0, rest->after}, since, until, out, err);
}

status index_count_erased(sql *db, const index_query *query, uint64_t *erased, diag *err)
{
    if (!filter_has_references(query->filter))
        return OK;
    period_pieces pieces = {0};
    seq_range rest;
    status s = find_in_whole(db, query->since, query->until, &rest, &pieces, err);
    if (s == OK) {
        count_in_pieces(db, query, &pieces, erased);
        *erased += count_by_reading(db, query, rest);
    }
    vec_free(&pieces);
    return sql_check(db, s, err);
}

status index_skip_to_time(sql *db, const char *since, const char *until, int64_t *after, diag *err)
{
    period_pieces pieces = {0};
    seq_range rest;
    status s = find_in_whole(db, since, until, &rest, &pieces, err);
    *after = s != OK ? 0 : pieces.n ? pieces.at[0].records.after : rest.after;
    vec_free(&pieces);
    return s;
}

status index_skip_erased(sql *db, seq_range *records, const char *until, uint64_t *erased,
                         diag *err)
{
    index_state state;
    TRY(index_read_state(db, &state, err));
    records->last = MIN(records->last, state.runs * RUN_RECORDS);
    return periods_skip_erased(db, records, until, erased, err);
}
