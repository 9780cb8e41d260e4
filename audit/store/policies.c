#include "audit/store/policies.h"

#include "audit/store/store.h"

static status read_file(sql *db, const stored_logs *logs, record_place place,
                        recorded_policies *out, diag *err)
{
    record r;
    TRY(store_record(db, logs, place, &r, err));
    snprintf(out->time.text, sizeof out->time.text, "%s", r.time);
    status s = store_content(db, place, &r, "policy", &out->file, err);
    record_free(&r);
    return s;
}

static status read_history(sql *db, const stored_logs *logs, size_t limit, policy_history *out,
                           diag *err)
{
    status s = OK;
    sqlite3_stmt *q = sql_query(db,
                                "SELECT log, idx FROM records WHERE kind = 'policy'"
                                " AND log BETWEEN 0 AND ? ORDER BY seq DESC",
                                "i", (int64_t)logs->n - 1);
    while (s == OK && out->n < limit && sql_row(db, q)) {
        record_place place = store_place_in_row(q, 0);
        recorded_policies found = {0};
        s = read_file(db, logs, place, &found, err);
        if (s != OK ||
            (out->n && span_equal(buf_span(&found.file), buf_span(&out->at[out->n - 1].file))))
            buf_free(&found.file);
        else
            vec_push(out, found);
    }
    sql_stop(q);
    return s;
}

status policy_history_read(const char *store_folder, size_t limit, policy_history *out, diag *err)
{
    sql *db;
    stored_logs logs = {0};
    *out = (policy_history){0};
    TRY(store_open_to_read(store_folder, &db, err));
    status s = store_read_logs(db, &logs, err);
    if (s == OK)
        s = read_history(db, &logs, limit, out, err);
    if ((s = sql_finish(db, s, err)) != OK)
        policy_history_free(out);
    stored_logs_free(&logs);
    sql_close(db);
    return s;
}

void policy_history_free(policy_history *history)
{
    for (size_t i = 0; i < history->n; i++)
        buf_free(&history->at[i].file);
    vec_free(history);
}
