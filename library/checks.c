/* Verifying and replaying, which need no open model. */
#include "base/file.h"
#include "library/call.h"
#include "library/flags/check_flags.h"
#include "library/flags/engine_flags.h"

/* What the commands take as operands. */
static const flag bundle_flags[] = {{"bundle", "DIR", .repeats = true}, {0}};
static const flag id_flags[] = {{"id", "ID", .repeats = true}, {0}};

/* An id may come from the host's own users, so it must not pass for a folder. */
static status add_operands(args *a, diag *err)
{
    for (size_t i = 0; i < a->given.n; i++) {
        const given_flag *given = &a->given.at[i];
        if (given->flag == bundle_flags && !is_folder(given->value))
            return diag_field(err, "bundle", "the bundle %s is not a folder", given->value);
        if (given->flag == id_flags && (strchr(given->value, '/') || is_folder(given->value)))
            return diag_field(err, "id", "\"%.200s\" is not a receipt's id", given->value);
        if (given->flag == bundle_flags || given->flag == id_flags)
            vec_push(&a->operands, given->value);
    }
    return OK;
}

typedef struct {
    bool of_response; /* for verbatim_verify_response, with the next two */
    const char *response, *body;
    buf report;
} check_call;

static int run_check(const flag *const *lists, const char *options, call_task *task, check_call c,
                     char **report, char **error)
{
    int result = call_run(lists, options, task, &c, error);
    call_give(report, c.report.at);
    return result;
}

/* ---- Verifying ---- */

static status report_findings(const audit_report *v, buf *report, diag *err)
{
    audit_report_write_json(v, report);
    status s = audit_report_status(v);
    for (size_t i = 0; s != OK && i < v->findings.n; i++) {
        const finding *f = &v->findings.at[i];
        if (f->failed == (s == ERR_CHECK_FAILED))
            return diag_set(err, s, "%s: %s", check_names[f->check], f->message);
    }
    return s == OK ? OK : diag_set(err, s, "it did not verify; the report says why");
}

static status verify(args *a, void *context, diag *err)
{
    check_call *c = context;
    if (c->of_response && !c->response)
        return diag_set(err, ERR_BAD_INPUT, "verbatim_verify_response needs a response");
    TRY(add_operands(a, err));
    span body = span_of(c->body ? c->body : "");
    verification v;
    status s = verification_open(a, &v, err);
    if (s == OK)
        s = c->of_response ? verification_check_response(&v, "the response", span_of(c->response),
                                                         c->body ? &body : NULL, err)
                           : verification_check_logs(&v, a, err);
    if (s == OK)
        s = report_findings(v.report, &c->report, err);
    verification_close(&v);
    return s;
}

int verbatim_verify(const char *options, char **report, char **error)
{
    static const flag *const lists[MAX_FLAG_LISTS] = {bundle_flags, stores_flags, trust_flags,
                                                      verification_flags, outsider_flags};
    return run_check(lists, options, verify, (check_call){0}, report, error);
}

int verbatim_verify_response(const char *response, const char *body, const char *options,
                             char **report, char **error)
{
    static const flag *const lists[MAX_FLAG_LISTS] = {trust_flags, verification_flags};
    check_call c = {.of_response = true, .response = response, .body = body};
    return run_check(lists, options, verify, c, report, error);
}

/* ---- Replaying ---- */

enum { REPORTED_BYTES = 2048 }; /* of one result, in a buffer that grows */

static void add_result(void *report, const replay_summary *so_far, const replay_result *r)
{
    replay_report_add(report, so_far, r);
}

static status replay(args *a, void *context, diag *err)
{
    check_call *c = context;
    replay_session session = {.host = {.on_result = add_result, .user = &c->report}};
    TRY(add_operands(a, err));
    status s = replay_session_from_args(a, NULL, &session, err);
    session.host.memory = session.summary.expected * REPORTED_BYTES;
    if (s == OK)
        s = replay_session_run(&session, err);
    if (s == OK) {
        replay_report_end(&c->report, &session.summary);
        s = replay_session_conclude(&session, err);
    }
    replay_session_close(&session);
    return s;
}

int verbatim_replay(const char *options, char **report, char **error)
{
    static const flag *const lists[MAX_FLAG_LISTS] = {
        id_flags,     bundle_flags, replay_session_flags, model_place_flags, selection_flags,
        stores_flags, trust_flags,  shard_flags,          sweep_flags,       engine_flags};
    return run_check(lists, options, replay, (check_call){0}, report, error);
}
