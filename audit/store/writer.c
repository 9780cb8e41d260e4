#include "audit/store/writer.h"

#include <assert.h>
#include <inttypes.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/queue.h>

#include "audit/store/file_system.h"
#include "audit/store/policy_record.h"
#include "audit/store/requests.h"
#include "audit/store/rotate.h"
#include "base/json_read.h"
#include "base/json_write.h"
#include "base/workers.h"

enum {
    /* Covers the write-ahead log and one batch of erasures. */
    DEFAULT_RESERVE_BYTES = 48 << 20,
    RESERVE_BYTES_PER_OPEN_REQUEST = 256 << 10,
    /* Leaves room in an envelope for what an `interrupted` result adds. */
    FIELDS_MAX_BYTES = 40000,
    RECOVERY_PERIOD_SECONDS = 5,
    GROUP_MAX_TASKS = 1024, /* bounds how long other processes wait for their turn */
    SLOW_DISK_BYTES_PER_SECOND = 10 << 20,
};

/* Embed it as the first member of a task's own data. */
typedef struct commit_task commit_task;
struct commit_task {
    /* Inside the transaction. A failure that is not the database's fails this task alone. */
    status (*write)(audit_writer *w, commit_task *task, diag *err);
    /* After it, if it is set. `failure` is NULL if what was written is durable. It may submit other
     * tasks, and free this one unless someone waits for it. */
    void (*settle)(audit_writer *w, commit_task *task, const diag *failure);
    size_t bytes; /* that it writes; past AUDIT_LARGE_BYTES, it holds the writer's `large_turn` */
    sem_t *waiter;
    diag failure;
    STAILQ_ENTRY(commit_task) link;
};

struct audit_writer {
    appender *appender;
    workers *thread; /* the committing one, which has the only use of the appender */
    uint64_t reserve_bytes;
    sem_t large_turn;
    _Atomic double busy_since; /* 0 between transactions */

    pthread_mutex_t lock; /* guards the queue */
    STAILQ_HEAD(, commit_task) queue;

    /* For the committing thread alone. */
    policy_record policy;
    str_list abandoned; /* requests whose result could not be written */
    double last_recovery;
    double trusted_until; /* when a probe must next write; 0 after any failure */
    bool knows_room;      /* in this transaction */
    int64_t room;         /* free bytes above the reserve */

    pthread_mutex_t reading;
    sql *reader;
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

static status upkeep(audit_writer *w, diag *err)
{
    TRY(interrupt_abandoned(w, err));
    if (clock_seconds() - w->last_recovery > RECOVERY_PERIOD_SECONDS) {
        w->last_recovery = clock_seconds();
        TRY(requests_recover(w->appender, err));
    }
    return close_drained_logs(w->appender, err);
}

/* Tasks are written in order, as many to a transaction as are waiting, so that one flush of the
 * disk serves them all. */
static status write_group(audit_writer *w, commit_task **group, size_t n, diag *err)
{
    w->knows_room = false;
    TRY(append_begin(w->appender, err));
    for (size_t i = 0; i < n; i++) {
        group[i]->failure.code = group[i]->write(w, group[i], &group[i]->failure);
        TRY(sql_check(w->appender->db, OK, err));
    }
    return upkeep(w, err);
}

static void settle(audit_writer *w, commit_task *task)
{
    sem_t *waiter = task->waiter;
    const diag *failure = task->failure.code == OK ? NULL : &task->failure;
    if (failure) { /* forget what was true only inside the transaction */
        w->policy.place.log = -1;
        w->trusted_until = 0;
    }
    if (task->settle)
        task->settle(w, task, failure);
    if (waiter)
        sem_post(waiter);
}

static void commit_group(void *self)
{
    audit_writer *w = self;
    commit_task *group[GROUP_MAX_TASKS];
    size_t n = 0, bytes = 0;
    pthread_mutex_lock(&w->lock);
    while (n < GROUP_MAX_TASKS && (group[n] = STAILQ_FIRST(&w->queue))) {
        STAILQ_REMOVE_HEAD(&w->queue, link);
        bytes += group[n++]->bytes;
    }
    if (!STAILQ_EMPTY(&w->queue))
        workers_run(w->thread, 0, commit_group, w);
    pthread_mutex_unlock(&w->lock);

    diag err = {0};
    w->busy_since = clock_seconds() + (double)bytes / SLOW_DISK_BYTES_PER_SECOND;
    status s = append_end(w->appender, write_group(w, group, n, &err), &err);
    w->busy_since = 0;
    for (size_t i = 0; i < n; i++) {
        if (s != OK)
            group[i]->failure = err;
        settle(w, group[i]);
    }
}

/* One commit_group is due exactly while the queue has a task. */
static void submit(audit_writer *w, commit_task *task)
{
    pthread_mutex_lock(&w->lock);
    if (STAILQ_EMPTY(&w->queue))
        workers_run(w->thread, 0, commit_group, w);
    STAILQ_INSERT_TAIL(&w->queue, task, link);
    pthread_mutex_unlock(&w->lock);
}

static status submit_and_wait(audit_writer *w, commit_task *task, diag *err)
{
    sem_t settled;
    sem_init(&settled, 0, 0);
    task->waiter = &settled;
    submit(w, task);
    while (sem_wait(&settled) != 0)
        ; /* a signal interrupted it */
    task->waiter = NULL;
    sem_destroy(&settled);
    if (task->failure.code != OK)
        *err = task->failure;
    return task->failure.code;
}

/* `text` may be empty. The caller owns *out, even on failure. */
static status parse_fields(span text, json_t **out, diag *err)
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
    if (workers_start("store-writer", 1, 1, &w->thread, err) != OK)
        return diag_errno(err, ERR_UNAVAILABLE, "cannot start the store's thread");
    return OK;
}

status audit_writer_open(const audit_options *options, audit_writer **out, diag *err)
{
    audit_writer *w = mem_new(1, sizeof *w);
    w->reserve_bytes = options->reserve_bytes ? options->reserve_bytes : DEFAULT_RESERVE_BYTES;
    w->last_recovery = clock_seconds();
    w->trusted_until = clock_seconds();
    sem_init(&w->large_turn, 0, 1);
    pthread_mutex_init(&w->lock, NULL);
    pthread_mutex_init(&w->reading, NULL);
    STAILQ_INIT(&w->queue);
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
    workers_stop(w->thread);
    if (w->abandoned.n) {
        diag ignored; /* the next process to open the store will find them */
        append_end(w->appender, write_group(w, NULL, 0, &ignored), &ignored);
    }
    sql_close(w->reader);
    appender_close(w->appender);
    str_list_free(&w->abandoned);
    policy_record_free(&w->policy);
    sem_destroy(&w->large_turn);
    pthread_mutex_destroy(&w->lock);
    pthread_mutex_destroy(&w->reading);
    free(w);
}

double audit_busy_seconds(const audit_writer *w)
{
    double since = w->busy_since;
    return since > 0 ? MAX(clock_seconds() - since, 0) : 0;
}

/* The busy path: queuing a request's two records, and reporting on them. */

struct audit_request {
    admission admission;
    json_t *provenance; /* for the callers' threads */
    char *policy, *policy_digest;
    salt request_salt;
    diag failure; /* of the admission */
};

typedef struct {
    commit_task task;
    audit_done *done;
    void *context;
    audit_request *request; /* NULL for a probe */
    diag refusal;           /* what was wrong with the arguments */
    buf fields;
    salted_opening openings[RECORD_MAX_SUBJECTS / 2];
    size_t n_openings;
    char *ending;
    bool thorough; /* of a probe */
    signed_record written;
} request_task;

static request_part part_of(const request_task *t)
{
    return (request_part){t->ending, buf_span(&t->fields), t->openings, t->n_openings};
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
    const uint64_t *policy_file = w->policy.file.at ? &w->policy.place.index : NULL;
    /* Each log holds the policy file of its own receipts. */
    if (policy_file && w->policy.place.log != append_active_log(a))
        TRY(policy_record_write(a, &w->policy, err));
    TRY(request_admit(a, &t->request->admission, policy_file, part_of(t), &t->written, err));
    policy_remember(a, policy, content);
    return OK;
}

static status write_admitted(audit_writer *w, commit_task *task, diag *err)
{
    request_task *t = (request_task *)task;
    status s = admit(w, t, err);
    if (s != OK) /* its result may be in this very group */
        t->request->failure = *err;
    return s;
}

static status write_result(audit_writer *w, commit_task *task, diag *err)
{
    request_task *t = (request_task *)task;
    const diag *earlier = t->request->failure.code != OK ? &t->request->failure : &t->refusal;
    if (earlier->code != OK)
        return (*err = *earlier).code;
    return request_finish(w->appender, &t->request->admission, part_of(t), &t->written, err);
}

static salt find_salt(const request_task *t, const char *name)
{
    for (size_t i = 0; i < t->n_openings; i++)
        if (strcmp(t->openings[i].subject.name, name) == 0)
            return t->openings[i].salt;
    return (salt){""};
}

/* Tells the caller, and frees the task. */
static void report(audit_writer *w, commit_task *task, const diag *failure)
{
    request_task *t = (request_task *)task;
    audit_written written = {.failure = failure, .envelope = span_of("")};
    if (!failure && t->request)
        written = (audit_written){NULL, buf_span(&t->written.envelope), t->request->request_salt,
                                  find_salt(t, "output")};
    if (t->done)
        t->done(t->context, &written);
    for (size_t i = 0; i < t->n_openings; i++)
        buf_free(&t->openings[i].bytes);
    if (task->bytes > AUDIT_LARGE_BYTES)
        sem_post(&w->large_turn);
    buf_free(&t->fields);
    buf_free(&t->written.envelope);
    free(t->ending);
    free(t);
}

static void settle_admitted(audit_writer *w, commit_task *task, const diag *failure)
{
    request_task *t = (request_task *)task;
    /* If the store is put back, it has the request open, and no result will come. */
    if (failure && t->request->failure.code == OK && w->appender->committed)
        vec_push(&w->abandoned, str_copy(t->request->admission.id));
    if (failure)
        t->request->failure = *failure;
    report(w, task, failure);
}

static void settle_result(audit_writer *w, commit_task *task, const diag *failure)
{
    audit_request *request = ((request_task *)task)->request;
    if (failure && request->failure.code == OK)
        vec_push(&w->abandoned, str_copy(request->admission.id));
    report(w, task, failure);
    buf_free(&request->admission.provenance);
    free(request->policy);
    free(request->policy_digest);
    free(request);
}

/* All that needs no place in the log is done here, on the caller's thread. */
static request_task *new_request_task(audit_writer *w, request_task head, const opening *openings,
                                      size_t n_openings)
{
    request_task *t = mem_copy(&head, sizeof head);
    assert(n_openings <= COUNT_OF(t->openings));
    for (size_t i = 0; i < n_openings; i++)
        t->task.bytes += openings[i].content.n;
    while (t->task.bytes > AUDIT_LARGE_BYTES && sem_wait(&w->large_turn) != 0)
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
    request_task head = {
        {write_admitted, .settle = settle_admitted}, done, context, .request = request};
    request_task *t = new_request_task(w, head, openings, n_openings);
    t->refusal.code = parse_fields(fields, &request->provenance, &t->refusal);
    members_add_provenance(&request->admission.provenance, request->provenance, NULL);
    request->policy = str_copy(predicate_text(request->provenance, "policy", "id"));
    request->policy_digest = str_copy(predicate_text(request->provenance, "policy", "digest"));
    request->request_salt = find_salt(t, "request");
    for (size_t i = 0; i < n_openings; i++)
        request->admission.subjects[request->admission.n_subjects++] = t->openings[i].subject;
    submit(w, &t->task);
    return request;
}

const char *audit_request_id(const audit_request *request)
{
    return request->admission.id;
}

void audit_finish(audit_writer *w, audit_request *request, const char *ending, span fields,
                  const opening *openings, size_t n_openings, audit_done *done, void *context)
{
    request_task head = {
        {write_result, .settle = settle_result}, done, context, .request = request};
    request_task *t = new_request_task(w, head, openings, n_openings);
    json_t *parsed = NULL;
    t->refusal.code = parse_fields(fields, &parsed, &t->refusal);
    members_add_provenance(&t->fields, parsed, request->provenance);
    json_decref(parsed);
    json_decref(request->provenance);
    t->ending = str_copy(ending);
    submit(w, &t->task);
}

/* A quota or a failing disk shows only in a write, so this rewrites the database's header. */
static status write_probe(audit_writer *w, commit_task *task, diag *err)
{
    enum { SECONDS_BETWEEN_WRITES = 1 };
    const request_task *t = (request_task *)task;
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

void audit_probe(audit_writer *w, bool thorough, audit_done *done, void *context)
{
    request_task head = {{write_probe, .settle = report}, done, context, .thorough = thorough};
    submit(w, &new_request_task(w, head, NULL, 0)->task);
}

/* The calls that wait. */

typedef struct {
    commit_task task;
    policy_record record;
    const audit_policy *policies;
    size_t n;
} policy_task;

static status write_policies(audit_writer *w, commit_task *task, diag *err)
{
    policy_task *t = (policy_task *)task;
    appender *a = w->appender;
    for (size_t i = 0; i < t->n; i++)
        TRY(policy_check_known(a, t->policies[i].id, digest_label(t->policies[i].content).text,
                               err));
    TRY(policy_record_write(a, &t->record, err));
    for (size_t i = 0; i < t->n; i++)
        policy_remember(a, t->policies[i].id, digest_label(t->policies[i].content).text);
    return OK;
}

static void settle_policies(audit_writer *w, commit_task *task, const diag *failure)
{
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
    return submit_and_wait(w, &t.task, err);
}

typedef struct {
    commit_task task;
    unsigned_record entry;
} replay_task;

static status write_replay(audit_writer *w, commit_task *task, diag *err)
{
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
    status s = parse_fields(fields, &parsed, err);
    members_add_provenance(&members, parsed, NULL);
    t.entry.fields = buf_span(&members);
    if (s == OK)
        s = submit_and_wait(w, &t.task, err);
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
