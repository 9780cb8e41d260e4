/* What an operator has a writer record, with who and why: a policy file, or a replay. Both wait. */
#include "audit/store/requests.h"
#include "audit/store/writer_state.h"
#include "base/json_write.h"

typedef struct {
    commit_task task;
    policy_record record;
    const audit_policy *policies;
    size_t n;
} policy_task;

static status write_policies(void *self, commit_task *task, diag *err)
{
    audit_writer *w = self;
    policy_task *t = (policy_task *)task;
    appender *a = w->appender;
    for (size_t i = 0; i < t->n; i++)
        TRY(policy_check_known(a, t->policies[i].id, digest_label(t->policies[i].content).text,
                               err));
    TRY(policy_record_write(a, &t->record, err));
    for (size_t i = 0; i < t->n; i++)
        store_remember_policy(a->db, t->policies[i].id, digest_label(t->policies[i].content).text);
    return OK;
}

static void settle_policies(void *self, commit_task *task, const diag *failure)
{
    audit_writer *w = self;
    policy_task *t = (policy_task *)task;
    policy_record_free(failure ? &t->record : &w->policy);
    if (!failure)
        w->policy = t->record;
}

status audit_record_policies(audit_writer *w, span file, const audit_policy *policies, size_t n,
                             const char *why, diag *err)
{
    policy_task t = {
        .task = {.write = write_policies, .settle = settle_policies}, .policies = policies, .n = n};
    buf_add_span(&t.record.file, file);
    jw_object(&t.record.listing, NULL);
    for (size_t i = 0; i < n; i++)
        jw_text(&t.record.listing, policies[i].id, digest_label(policies[i].content).text);
    jw_object_end(&t.record.listing);
    reason_write(&t.record.reason, why);
    return commit_and_wait(w->queue, &t.task, err);
}

typedef struct {
    commit_task task;
    unsigned_record entry;
} replay_task;

static status write_replay(void *self, commit_task *task, diag *err)
{
    audit_writer *w = self;
    return append_record(w->appender, &((replay_task *)task)->entry, NULL, err);
}

status audit_record_replay(audit_writer *w, span fields, span report, const char *why, diag *err)
{
    buf reason = {0};
    reason_write(&reason, why);
    opening openings[] = {{"report", report}, {"reason", buf_span(&reason)}};
    replay_task t = {
        .task = {.write = write_replay},
        .entry = {.kind = RECORD_REPLAY, .openings = openings, .n_openings = COUNT_OF(openings)}};
    json_t *parsed = NULL;
    buf members = {0};
    status s = fields_parse(fields, &parsed, err);
    members_add_provenance(&members, parsed, NULL);
    t.entry.fields = buf_span(&members);
    if (s == OK)
        s = commit_and_wait(w->queue, &t.task, err);
    json_decref(parsed);
    buf_free(&members);
    buf_free(&reason);
    return s;
}
