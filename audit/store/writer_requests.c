/* A writer's busy path: queuing a request's two records, an event or a probe, and reporting on
 * each. */
#include <assert.h>
#include <inttypes.h>

#include "audit/log/grant.h"
#include "audit/store/file_system.h"
#include "audit/store/requests.h"
#include "audit/store/writer_state.h"
#include "base/json_read.h"
#include "base/json_write.h"

enum { RESERVE_BYTES_PER_OPEN_REQUEST = 256 << 10 };

struct audit_request {
    admission admission;
    json_t *provenance; /* for the callers' threads */
    char *policy, *policy_digest;
    salt request_salt;
    bool has_terms; /* its admission has those of its context */
    diag failure;   /* of the admission */
};

typedef struct {
    commit_task task;
    audit_done *done;
    void *context;
    audit_request *request; /* NULL for a probe or an event */
    char event_id[RECEIPT_ID_MAX_BYTES + 1];
    diag refusal; /* what was wrong with the arguments */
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

/* Erasure writes to the key store too. */
static status check_room_for_keys(const audit_writer *w, diag *err)
{
    const key_writer *keys = &w->appender->keys;
    if (!keys->table || file_system_of(keyring_folder(keys->ring)).free_bytes > w->reserve_bytes)
        return OK;
    return diag_set(err, ERR_UNAVAILABLE,
                    "the disk of the key store %s is full, down to its reserve; free some space",
                    keyring_folder(keys->ring));
}

static status take_room(audit_writer *w, const request_task *t, diag *err)
{
    const store_folder *folder = &w->appender->folder;
    if (!w->knows_room) {
        TRY(check_room_for_keys(w, err));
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
    store_remember_policy(a->db, policy, content);
    return OK;
}

static status write_admitted(void *self, commit_task *task, diag *err)
{
    audit_writer *w = self;
    request_task *t = (request_task *)task;
    status s = admit(w, t, err);
    if (s != OK) /* its result may be in this very group */
        t->request->failure = *err;
    return s;
}

static status write_result(void *self, commit_task *task, diag *err)
{
    audit_writer *w = self;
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

void audit_write_proof(buf *out, const audit_written *written)
{
    jw_text(out, "id", written->id);
    jw_raw(out, "receipt", span_of("\""));
    base64_encode(out, written->envelope);
    buf_add_char(out, '"');
    grants_write_member(out, written->checkpoint);
    jw_object(out, "salts");
    jw_text(out, "request", written->request_salt.hex);
    if (written->output_salt.hex[0])
        jw_text(out, "output", written->output_salt.hex);
    jw_object_end(out);
}

/* Tells the caller, and frees the task. */
static void report(void *self, commit_task *task, const diag *failure)
{
    const appender *a = ((audit_writer *)self)->appender;
    request_task *t = (request_task *)task;
    audit_written written = {.failure = failure, .id = "", .envelope = span_of("")};
    if (!failure)
        written = (audit_written){
            NULL,
            t->request ? t->request->admission.id : t->event_id,
            buf_span(&t->written.envelope),
            t->request ? t->request->request_salt : find_salt(t, "request"),
            find_salt(t, "output"),
            t->written.envelope.n ? buf_span(&a->logs.at[t->written.place.log].note) : span_of("")};
    if (t->done)
        t->done(t->context, &written);
    for (size_t i = 0; i < t->n_openings; i++) {
        buf_free(&t->openings[i].bytes);
        buf_free(&t->openings[i].compressed);
    }
    buf_free(&t->fields);
    buf_free(&t->written.envelope);
    free(t->ending);
    free(t);
}

static void settle_admitted(void *self, commit_task *task, const diag *failure)
{
    audit_writer *w = self;
    request_task *t = (request_task *)task;
    /* If the store is put back, it has the request open, and no result will come. */
    if (failure && t->request->failure.code == OK && w->appender->committed)
        vec_push(&w->abandoned, str_copy(t->request->admission.id));
    if (failure)
        t->request->failure = *failure;
    report(w, task, failure);
}

static void settle_result(void *self, commit_task *task, const diag *failure)
{
    audit_writer *w = self;
    audit_request *request = ((request_task *)task)->request;
    if (failure && request->failure.code == OK)
        vec_push(&w->abandoned, str_copy(request->admission.id));
    report(w, task, failure);
    buf_free(&request->admission.provenance);
    vec_free(&request->admission.terms);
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
    size_t bytes = 0;
    for (size_t i = 0; i < n_openings; i++)
        bytes += openings[i].content.n;
    commit_reserve(w->queue, &t->task, bytes);
    for (; t->n_openings < n_openings; t->n_openings++) {
        salted_opening *o = &t->openings[t->n_openings];
        *o = opening_salt(openings[t->n_openings], salt_new());
        content_compress(o->subject.name, buf_span(&o->bytes), &o->compressed);
    }
    return t;
}

/* The time comes first so that new ids are neighbours in the store's index. */
static void make_id(char id[static RECEIPT_ID_MAX_BYTES + 1], const char *prefix)
{
    snprintf(id, RECEIPT_ID_MAX_BYTES + 1, "%s%012" PRIx64 "%s", prefix, (uint64_t)clock_unix_ms(),
             random_name_new().text);
}

static void note_context_terms(const audit_writer *w, audit_request *request, span text)
{
    json_t *context;
    diag not_json;
    request->has_terms = json_parse(text, JSON_AS_SENT, &context, &not_json) == OK &&
                         !context_needs_lifting(context);
    if (request->has_terms)
        terms_of_context(&w->appender->memo.key, context, &request->admission.terms);
    json_decref(context);
}

/* `fields` are the result's own, and become as much of its predicate as has terms. */
static void note_predicate_terms(audit_request *request, json_t *fields, const char *ending)
{
    if (!request->has_terms)
        return;
    json_object_update(fields, request->provenance);
    json_object_set_new(fields, "status", json_string(ending));
    terms_of_predicate(fields, false, &request->admission.terms);
}

audit_request *audit_admit(audit_writer *w, span fields, const opening *openings, size_t n_openings,
                           audit_done *done, void *context)
{
    audit_request *request = mem_new(1, sizeof *request);
    make_id(request->admission.id, "rcpt-");
    request_task head = {
        {write_admitted, .settle = settle_admitted}, done, context, .request = request};
    request_task *t = new_request_task(w, head, openings, n_openings);
    t->refusal.code = fields_parse(fields, &request->provenance, &t->refusal);
    members_add_provenance(&request->admission.provenance, request->provenance, NULL);
    snprintf(request->admission.model.text, sizeof request->admission.model.text, "%s",
             predicate_text(request->provenance, "model", "digest"));
    request->policy = str_copy(predicate_text(request->provenance, "policy", "id"));
    request->policy_digest = str_copy(predicate_text(request->provenance, "policy", "digest"));
    request->request_salt = find_salt(t, "request");
    for (size_t i = 0; i < n_openings; i++) {
        request->admission.subjects[request->admission.n_subjects++] = t->openings[i].subject;
        if (strcmp(openings[i].name, "context") == 0)
            note_context_terms(w, request, openings[i].content);
    }
    commit_submit(w->queue, &t->task);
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
    t->refusal.code = fields_parse(fields, &parsed, &t->refusal);
    members_add_provenance(&t->fields, parsed, request->provenance);
    note_predicate_terms(request, parsed, ending);
    json_decref(parsed);
    json_decref(request->provenance);
    t->ending = str_copy(ending);
    commit_submit(w->queue, &t->task);
}

static status write_event(void *self, commit_task *task, diag *err)
{
    audit_writer *w = self;
    request_task *t = (request_task *)task;
    TRY(take_room(w, t, err));
    unsigned_record entry = {RECORD_EVENT, buf_span(&t->fields), .salted = t->openings,
                             .n_salted = t->n_openings, .id = t->event_id};
    return append_record(w->appender, &entry, &t->written, err);
}

void audit_record_event(audit_writer *w, span request, span event_context, audit_done *done,
                        void *context)
{
    opening openings[] = {{"request", request}, {"context", event_context}};
    request_task head = {{write_event, .settle = report}, done, context, .request = NULL};
    request_task *t = new_request_task(w, head, openings, COUNT_OF(openings));
    make_id(t->event_id, EVENT_PREFIX);
    jw_text(&t->fields, "id", t->event_id);
    commit_submit(w->queue, &t->task);
}

/* A quota or a failing disk shows only in a write, so this rewrites the database's header. */
static status write_probe(void *self, commit_task *task, diag *err)
{
    audit_writer *w = self;
    enum { SECONDS_BETWEEN_WRITES = 1 };
    const request_task *t = (request_task *)task;
    TRY(append_check_ready(w->appender, err));
    TRY(take_room(w, t, err));
    if (w->trusted_until > (t->thorough ? clock_seconds() : 0))
        return OK;
    w->trusted_until = clock_seconds() + SECONDS_BETWEEN_WRITES;
    sql *db = w->appender->db;
    char *same = str_format("PRAGMA user_version = %zu", store_format(db));
    sql_script(db, same);
    free(same);
    return OK;
}

void audit_probe(audit_writer *w, bool thorough, audit_done *done, void *context)
{
    request_task head = {{write_probe, .settle = report}, done, context, .thorough = thorough};
    commit_submit(w->queue, &new_request_task(w, head, NULL, 0)->task);
}
