#include "audit/store/periods.h"

#include <stdio.h>

void period_extend(period *p, const period *by)
{
    if (by->earliest.text[0] &&
        (!p->earliest.text[0] || strcmp(by->earliest.text, p->earliest.text) < 0))
        p->earliest = by->earliest;
    if (strcmp(by->latest.text, p->latest.text) > 0)
        p->latest = by->latest;
    p->steps += by->steps;
    p->erased_receipts += by->erased_receipts;
    p->erased_events += by->erased_events;
}

bool period_equal(const period *a, const period *b)
{
    return strcmp(a->earliest.text, b->earliest.text) == 0 &&
           strcmp(a->latest.text, b->latest.text) == 0 && a->steps == b->steps &&
           a->erased_receipts == b->erased_receipts && a->erased_events == b->erased_events;
}

static int64_t period_number(int level, int64_t run)
{
    return (run - run % runs_in_group(level)) * (TOP_LEVEL + 1) + level;
}

status period_read(sql *db, int level, int64_t run, period *out, diag *err)
{
    sqlite3_stmt *q = sql_query(db,
                                "SELECT earliest, latest, steps, erased_receipts, erased_events"
                                " FROM index_periods WHERE period = ?",
                                "i", period_number(level, run));
    bool found = sql_row(db, q);
    *out = (period){0};
    if (found) {
        snprintf(out->earliest.text, sizeof out->earliest.text, "%s", sql_text(q, 0));
        snprintf(out->latest.text, sizeof out->latest.text, "%s", sql_text(q, 1));
        out->steps = sqlite3_column_int(q, 2);
        out->erased_receipts = sqlite3_column_int(q, 3);
        out->erased_events = sqlite3_column_int(q, 4);
    }
    sql_stop(q);
    return sql_check(db, found ? OK : index_is_damaged(err), err);
}

status periods_extend(sql *db, int64_t run, bool is_new, const period *by, diag *err)
{
    for (int level = 0; level <= TOP_LEVEL; level++) {
        period p = {0};
        if (!is_new || run % runs_in_group(level))
            TRY(period_read(db, level, run, &p, err));
        period_extend(&p, by);
        sql_run(db, "INSERT OR REPLACE INTO index_periods VALUES (?, ?, ?, ?, ?, ?)", "ittiii",
                period_number(level, run), p.earliest.text, p.latest.text, p.steps,
                p.erased_receipts, p.erased_events);
    }
    return sql_check(db, OK, err);
}

status periods_find(sql *db, int64_t runs, seq_range within, const char *since, const char *until,
                    period_pieces *out, diag *err)
{
    for (int64_t run = within.after / RUN_RECORDS, end; run * RUN_RECORDS < within.last; run = end)
        for (int level = TOP_LEVEL;; level--) { /* the largest group from here that is decided */
            end = MIN(run + runs_in_group(level), runs);
            if (level && (run % runs_in_group(level) || end * RUN_RECORDS > within.last))
                continue;
            period_piece piece = {.records = {run * RUN_RECORDS, end * RUN_RECORDS}};
            TRY(period_read(db, level, run, &piece.period, err));
            const char *earliest = piece.period.earliest.text, *latest = piece.period.latest.text;
            if (strcmp(latest, since) < 0 || strcmp(earliest, until) >= 0)
                break;
            piece.wholly = strcmp(earliest, since) >= 0 && strcmp(latest, until) < 0;
            if (piece.wholly || level == 0) {
                vec_push(out, piece);
                break;
            }
        }
    return OK;
}

status periods_skip_erased(sql *db, seq_range *records, const char *until, uint64_t *erased,
                           diag *err)
{
    for (int level = TOP_LEVEL; level >= 0; level--) {
        int64_t size = runs_in_group(level) * RUN_RECORDS;
        if (records->after % size || size > records->last - records->after)
            continue;
        period p;
        TRY(period_read(db, level, records->after / RUN_RECORDS, &p, err));
        if (p.erased_receipts + p.erased_events != p.steps || strcmp(p.latest.text, until) >= 0)
            continue;
        *erased += (uint64_t)p.steps;
        records->after += size;
        level = TOP_LEVEL + 1;
    }
    return OK;
}
