#include "audit/store/rotate.h"

#include <sys/stat.h>
#include <unistd.h>

#include "audit/log/grant.h"
#include "audit/store/requests.h"
#include "audit/store/upkeep.h"
#include "base/json_write.h"

/* A `close` record with one field: in the log that closes, or with -1 in the active one. */
static status append_close(appender *a, int64_t log, const char *name, span value, span reason,
                           diag *err)
{
    buf fields = {0};
    jw_span(&fields, name, value);
    opening why = {"reason", reason};
    unsigned_record entry = {RECORD_CLOSE, buf_span(&fields), .openings = &why, .n_openings = 1};
    status s =
        log < 0 ? append_record(a, &entry, NULL, err) : append_to_log(a, log, &entry, NULL, err);
    buf_free(&fields);
    return s;
}

static status close_log(appender *a, int64_t log, span reason, diag *err)
{
    buf successor = {0}, note = {0};
    identity_write(&successor, &a->logs.at[log + 1].identity);
    status s = append_close(a, log, "successor", buf_span(&successor), reason, err);
    if (s == OK) {
        /* Ed25519 is deterministic, so the commit will sign this very checkpoint. */
        append_write_checkpoint(a, log, &note);
        s = append_close(a, -1, "closed", buf_span(&note), reason, err);
        sql_run(a->db, "UPDATE logs SET closed = 1 WHERE log = ?", "i", log);
        a->logs.at[log].closed = true;
    }
    buf_free(&successor);
    buf_free(&note);
    return s;
}

status close_drained_logs(appender *a, diag *err)
{
    status s = OK;
    for (int64_t log = 0; s == OK && log < append_active_log(a); log++) {
        if (a->logs.at[log].closed ||
            sql_int(a->db, "SELECT 1 FROM open_requests WHERE log = ?", "i", log))
            continue;
        buf reason = {0};
        sql_bytes(a->db, &reason, "SELECT closing_reason FROM logs WHERE log = ?", "i", log);
        s = close_log(a, log, buf_span(&reason), err);
        buf_free(&reason);
    }
    return s;
}

static status rotate(appender *a, const char *why, const char *new_key, int64_t *open_requests,
                     diag *err)
{
    TRY(append_begin(a, err));
    /* A record in the old log shows that its key is at hand, as closing it will need. */
    TRY(append_start(a, err));
    int64_t old = append_active_log(a);
    const stored_log *retiring = &a->logs.at[old];
    if (!a->root && grants_in_note(buf_span(&retiring->note), retiring->identity.origin).n)
        return diag_set(err, ERR_BAD_INPUT,
                        "a root key vouches for this store's log, and auditors who trust it would "
                        "refuse a new log that it does not vouch for; pass --root-key URI");
    buf reason = {0};
    reason_write(&reason, why);
    sql_run(a->db, "UPDATE logs SET closing_reason = ? WHERE log = ?", "bi", buf_span(&reason),
            old);
    buf_free(&reason);
    TRY(append_new_log(a, new_key, err));
    TRY(append_start(a, err));
    TRY(append_grant(a, err));
    TRY(requests_recover(a, err));
    *open_requests = sql_int(a->db, "SELECT count(*) FROM open_requests WHERE log = ?", "i", old);
    return close_drained_logs(a, err);
}

/* Root could start a log whose key the store's owner cannot read, and so stop the owner's server.
 */
static status refuse_root_on_anothers_store(const char *folder, diag *err)
{
    struct stat info;
    if (geteuid() != 0 || stat(store_database_path(folder).text, &info) != 0 || info.st_uid == 0)
        return OK;
    return diag_set(err, ERR_BAD_INPUT,
                    "the store in %s belongs to user %u, who must be able to read the new key; "
                    "rotate as that user, not as root",
                    folder, (unsigned)info.st_uid);
}

status store_rotate(const upkeep_options *o, const char *new_key, int64_t *open_requests, diag *err)
{
    appender *a;
    TRY(store_require(o->folder, err));
    TRY(refuse_root_on_anothers_store(o->folder, err));
    appender_options options = {o->folder, o->signing_key, o->manifest, .keys = o->keys,
                                .root_key = o->root_key};
    TRY(appender_open(&options, &a, err));
    status s = append_end(a, rotate(a, o->reason, new_key, open_requests, err), err);
    appender_close(a);
    return s;
}

static status vouch(appender *a, diag *err)
{
    TRY(append_begin(a, err));
    return append_grant(a, err);
}

status store_vouch(const upkeep_options *o, diag *err)
{
    appender *a;
    TRY(store_require(o->folder, err));
    TRY(appender_open(
        &(appender_options){o->folder, o->signing_key, .keys = o->keys, .root_key = o->root_key},
        &a, err));
    status s = append_end(a, vouch(a, err), err);
    appender_close(a);
    return s;
}
