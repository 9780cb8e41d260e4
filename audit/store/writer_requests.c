/* The writer's busy path: queuing a request's two records, and reporting on them. */
#include <assert.h>
#include <inttypes.h>

#include "audit/store/file_system.h"
#include "audit/store/writer_state.h"

enum { RESERVE_BYTES_PER_OPEN_REQUEST = 256 << 10 };

struct audit_request {
    admission admission;
    admission guess;    /* the signing thread's copy, which borrows the provenance */
    json_t *provenance; /* for the callers' threads */
    char *policy, *policy_digest;
    salt request_salt;
    diag failure; /* of the admission */
};

typedef struct {
    commit_task task;
    audit_writer *writer;
    audit_request *request;
    diag refusal; /* what was wrong with the arguments */
    buf fields;
    salted_opening openings[RECORD_MAX_SUBJECTS / 2];
    size_t n_openings;
    char *ending;
    size_t bytes;  /* past AUDIT_LARGE_BYTES, it holds the writer's `large_turn` */
    bool thorough; /* of a probe */
    signed_record written;
    audit_done *done;
    void *context;
} request_task;

static request_part part_of(const request_task *t)
{
    return (request_part){t->ending, buf_span(&t->fields), t->openings, t->n_openings};
}

static void sign_admitted(commit_task *task, const forecast *guess)
{
    request_task *t = (request_task *)task;
    request_sign_admitted(guess->slot, &t->request->guess, guess->policy_file, part_of(t),
                          &t->written);
}

static void sign_result(commit_task *task, const forecast *guess)
{
    request_task *t = (request_task *)task;
    request_sign_result(guess->slot, &t->request->guess, part_of(t), &t->written);
}

static status take_room(audit_writer *w, const request_task *t, diag *err)
{
    const store_folder *folder = &w->appender->folder;
    if (!w->knows_room) {
        int64_t open = sql_int(w->appender->db, "SELECT count(*) FROM open_requests", "");
        w->room = (int64_t)MIN(file_system_of(folder->path).free_bytes, INT64_MAX) -
                  (int64_t)w->reserve_bytes - open * RESERVE_BYTES_PER_OPEN_REQUEST;
        w->knows_room = true;
    }
    int64_t needed = RESERVE_BYTES_PER_OPEN_REQUEST;
    for (size_t i = 0; i < t->n_openings; i++)
        needed += 2 * (int64_t)t->openings[i].bytes.n; /* it passes through the write-ahead log */
    if (needed > w->room)
        return diag_set(err, ERR_UNAVAILABLE,
                        "the disk of the store %s is full, down to its reserve; free some space, "
                        "or run `verbatim log expire`",
                        folder->path);
    w->room -= needed;
    return OK;
}

static status admit(audit_writer *w, request_task *t, diag *err)
{
    appender *a = w->appender;
    const char *policy = t->request->policy, *content = t->request->policy_digest;
    if (t->refusal.code != OK)
        return (*err = t->refusal).code;
    TRY(policy_check_known(a, policy, content, err));
    TRY(take_room(w, t, err));
    /* Each log holds the policy file of its own receipts. */
    if (writer_policy_file(w) && w->policy.place.log != append_active_log(a))
        TRY(policy_record_write(a, &w->policy, err));
    TRY(request_admit(a, &t->request->admission, writer_policy_file(w), part_of(t), &t->written,
                      err));
    policy_remember(a, policy, content);
    return OK;
}

static status write_admitted(commit_task *task, diag *err)
{
    request_task *t = (request_task *)task;
    status s = admit(t->writer, t, err);
    if (s != OK) /* its result may be in this very group */
        t->request->failure = *err;
    return s;
}

static status write_result(commit_task *task, diag *err)
{
    request_task *t = (request_task *)task;
    const diag *earlier = t->request->failure.code != OK ? &t->request->failure : &t->refusal;
    if (earlier->code != OK)
        return (*err = *earlier).code;
    return request_finish(t->writer->appender, &t->request->admission, part_of(t), &t->written,
                          err);
}

static salt find_salt(const request_task *t, const char *name)
{
    for (size_t i = 0; i < t->n_openings; i++)
        if (strcmp(t->openings[i].subject.name, name) == 0)
            return t->openings[i].salt;
    return (salt){""};
}

static void report(const request_task *t, const diag *failure)
{
    audit_written written = {.failure = failure, .envelope = span_of("")};
    if (!failure)
        written = (audit_written){NULL, buf_span(&t->written.envelope), t->request->request_salt,
                                  find_salt(t, "output")};
    if (t->done)
        t->done(t->context, &written);
}

static void release_task(commit_task *task)
{
    request_task *t = (request_task *)task;
    for (size_t i = 0; i < t->n_openings; i++)
        buf_free(&t->openings[i].bytes);
    if (t->bytes > AUDIT_LARGE_BYTES)
        sem_post(&t->writer->large_turn);
    buf_free(&t->fields);
    buf_free(&t->written.envelope);
    free(t->ending);
    free(t);
}

static void settle_admitted(commit_task *task, const diag *failure)
{
    request_task *t = (request_task *)task;
    writer_settle(t->writer, failure);
    /* If the store is put back, it has the request open, and no result will come. */
    if (failure && t->request->failure.code == OK && t->writer->appender->committed)
        vec_push(&t->writer->abandoned, str_copy(t->request->admission.id));
    if (failure)
        t->request->failure = *failure;
    report(t, failure);
}

static void settle_result(commit_task *task, const diag *failure)
{
    request_task *t = (request_task *)task;
    audit_request *request = t->request;
    writer_settle(t->writer, failure);
    if (failure && request->failure.code == OK)
        vec_push(&t->writer->abandoned, str_copy(request->admission.id));
    report(t, failure);
}

static void release_result(commit_task *task)
{
    audit_request *request = ((request_task *)task)->request;
    release_task(task);
    buf_free(&request->admission.provenance);
    free(request->policy);
    free(request->policy_digest);
    free(request);
}

/* All that needs no place in the log is done here, on the caller's thread. */
static request_task *new_request_task(audit_writer *w, audit_request *request,
                                      const opening *openings, size_t n_openings)
{
    request_task *t = mem_new(1, sizeof *t);
    assert(n_openings <= COUNT_OF(t->openings));
    t->writer = w;
    t->request = request;
    for (size_t i = 0; i < n_openings; i++)
        t->bytes += openings[i].content.n;
    while (t->bytes > AUDIT_LARGE_BYTES && sem_wait(&w->large_turn) != 0)
        ; /* a signal interrupted it */
    for (; t->n_openings < n_openings; t->n_openings++)
        t->openings[t->n_openings] = opening_salt(openings[t->n_openings], salt_new());
    return t;
}

audit_request *audit_admit(audit_writer *w, span fields, const opening *openings, size_t n_openings,
                           audit_done *done, void *context)
{
    audit_request *request = mem_new(1, sizeof *request);
    /* The time comes first so that new ids are neighbours in the store's index. */
    snprintf(request->admission.id, sizeof request->admission.id, "rcpt-%012" PRIx64 "%s",
             (uint64_t)clock_unix_ms(), random_name_new().text);
    request_task *t = new_request_task(w, request, openings, n_openings);
    t->refusal.code = writer_parse_fields(fields, &request->provenance, &t->refusal);
    members_add_provenance(&request->admission.provenance, request->provenance, NULL);
    request->policy = str_copy(predicate_text(request->provenance, "policy", "id"));
    request->policy_digest = str_copy(predicate_text(request->provenance, "policy", "digest"));
    request->request_salt = find_salt(t, "request");
    for (size_t i = 0; i < n_openings; i++)
        request->admission.subjects[request->admission.n_subjects++] = t->openings[i].subject;
    request->guess = request->admission;
    t->task = (commit_task){sign_admitted, write_admitted, settle_admitted, release_task,
                            .bytes = t->bytes};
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
    request_task *t = new_request_task(w, request, openings, n_openings);
    json_t *parsed = NULL;
    t->refusal.code = writer_parse_fields(fields, &parsed, &t->refusal);
    members_add_provenance(&t->fields, parsed, request->provenance);
    json_decref(parsed);
    json_decref(request->provenance);
    t->task =
        (commit_task){sign_result, write_result, settle_result, release_result, .bytes = t->bytes};
    t->ending = str_copy(ending);
    t->done = done;
    t->context = context;
    group_commit_submit(w->commits, &t->task);
}

/* A quota or a failing disk shows only in a write, so this rewrites the database's header. */
static status write_probe(commit_task *task, diag *err)
{
    enum { SECONDS_BETWEEN_WRITES = 1 };
    const request_task *t = (request_task *)task;
    audit_writer *w = t->writer;
    TRY(append_check_ready(w->appender, err));
    TRY(take_room(w, t, err));
    if (w->trusted_until > (t->thorough ? clock_seconds() : 0))
        return OK;
    w->trusted_until = clock_seconds() + SECONDS_BETWEEN_WRITES;
    sql *db = w->appender->db;
    char *same =
        str_format("PRAGMA user_version = %" PRId64, sql_int(db, "PRAGMA user_version", ""));
    sql_script(db, same);
    free(same);
    return OK;
}

static void settle_probe(commit_task *task, const diag *failure)
{
    request_task *t = (request_task *)task;
    writer_settle(t->writer, failure);
    t->done(t->context, &(audit_written){.failure = failure, .envelope = span_of("")});
}

void audit_probe(audit_writer *w, bool thorough, audit_done *done, void *context)
{
    request_task *t = new_request_task(w, NULL, NULL, 0);
    t->thorough = thorough;
    t->task = (commit_task){NULL, write_probe, settle_probe, .release = release_task};
    t->done = done;
    t->context = context;
    group_commit_submit(w->commits, &t->task);
}
