#include "audit/store/writer_state.h"

#include "audit/store/rotate.h"
#include "base/json_read.h"
#include "base/json_write.h"

enum {
    /* Covers the write-ahead log and one batch of erasures. */
    DEFAULT_RESERVE_BYTES = 48 << 20,
    /* Leaves room in an envelope for what an `interrupted` result adds. */
    FIELDS_MAX_BYTES = 40000,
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

const uint64_t *writer_policy_file(void *writer)
{
    const audit_writer *w = writer;
    return w->policy.file.at ? &w->policy.place.index : NULL;
}

void writer_settle(audit_writer *w, const diag *failure)
{
    if (failure) {
        w->policy.place.log = -1;
        w->trusted_until = 0;
    }
    w->knows_room = false;
}

status writer_parse_fields(span text, json_t **out, diag *err)
{
    if (text.n > FIELDS_MAX_BYTES)
        return diag_set(err, ERR_BAD_INPUT,
                        "a record's fields are larger than the limit of %d bytes",
                        FIELDS_MAX_BYTES);
    TRY(json_parse(text.n ? text : span_of("{}"), 0, out, err));
    if (!json_is_object(*out))
        return diag_set(err, ERR_BAD_INPUT, "a record's fields must be a JSON object");
    const char *name;
    json_t *value;
    json_object_foreach (*out, name, value)
        if (!is_provenance(name))
            return diag_set(err, ERR_BAD_INPUT, "the field \"%s\" is the log's own", name);
    return OK;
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
    return close_drained_logs(a, err);
}

static status open_parts(audit_writer *w, const audit_options *o, diag *err)
{
    TRY(appender_open(&(appender_options){o->folder, o->signing_key, o->manifest, o->model},
                      &w->appender, err));
    TRY(append_end(w->appender, write_first_records(w->appender, err), err));
    TRY(store_open_to_read(o->folder, &w->reader, err));
    commit_hooks hooks = {upkeep, writer_policy_file, w};
    return group_commit_start(w->appender, hooks, &w->commits, err);
}

status audit_writer_open(const audit_options *options, audit_writer **out, diag *err)
{
    audit_writer *w = mem_new(1, sizeof *w);
    w->reserve_bytes = options->reserve_bytes ? options->reserve_bytes : DEFAULT_RESERVE_BYTES;
    w->last_recovery = clock_seconds();
    w->trusted_until = clock_seconds();
    sem_init(&w->large_turn, 0, 1);
    pthread_mutex_init(&w->reading, NULL);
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
    group_commit_stop(w->commits);
    if (w->abandoned.n) {
        diag ignored; /* the next process to open the store will find them */
        status s = append_begin(w->appender, &ignored);
        append_end(w->appender, s == OK ? upkeep(w, &ignored) : s, &ignored);
    }
    sql_close(w->reader);
    appender_close(w->appender);
    str_list_free(&w->abandoned);
    policy_record_free(&w->policy);
    sem_destroy(&w->large_turn);
    pthread_mutex_destroy(&w->reading);
    free(w);
}

double audit_busy_seconds(const audit_writer *w)
{
    return group_commit_busy_seconds(w->commits);
}

typedef struct {
    commit_task task;
    audit_writer *writer;
    policy_record record;
    const audit_policy *policies;
    size_t n;
} policy_task;

static status write_policies(commit_task *task, diag *err)
{
    policy_task *t = (policy_task *)task;
    appender *a = t->writer->appender;
    for (size_t i = 0; i < t->n; i++)
        TRY(policy_check_known(a, t->policies[i].id, digest_label(t->policies[i].content).text,
                               err));
    TRY(policy_record_write(a, &t->record, err));
    for (size_t i = 0; i < t->n; i++)
        policy_remember(a, t->policies[i].id, digest_label(t->policies[i].content).text);
    return OK;
}

static void settle_policies(commit_task *task, const diag *failure)
{
    policy_task *t = (policy_task *)task;
    writer_settle(t->writer, failure);
    policy_record_free(failure ? &t->record : &t->writer->policy);
    if (!failure)
        t->writer->policy = t->record;
}

status audit_record_policies(audit_writer *w, span file, const audit_policy *policies, size_t n,
                             const char *why, diag *err)
{
    policy_task t = {.task = {.write = write_policies, .settle = settle_policies},
                     .writer = w,
                     .policies = policies,
                     .n = n};
    buf_add_span(&t.record.file, file);
    jw_object(&t.record.listing, NULL);
    for (size_t i = 0; i < n; i++)
        jw_text(&t.record.listing, policies[i].id, digest_label(policies[i].content).text);
    jw_object_end(&t.record.listing);
    reason_write(&t.record.reason, why);
    return group_commit_wait(w->commits, &t.task, err);
}

typedef struct {
    commit_task task;
    audit_writer *writer;
    record_draft draft;
} replay_task;

static status write_replay(commit_task *task, diag *err)
{
    replay_task *t = (replay_task *)task;
    return append_record(t->writer->appender, &t->draft, NULL, err);
}

static void settle_replay(commit_task *task, const diag *failure)
{
    writer_settle(((replay_task *)task)->writer, failure);
}

status audit_record_replay(audit_writer *w, span fields, span report, const char *why, diag *err)
{
    buf reason = {0};
    reason_write(&reason, why);
    opening openings[] = {{"report", report}, {"reason", buf_span(&reason)}};
    replay_task t = {
        .task = {.write = write_replay, .settle = settle_replay},
        .writer = w,
        .draft = {.kind = RECORD_REPLAY, .openings = openings, .n_openings = COUNT_OF(openings)}};
    json_t *parsed = NULL;
    buf members = {0};
    status s = writer_parse_fields(fields, &parsed, err);
    members_add_provenance(&members, parsed, NULL);
    t.draft.fields = buf_span(&members);
    if (s == OK)
        s = group_commit_wait(w->commits, &t.task, err);
    json_decref(parsed);
    buf_free(&members);
    buf_free(&reason);
    return s;
}

status audit_latest_checkpoint(audit_writer *w, buf *note, diag *err)
{
    pthread_mutex_lock(&w->reading);
    status s = store_checkpoint(w->reader, NULL, note, err);
    pthread_mutex_unlock(&w->reading);
    return s;
}

static status read_caller(span bytes, char **caller, diag *err)
{
    span text;
    json_t *context;
    if (!opening_content(bytes, "context", &text) ||
        json_parse(text, JSON_AS_SENT, &context, err) != OK)
        return diag_set(err, ERR_CHECK_FAILED, "the receipt's context is damaged");
    *caller = str_copy(json_member_text(context, "caller"));
    json_decref(context);
    return OK;
}

status audit_find_receipt(audit_writer *w, const char *id, buf *envelope, char **caller, diag *err)
{
    record_place place;
    buf context = {0};
    *caller = NULL;
    pthread_mutex_lock(&w->reading);
    bool found =
        store_find_receipt(w->reader, id, &place) &&
        store_opening(w->reader, store_admission_of(w->reader, place), "context", &context) &&
        store_envelope(w->reader, place, envelope);
    status s = found ? OK : diag_set(err, ERR_BAD_INPUT, "there is no receipt %s", id);
    s = sql_finish(w->reader, s, err);
    pthread_mutex_unlock(&w->reading);
    if (s == OK)
        s = read_caller(buf_span(&context), caller, err);
    buf_free(&context);
    return s;
}
