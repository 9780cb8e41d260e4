/* Selecting receipts. References are searched in the `context` openings themselves, so there is no
 * index in which they could outlive an erasure. */
#include "audit/verify/reader_state.h"
#include "base/clock.h"
#include "base/json_read.h"
#include "base/json_write.h"

struct audit_selection {
    audit_reader *reader;
    const audit_filter *filter;
    time_text since, until;
    receipt_hint hint;

    size_t next_id, next_source;
    int64_t *cursors; /* one for each source */

    record current;
    json_t *context, *references;
    audit_listing listing;
};

/* Text that JSON spells in only one way can be looked for in the stored bytes. */
static bool needs_no_escape(const char *text)
{
    for (; *text; text++)
        if (*text < ' ' || *text > '~' || *text == '"' || *text == '\\')
            return false;
    return true;
}

static const char *where_value(const char *condition)
{
    const char *equals = strchr(condition, '=');
    return equals ? equals + 1 : "";
}

audit_selection *audit_select(audit_reader *reader, const audit_filter *filter)
{
    audit_selection *s = mem_new(1, sizeof *s);
    s->reader = reader;
    s->filter = filter;
    s->cursors = mem_new(reader->sources.n + 1, sizeof *s->cursors);
    s->since = filter->since_ms ? time_format(filter->since_ms) : (time_text){""};
    s->until = filter->until_ms ? time_format(filter->until_ms) : (time_text){"~"};
    const char *wanted = filter->n_where ? where_value(filter->where[0]) : filter->caller;
    s->hint = (receipt_hint){s->since.text, s->until.text,
                             wanted && *wanted && needs_no_escape(wanted) ? wanted : NULL};
    return s;
}

static void forget_current(audit_selection *s)
{
    record_free(&s->current);
    json_decref(s->context);
    json_decref(s->references);
    s->context = s->references = NULL;
}

void audit_selection_free(audit_selection *selection)
{
    if (!selection)
        return;
    forget_current(selection);
    free(selection->cursors);
    free(selection);
}

static bool policy_matches(const char *id, const char *wanted)
{
    size_t n = strlen(wanted);
    return strncmp(id, wanted, n) == 0 && (id[n] == '\0' || id[n] == '@');
}

static bool model_matches(const json_t *predicate, const char *wanted)
{
    span label = span_of(predicate_text(predicate, "model", "digest"));
    const char *colon = strchr(label.at, ':');
    return span_starts_with(label, span_of(wanted)) ||
           (colon && span_starts_with(span_of(colon + 1), span_of(wanted))) ||
           strcmp(predicate_text(predicate, "model", "name"), wanted) == 0;
}

static bool predicate_matches(const audit_selection *s)
{
    const audit_filter *f = s->filter;
    const audit_listing *l = &s->listing;
    return strcmp(l->time, s->since.text) >= 0 && strcmp(l->time, s->until.text) < 0 &&
           (!f->policy || policy_matches(l->policy, f->policy)) &&
           (!f->model || model_matches(l->predicate, f->model)) &&
           (!f->status || strcmp(l->status, f->status) == 0);
}

/* A value that is no string is compared as JSON, so case=4711 finds the number too. */
static bool value_is(const json_t *value, const char *wanted)
{
    buf text = {0};
    json_add_plain(&text, value);
    bool same = value && span_is(buf_span(&text), wanted);
    buf_free(&text);
    return same;
}

static const char *const named_references[] = {"user", "request_id"};

static bool condition_holds(const audit_selection *s, const char *condition)
{
    char *key = mem_copy(condition, strcspn(condition, "="));
    const char *wanted = where_value(condition);
    bool holds =
        value_is(json_member(s->references, key), wanted) ||
        value_is(json_member(json_member(s->context, "metadata"), key), wanted) ||
        (strcmp(key, "prompt_version") == 0 && value_is(json_member(s->context, key), wanted));
    free(key);
    return holds;
}

static bool context_matches(const audit_selection *s)
{
    const audit_filter *f = s->filter;
    for (size_t i = 0; i < f->n_where; i++)
        if (!condition_holds(s, f->where[i]))
            return false;
    return !f->caller || strcmp(s->listing.caller, f->caller) == 0;
}

static void list_predicate(audit_selection *s, audit_place place)
{
    const json_t *p = s->current.predicate;
    s->listing = (audit_listing){
        .place = place,
        .id = s->current.id,
        .time = s->current.time,
        .status = predicate_text(p, "status", NULL),
        .policy = predicate_text(p, "policy", "id"),
        .model_digest = predicate_text(p, "model", "digest"),
        .mode = predicate_text(p, "mode", NULL),
        .arithmetic = predicate_text(p, "arithmetic", NULL),
        .predicate = p,
    };
}

static status list_context(audit_selection *s, source *src, record_place place, diag *err)
{
    const subject *named = record_subject(&s->current, "context");
    buf bytes = {0};
    span text = {0};
    if (named) {
        status got = source_content(src, place, &s->current, named, &bytes, &text, err);
        diag not_json; /* then it has no references */
        if (got == OK && text.at)
            json_parse(text, 0, &s->context, &not_json);
        buf_free(&bytes);
        TRY(got);
    }
    s->references = json_object();
    for (size_t i = 0; i < COUNT_OF(named_references); i++)
        if (json_member(s->context, named_references[i]))
            json_object_set(s->references, named_references[i],
                            json_member(s->context, named_references[i]));
    json_object_update_missing(s->references, json_member(s->context, "metadata"));
    s->listing.references = s->references;
    s->listing.caller = predicate_text(s->context, "caller", NULL);
    s->listing.prompt_version = predicate_text(s->context, "prompt_version", NULL);
    s->listing.erased = named && !text.at;
    return OK;
}

/* Lists the record at `place`, if it is a receipt that the filter accepts. `id` may be NULL. */
static status consider(audit_selection *s, size_t which, record_place place, const char *id,
                       const audit_listing **out, diag *err)
{
    source *src = s->reader->sources.at[which];
    forget_current(s);
    TRY(source_reach(src, place, err));
    TRY(source_blame(src, place, source_read_unverified(src, place, &s->current, err), err));
    bool is_receipt = s->current.kind == RECORD_RESULT && (!id || strcmp(id, s->current.id) == 0);
    if (!is_receipt && src->is_bundle)
        return OK;
    if (!is_receipt)
        return source_blame(
            src, place, diag_set(err, ERR_CHECK_FAILED, "it is not the receipt filed there"), err);
    list_predicate(s, (audit_place){(uint32_t)which, (uint32_t)place.log, place.index});
    if (!predicate_matches(s))
        return OK;
    TRY(source_blame(src, place, list_context(s, src, place, err), err));
    if (context_matches(s))
        *out = &s->listing;
    return OK;
}

static status consider_id(audit_selection *s, const char *id, const audit_listing **out, diag *err)
{
    for (size_t i = 0; i < s->reader->sources.n; i++) {
        source *src = s->reader->sources.at[i];
        record_place place;
        bool found = false;
        TRY(src->methods->find(src, RECORD_RESULT, id, &place, &found, err));
        if (found)
            return consider(s, i, place, id, out, err);
    }
    return diag_set(err, ERR_BAD_INPUT, "there is no receipt %s in %s", id,
                    s->reader->sources.n == 1 ? s->reader->sources.at[0]->path : "these stores");
}

status audit_selection_next(audit_selection *selection, const audit_listing **out, diag *err)
{
    audit_selection *s = selection;
    *out = NULL;
    while (!*out && s->next_id < s->filter->n_ids)
        TRY(consider_id(s, s->filter->ids[s->next_id++], out, err));
    while (!*out && !s->filter->n_ids && s->next_source < s->reader->sources.n) {
        size_t which = s->next_source;
        source *src = s->reader->sources.at[which];
        record_place place;
        bool found = false;
        status got = src->methods->next(src, &s->hint, &s->cursors[which], &place, &found, err);
        s->next_source += got != OK || !found;
        TRY(got);
        if (found)
            TRY(consider(s, which, place, NULL, out, err));
    }
    if (!*out)
        s->next_source = 0;
    return OK;
}
