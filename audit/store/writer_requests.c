/* The writer's busy path: queuing a request's two records, and reporting on them. */
#include <assert.h>
#include <inttypes.h>

#include "audit/store/writer_state.h"

enum { RESERVE_BYTES_PER_OPEN_REQUEST = 256 << 10 };

struct audit_request {
    admission admission;
    diag failure; /* of the admission */
};

typedef struct {
    commit_task task;
    audit_writer *writer;
    audit_request *request;
    diag refusal; /* what was wrong with the arguments */
    json_t *fields;
    opening openings[RECORD_MAX_SUBJECTS]; /* names and contents are owned */
    size_t n_openings;
    char *ending;
    appended written;
    audit_done *done;
    void *context;
} request_task;

static status take_room(audit_writer *w, const request_task *t, diag *err)
{
    const store_folder *folder = &w->appender->folder;
    if (!w->knows_room) {
        int64_t open = sql_int(w->appender->db, "SELECT count(*) FROM open_requests", "");
        w->room = (int64_t)MIN(store_folder_free_bytes(folder), INT64_MAX) -
                  (int64_t)w->reserve_bytes - open * RESERVE_BYTES_PER_OPEN_REQUEST;
        w->knows_room = true;
    }
    int64_t needed = RESERVE_BYTES_PER_OPEN_REQUEST;
    for (size_t i = 0; i < t->n_openings; i++)
        needed += 2 * (int64_t)t->openings[i].content.n; /* it passes through the write-ahead log */
    if (needed > w->room)
        return diag_set(err, ERR_UNAVAILABLE,
                        "the disk of the store %s is full, down to its reserve; free some space, "
                        "or run `verbatim log expire`",
                        folder->path);
    w->room -= needed;
    return OK;
}

static status write_admitted(commit_task *task, diag *err)
{
    request_task *t = (request_task *)task;
    audit_writer *w = t->writer;
    diag *failure = &t->request->failure;
    bool has_policy = w->policy.file.at != NULL;
    status s = (*failure = t->refusal).code;
    if (s == OK)
        s = take_room(w, t, failure);
    /* Each log holds the policy file of its own receipts. */
    if (s == OK && has_policy && w->policy.place.log != append_active_log(w->appender))
        s = policy_record_write(w->appender, &w->policy, failure);
    if (s == OK)
        s = request_admit(w->appender, &t->request->admission,
                          has_policy ? &w->policy.place.index : NULL, t->openings, t->n_openings,
                          &t->written, failure);
    if (s != OK)
        *err = *failure;
    return s;
}

static status write_result(commit_task *task, diag *err)
{
    request_task *t = (request_task *)task;
    const diag *earlier = t->request->failure.code != OK ? &t->request->failure : &t->refusal;
    if (earlier->code != OK)
        return (*err = *earlier).code;
    return request_finish(t->writer->appender, &t->request->admission, t->ending, t->fields,
                          t->openings, t->n_openings, &t->written, err);
}

static salt find_salt(const subject *subjects, const salt *salts, size_t n, const char *name)
{
    for (size_t i = 0; i < n; i++)
        if (strcmp(subjects[i].name, name) == 0)
            return salts[i];
    return (salt){""};
}

static void report_and_free(request_task *t, const diag *failure)
{
    audit_written written = {.failure = failure, .envelope = span_of("")};
    if (!failure) {
        const admission *a = &t->request->admission;
        const appended *r = &t->written;
        written.envelope = buf_span(&r->envelope);
        written.request_salt = find_salt(a->subjects, a->salts, a->n_subjects, "request");
        written.output_salt = find_salt(r->subjects, r->salts, r->n_subjects, "output");
    }
    if (t->done)
        t->done(t->context, &written);
    for (size_t i = 0; i < t->n_openings; i++) {
        free((char *)t->openings[i].name);
        free((char *)t->openings[i].content.at);
    }
    json_decref(t->fields);
    buf_free(&t->written.envelope);
    free(t->ending);
    free(t);
}

static void settle_admitted(commit_task *task, const diag *failure)
{
    request_task *t = (request_task *)task;
    writer_settle(t->writer, failure);
    if (failure)
        t->request->failure = *failure;
    report_and_free(t, failure);
}

static void settle_result(commit_task *task, const diag *failure)
{
    request_task *t = (request_task *)task;
    audit_request *request = t->request;
    writer_settle(t->writer, failure);
    if (failure && request->failure.code == OK)
        vec_push(&t->writer->abandoned, str_copy(request->admission.id));
    report_and_free(t, failure);
    json_decref(request->admission.provenance);
    free(request);
}

static request_task *new_request_task(audit_writer *w, audit_request *request, span fields,
                                      const opening *openings, size_t n_openings)
{
    assert(n_openings <= RECORD_MAX_SUBJECTS / 2);
    request_task *t = mem_new(1, sizeof *t);
    t->writer = w;
    t->request = request;
    t->refusal.code = writer_parse_fields(fields, &t->fields, &t->refusal);
    t->n_openings = n_openings;
    for (size_t i = 0; i < n_openings; i++) {
        span content = openings[i].content.n ? openings[i].content : span_of("");
        t->openings[i] =
            (opening){str_copy(openings[i].name), {mem_copy(content.at, content.n), content.n}};
    }
    return t;
}

audit_request *audit_admit(audit_writer *w, span fields, const opening *openings, size_t n_openings,
                           audit_done *done, void *context)
{
    audit_request *request = mem_new(1, sizeof *request);
    /* The time comes first so that new ids are neighbours in the store's index. */
    snprintf(request->admission.id, sizeof request->admission.id, "rcpt-%012" PRIx64 "%s",
             (uint64_t)clock_unix_ms(), random_name_new().text);
    request_task *t = new_request_task(w, request, fields, openings, n_openings);
    request->admission.provenance = json_incref(t->fields);
    t->task = (commit_task){.write = write_admitted, .settle = settle_admitted};
    t->done = done;
    t->context = context;
    group_commit_submit(w->commits, &t->task);
    return request;
}

const char *audit_request_id(const audit_request *request)
{
    return request->admission.id;
}

void audit_finish(audit_writer *w, audit_request *request, const char *ending, span fields,
                  const opening *openings, size_t n_openings, audit_done *done, void *context)
{
    request_task *t = new_request_task(w, request, fields, openings, n_openings);
    t->task = (commit_task){.write = write_result, .settle = settle_result};
    t->ending = str_copy(ending);
    t->done = done;
    t->context = context;
    group_commit_submit(w->commits, &t->task);
}
