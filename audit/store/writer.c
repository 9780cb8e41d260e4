#include "audit/store/writer.h"

#include <assert.h>
#include <inttypes.h>

#include "audit/log/grant.h"
#include "audit/store/commit_queue.h"
#include "audit/store/encrypt.h"
#include "audit/store/file_system.h"
#include "audit/store/policy_record.h"
#include "audit/store/reindex.h"
#include "audit/store/requests.h"
#include "audit/store/rotate.h"
#include "base/json_read.h"
#include "base/json_write.h"

enum {
    /* Covers the write-ahead log and one batch of erasures. */
    DEFAULT_RESERVE_BYTES = 48 << 20,
    RESERVE_BYTES_PER_OPEN_REQUEST = 256 << 10,
    /* Leaves room in an envelope for what an `interrupted` result adds. */
    FIELDS_MAX_BYTES = 40000,
    RECOVERY_PERIOD_SECONDS = 5,
};

struct audit_writer {
    appender *appender;
    commit_queue *queue;
    uint64_t reserve_bytes;

    /* For the queue's thread alone, as the appender is. */
    policy_record policy;
    str_list abandoned; /* requests whose result could not be written */
    double last_recovery;
    double trusted_until; /* when a probe must next write; 0 after any failure */
    bool knows_room;      /* in this transaction */
    int64_t room;         /* free bytes above the reserve */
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

/* The busy path: queuing a request's two records, and reporting on them. */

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
    policy_remember(a, policy, content);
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
    t->refusal.code = parse_fields(fields, &request->provenance, &t->refusal);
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
    t->refusal.code = parse_fields(fields, &parsed, &t->refusal);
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
    char *same =
        str_format("PRAGMA user_version = %" PRId64, sql_int(db, "PRAGMA user_version", ""));
    sql_script(db, same);
    free(same);
    return OK;
}

void audit_probe(audit_writer *w, bool thorough, audit_done *done, void *context)
{
    request_task head = {{write_probe, .settle = report}, done, context, .thorough = thorough};
    commit_submit(w->queue, &new_request_task(w, head, NULL, 0)->task);
}

/* The calls that wait. */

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
        policy_remember(a, t->policies[i].id, digest_label(t->policies[i].content).text);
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
    status s = parse_fields(fields, &parsed, err);
    members_add_provenance(&members, parsed, NULL);
    t.entry.fields = buf_span(&members);
    if (s == OK)
        s = commit_and_wait(w->queue, &t.task, err);
    json_decref(parsed);
    buf_free(&members);
    buf_free(&reason);
    return s;
}
