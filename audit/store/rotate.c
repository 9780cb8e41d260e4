#include "audit/store/requests.h"
#include "audit/store/upkeep.h"

static status rotate(appender *a, const char *why, const char *new_key, int64_t *open_requests,
                     diag *err)
{
    TRY(append_begin(a, err));
    /* A record in the old log shows that its key is at hand, as closing it will need. */
    TRY(append_start(a, err));
    int64_t old = append_active_log(a);
    buf reason = {0};
    reason_write(&reason, why);
    sql_run(a->db, "UPDATE logs SET closing_reason = ? WHERE log = ?", "bi", buf_span(&reason),
            old);
    buf_free(&reason);
    TRY(append_new_log(a, new_key, err));
    TRY(append_start(a, err));
    TRY(requests_recover(a, err));
    *open_requests = sql_int(a->db, "SELECT count(*) FROM open_requests WHERE log = ?", "i", old);
    return close_drained_logs(a, err);
}

status store_rotate(const upkeep_options *o, const char *new_key, int64_t *open_requests, diag *err)
{
    appender *a;
    TRY(store_require(o->folder, err));
    TRY(appender_open(o->folder, o->signing_key, o->manifest, &a, err));
    status s = append_end(a, rotate(a, o->reason, new_key, open_requests, err), err);
    appender_close(a);
    return s;
}
