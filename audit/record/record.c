#include "audit/record/record.h"

#include <inttypes.h>

#include "audit/record/envelope.h"
#include "base/json_read.h"
#include "base/mem.h"

#define STATEMENT_TYPE "https://in-toto.io/Statement/v1"
#define PREDICATE_TYPE "urn:verbatim:%s:v1"

const char *const record_kind_names[RECORD_KINDS] = {
    "start",   "admitted", "result", "policy",        "replay",
    "erasure", "hold",     "close",  "standing_hold", "event",
};

bool is_event_id(const char *id)
{
    return span_starts_with(span_of(id), span_of(EVENT_PREFIX));
}

/* Spliced from text, since this is the writer's busiest path. No name needs escaping. */
void statement_begin(buf *out, record_kind kind, const subject *subjects, size_t n_subjects)
{
    buf_add_text(out, "{\"_type\":\"" STATEMENT_TYPE "\",\"subject\":[");
    for (size_t i = 0; i < n_subjects; i++) {
        buf_add_text(out, i ? ",{\"name\":\"" : "{\"name\":\"");
        buf_add_text(out, subjects[i].name);
        buf_add_text(out, "\",\"digest\":{\"sha256\":\"");
        buf_add_text(out, digest_hex(subjects[i].digest).text);
        buf_add_text(out, "\"}}");
    }
    buf_printf(
        out, "],\"predicateType\":\"" PREDICATE_TYPE "\",\"predicate\":", record_kind_names[kind]);
}

static status malformed(diag *err, const char *what)
{
    return diag_set(err, ERR_CHECK_FAILED, "the record's %s is missing or malformed", what);
}

static status read_kind(const json_t *statement, record *r, diag *err)
{
    const char *type = json_member_text(statement, "predicateType");
    if (!type || !span_is(json_span(json_member(statement, "_type")), STATEMENT_TYPE))
        return malformed(err, "type");
    for (r->kind = 0; r->kind < RECORD_KINDS; r->kind++) {
        char known[48];
        snprintf(known, sizeof known, PREDICATE_TYPE, record_kind_names[r->kind]);
        if (strcmp(type, known) == 0)
            return OK;
    }
    return diag_set(err, ERR_UNAVAILABLE,
                    "this release does not know records of type %s; use a later one", type);
}

static status read_subjects(const json_t *list, record *r, diag *err)
{
    if (json_array_size(list) < 1 || json_array_size(list) > RECORD_MAX_SUBJECTS)
        return malformed(err, "list of subjects");
    size_t i;
    const json_t *item;
    json_array_foreach (list, i, item) {
        subject *s = &r->subjects[i];
        span name = json_span(json_member(item, "name"));
        span hex = json_span(json_member(json_member(item, "digest"), "sha256"));
        if (name.n == 0 || name.n > OPENING_MAX_NAME || record_subject(r, name.at) ||
            !digest_parse(hex, &s->digest))
            return malformed(err, "list of subjects");
        memcpy(s->name, name.at, name.n + 1);
        r->n_subjects++;
    }
    return OK;
}

static status read_predicate(record *r, diag *err)
{
    bool has_id = r->kind == RECORD_ADMITTED || kind_is_step(r->kind);
    r->origin = predicate_text(r->predicate, "origin", NULL);
    r->time = predicate_text(r->predicate, "time", NULL);
    r->id = has_id ? predicate_text(r->predicate, "id", NULL) : "";
    if (!origin_is_valid(span_of(r->origin)))
        return malformed(err, "origin");
    if (!record_link(r, "index", &r->index))
        return malformed(err, "index");
    if (!*r->time)
        return malformed(err, "time");
    if (has_id && (!*r->id || strlen(r->id) > RECEIPT_ID_MAX_BYTES))
        return malformed(err, "id");
    return OK;
}

static status read_statement(span payload, record *r, diag *err)
{
    json_t *statement;
    if (json_parse(payload, 0, &statement, err) != OK)
        return malformed(err, "JSON");
    r->predicate = json_incref(json_member(statement, "predicate"));
    status s = read_kind(statement, r, err);
    if (s == OK)
        s = read_subjects(json_member(statement, "subject"), r, err);
    json_decref(statement);
    return s == OK ? read_predicate(r, err) : s;
}

status record_read(span envelope, const public_key *key, record *out, diag *err)
{
    buf payload = {0};
    *out = (record){0};
    status s = envelope_open(envelope, key, &payload, err);
    if (s == OK)
        s = read_statement(buf_span(&payload), out, err);
    if (s != OK)
        record_free(out);
    buf_free(&payload);
    return s;
}

void record_free(record *r)
{
    json_decref(r->predicate);
    *r = (record){0};
}

const char *predicate_text(const json_t *predicate, const char *name, const char *inner)
{
    const json_t *value = json_member(predicate, name);
    return json_span(inner ? json_member(value, inner) : value).at;
}

model_parts model_parts_of(const json_t *predicate)
{
    const json_t *whole = json_member(predicate, "model"), *adapter = json_member(whole, "adapter");
    return adapter ? (model_parts){{json_member(whole, "base"), adapter}, 2}
                   : (model_parts){{whole}, 1};
}

size_t model_aliases(const json_t *predicate, const json_t *out[static MODEL_MAX_ALIASES])
{
    out[0] = json_member(predicate, "model");
    out[1] = json_member(out[0], "base");
    out[2] = json_member(out[0], "adapter");
    return out[2] ? MODEL_MAX_ALIASES : 1;
}

const char *predicate_adapter(const json_t *predicate)
{
    return predicate_text(json_member(predicate, "model"), "adapter", "digest");
}

bool record_link(const record *r, const char *name, uint64_t *index)
{
    return json_decimal(json_member(r->predicate, name), index);
}

const subject *record_subject(const record *r, const char *name)
{
    for (size_t i = 0; i < r->n_subjects; i++)
        if (strcmp(r->subjects[i].name, name) == 0)
            return &r->subjects[i];
    return NULL;
}

static bool is_among(const char *name, const char *const *names, size_t n)
{
    for (size_t i = 0; i < n; i++)
        if (strcmp(name, names[i]) == 0)
            return true;
    return false;
}

static const char *const admitted_subjects[] = {"request", "context", "job"};

bool record_inherits(const record *r, const subject *s)
{
    return r->kind == RECORD_RESULT &&
           is_among(s->name, admitted_subjects, COUNT_OF(admitted_subjects));
}

bool is_provenance(const char *name)
{
    static const char *const own[] = {"origin",   "index",         "time",   "id",         "start",
                                      "admitted", "admitted_time", "status", "policy_file"};
    return !is_among(name, own, COUNT_OF(own));
}

status record_check_place(const record *r, const char *origin, uint64_t index, diag *err)
{
    if (strcmp(r->origin, origin) != 0)
        return diag_set(err, ERR_CHECK_FAILED, "it was signed for another log, %s", r->origin);
    if (r->index != index)
        return diag_set(err, ERR_CHECK_FAILED,
                        "it was signed as record %" PRIu64 ", so it was reordered or duplicated",
                        r->index);
    return OK;
}

static status check_inherited_subjects(const record *result, const record *admitted, diag *err)
{
    for (size_t i = 0; i < COUNT_OF(admitted_subjects); i++) {
        const subject *said = record_subject(result, admitted_subjects[i]);
        const subject *first = record_subject(admitted, admitted_subjects[i]);
        if ((said || first) && !(said && first && digest_equal(said->digest, first->digest)))
            return diag_set(err, ERR_CHECK_FAILED, "its %s is not the one that was admitted",
                            admitted_subjects[i]);
    }
    return OK;
}

static status check_event(const record *event, diag *err)
{
    if (!is_event_id(event->id) || event->n_subjects != 2 || !record_subject(event, "request") ||
        !record_subject(event, "context"))
        return diag_set(err, ERR_CHECK_FAILED,
                        "it is an event, which no replay checks, yet has not just an event's id, "
                        "`request` and `context`");
    return OK;
}

status record_check_ending(const record *result, diag *err)
{
    if (result->kind == RECORD_EVENT)
        return check_event(result, err);
    if (json_member_is(result->predicate, "status", "interrupted") &&
        (record_subject(result, "output") || record_subject(result, "trace")))
        return diag_set(err, ERR_CHECK_FAILED,
                        "it says `interrupted`, which no replay checks, yet signs an answer");
    return OK;
}

status record_check_result(const record *result, const record *admitted, diag *err)
{
    uint64_t link;
    if (result->kind != RECORD_RESULT || admitted->kind != RECORD_ADMITTED ||
        !record_link(result, "admitted", &link) || link != admitted->index ||
        link >= result->index || strcmp(result->id, admitted->id) != 0 ||
        strcmp(result->origin, admitted->origin) != 0)
        return diag_set(err, ERR_CHECK_FAILED, "it does not point to its own `admitted` record");
    const char *name;
    json_t *value;
    json_object_foreach (admitted->predicate, name, value)
        if (is_provenance(name) && !json_equal(value, json_object_get(result->predicate, name)))
            return diag_set(err, ERR_CHECK_FAILED, "its %s is not the one that was admitted", name);
    TRY(record_check_ending(result, err));
    return check_inherited_subjects(result, admitted, err);
}

status subject_open(const subject *s, span bytes, span *content, diag *err)
{
    if (!digest_equal(sha256(bytes), s->digest) || !opening_content(bytes, s->name, content))
        return diag_set(err, ERR_CHECK_FAILED,
                        "the content of its `%s` opening is damaged: it is not what was signed",
                        s->name);
    return OK;
}
