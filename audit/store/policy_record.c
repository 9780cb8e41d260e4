#include "audit/store/policy_record.h"

/* Whether the active log's latest `policy` record holds this file. If so, notes its place. */
static bool is_latest_policy(appender *a, policy_record *p)
{
    record_place place = {-1, 0};
    store_place(a->db, "SELECT log, idx FROM records WHERE kind = 'policy' ORDER BY seq DESC", NULL,
                &place);
    buf bytes = {0};
    span file;
    bool same =
        place.log == append_active_log(a) && store_opening(a->db, place, "policy", &bytes) &&
        opening_content(buf_span(&bytes), "policy", &file) && span_equal(file, buf_span(&p->file));
    if (same)
        p->place = place;
    buf_free(&bytes);
    return same;
}

status policy_record_write(appender *a, policy_record *p, diag *err)
{
    if (is_latest_policy(a, p))
        return OK;
    opening openings[] = {{"policy", buf_span(&p->file)},
                          {"policy_digests", buf_span(&p->listing)},
                          {"reason", buf_span(&p->reason)}};
    unsigned_record entry = {
        .kind = RECORD_POLICY, .openings = openings, .n_openings = COUNT_OF(openings)};
    TRY(append_record(a, &entry, NULL, err));
    p->place = a->last;
    return OK;
}

void policy_record_free(policy_record *p)
{
    buf_free(&p->file);
    buf_free(&p->listing);
    buf_free(&p->reason);
}

status policy_check_known(appender *a, const char *id, const char *digest_label, diag *err)
{
    if (sql_int(a->db, "SELECT 1 FROM policies WHERE id = ? AND digest != ?", "tt", id,
                digest_label))
        return diag_set(err, ERR_BAD_INPUT,
                        "the store already has the policy %s with other content; a changed policy "
                        "needs a new version",
                        id);
    return OK;
}
