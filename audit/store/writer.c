/* Opening and closing a writer, and what it does with each group of records. */
#include "audit/store/encrypt.h"
#include "audit/store/reindex.h"
#include "audit/store/requests.h"
#include "audit/store/rotate.h"
#include "audit/store/writer_state.h"

enum {
    /* Covers the write-ahead log and one batch of erasures. */
    DEFAULT_RESERVE_BYTES = 48 << 20,
    RECOVERY_PERIOD_SECONDS = 5,
};

/* An id stays listed until a later transaction finds that its result was committed. */
static status interrupt_abandoned(audit_writer *w, diag *err)
{
    for (size_t i = w->abandoned.n; i-- > 0;) {
        char *id = w->abandoned.at[i];
        if (request_is_open(w->appender, id)) {
            TRY(request_interrupt(w->appender, id, err));
        } else if (!sql_failed(w->appender->db)) {
            w->abandoned.at[i] = w->abandoned.at[--w->abandoned.n];
            free(id);
        }
    }
    return OK;
}

static void forget_room(void *self)
{
    ((audit_writer *)self)->knows_room = false;
}

/* What was true only inside the transaction. */
static void forget_uncommitted(void *self)
{
    audit_writer *w = self;
    w->policy.place.log = -1;
    w->trusted_until = 0;
}

static status upkeep(void *self, diag *err)
{
    audit_writer *w = self;
    TRY(interrupt_abandoned(w, err));
    if (clock_seconds() - w->last_recovery > RECOVERY_PERIOD_SECONDS) {
        w->last_recovery = clock_seconds();
        TRY(requests_recover(w->appender, err));
    }
    return close_drained_logs(w->appender, err);
}

static status check_given_key(appender *a, diag *err)
{
    const log_identity *active = &a->logs.at[append_active_log(a)].identity;
    if (!key_equal(&a->key.public, &active->key))
        return diag_set(err, ERR_BAD_INPUT,
                        "%s is not the key of the store's log (%s); to change keys, run "
                        "`verbatim log rotate --signing-key FILE`",
                        a->key_file, active->key.id);
    /* Other commands find the key where it was last seen. */
    char *path = realpath(a->key_file, NULL);
    if (path)
        sql_run(a->db, "UPDATE logs SET key_file = ? WHERE log = ?", "ti", path,
                append_active_log(a));
    free(path);
    return OK;
}

static status write_first_records(appender *a, diag *err)
{
    TRY(append_begin(a, err));
    if (a->logs.n == 0)
        TRY(append_new_log(a, a->key_file, err));
    else if (a->key_file)
        TRY(check_given_key(a, err));
    TRY(requests_recover(a, err));
    TRY(append_start(a, err));
    TRY(append_grant(a, err));
    return close_drained_logs(a, err);
}

static status open_parts(audit_writer *w, const audit_options *o, diag *err)
{
    appender_options options = {o->folder,
                                o->signing_key,
                                o->manifest,
                                o->models,
                                o->n_models,
                                .keys = o->keys,
                                .root_key = o->root_key,
                                .key_use = o->only_bound_keys ? KEYS_IF_BOUND : KEYS_BIND};
    uint64_t encrypted = 0;
    TRY(appender_open(&options, &w->appender, err));
    TRY(append_end(w->appender, write_first_records(w->appender, err), err));
    TRY(encrypt_old_content(w->appender, &encrypted, err));
    TRY(index_fill_at_start(w->appender, err));
    commit_options queue = {w->appender,
                            AUDIT_LARGE_BYTES,
                            w,
                            .before_group = forget_room,
                            .after_group = upkeep,
                            .on_failure = forget_uncommitted};
    return commit_queue_start(&queue, &w->queue, err);
}

status audit_writer_open(const audit_options *options, audit_writer **out, diag *err)
{
    audit_writer *w = mem_new(1, sizeof *w);
    w->reserve_bytes = options->reserve_bytes ? options->reserve_bytes : DEFAULT_RESERVE_BYTES;
    w->last_recovery = clock_seconds();
    w->trusted_until = clock_seconds();
    status s = open_parts(w, options, err);
    if (s != OK)
        audit_writer_close(w);
    *out = s == OK ? w : NULL;
    return s;
}

void audit_writer_close(audit_writer *w)
{
    if (!w)
        return;
    commit_queue_stop(w->queue);
    if (w->abandoned.n) {
        diag ignored; /* the next process to open the store will find them */
        status s = append_begin(w->appender, &ignored);
        append_end(w->appender, s == OK ? upkeep(w, &ignored) : s, &ignored);
    }
    appender_close(w->appender);
    str_list_free(&w->abandoned);
    policy_record_free(&w->policy);
    free(w);
}

double audit_busy_seconds(const audit_writer *w)
{
    return commit_busy_seconds(w->queue);
}
