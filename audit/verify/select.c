/* Selecting receipts. References are searched in the `context` openings themselves, so there is no
 * index in which they could outlive an erasure. */
#include "audit/verify/reader_state.h"
#include "base/clock.h"
#include "base/json_read.h"
#include "base/note.h"

struct audit_selection {
    audit_reader *reader;
    const audit_filter *filter;
    time_text since, until;
    buf wanted;
    receipt_hint hint;
    char *model; /* the digest that the filter's first digits have matched */

    size_t next_id, next_source;
    int64_t *cursors; /* one for each source */

    bool met_lost_key;

    record current;
    json_t *context, *references;
    audit_listing listing;
};

audit_selection *audit_select(audit_reader *reader, const audit_filter *filter)
{
    audit_selection *s = mem_new(1, sizeof *s);
    s->reader = reader;
    s->filter = filter;
    s->cursors = mem_new(reader->sources.n + 1, sizeof *s->cursors);
    s->since = filter->since_ms ? time_format(filter->since_ms) : (time_text){""};
    s->until = filter->until_ms ? time_format(filter->until_ms) : (time_text){"~"};
    filter_hint(filter, &s->wanted);
    s->hint = (receipt_hint){s->since.text,
                             s->until.text,
                             filter_takes_receipts(filter),
                             filter_takes_events(filter),
                             filter_has_references(filter) ? buf_span(&s->wanted).at : NULL,
                             0};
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
    buf_free(&selection->wanted);
    free(selection->model);
    free(selection->cursors);
    free(selection);
}

uint64_t audit_selection_unsearched(const audit_selection *selection)
{
    return selection->hint.erased;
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
        .is_event = s->current.kind == RECORD_EVENT,
    };
}

static status lift_context(audit_selection *s, source *src, record_place place, diag *err)
{
    const subject *named = record_subject(&s->current, "request");
    buf bytes = {0};
    span text = {0};
    status got = named ? source_content(src, place, &s->current, named, &bytes, &text, err) : OK;
    if (got == OK && text.at)
        context_lift(s->context, text);
    buf_free(&bytes);
    return got;
}

/* One whose key is lost is still listed, so that it can be held or erased, unless its references
 * are what is sought. */
static bool passes_without_key(audit_selection *s, status got, const diag *err)
{
    if (got != ERR_UNAVAILABLE || !s->reader->keys || filter_has_references(s->filter))
        return false;
    if (!s->met_lost_key)
        note_printf("%s; such receipts show no references", err->message);
    s->met_lost_key = true;
    return true;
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
            json_parse(text, JSON_AS_SENT, &s->context, &not_json);
        buf_free(&bytes);
        if (passes_without_key(s, got, err))
            named = NULL;
        else
            TRY(got);
    }
    if (filter_needs_request(s->filter, s->context))
        TRY(lift_context(s, src, place, err));
    s->listing.references = s->references = context_references(s->context);
    s->listing.caller = predicate_text(s->context, "caller", NULL);
    s->listing.prompt_version = predicate_text(s->context, "prompt_version", NULL);
    s->listing.event_type = predicate_text(s->context, "event_type", NULL);
    s->listing.erased = named && !text.at;
    return OK;
}

static status check_one_model(audit_selection *s, diag *err)
{
    if (!filter_names_model_by_digest(s->filter, s->listing.predicate))
        return OK;
    if (!s->model)
        s->model = str_copy(s->listing.model_digest);
    if (strcmp(s->model, s->listing.model_digest) == 0)
        return OK;
    return diag_set(err, ERR_BAD_INPUT, "\"%s\" begins both %s and %s; give more digits",
                    s->filter->model, s->model, s->listing.model_digest);
}

static status judge_context(audit_selection *s, const audit_listing **out, diag *err)
{
    const char *name;
    filter_match match = filter_match_context(s->filter, s->context, &name);
    s->hint.erased += s->listing.erased && filter_has_references(s->filter);
    if (match == FILTER_AMBIGUOUS)
        return diag_set(err, ERR_BAD_INPUT,
                        "the key %s is ambiguous: %s has that value in its metadata, and no %s of "
                        "its own; say request.%s or metadata.%s",
                        name, s->listing.id, name, name, name);
    if (match == FILTER_MATCHES) {
        TRY(check_one_model(s, err));
        *out = &s->listing;
    }
    return OK;
}

/* Lists the record at `place`, if it is a step that the filter accepts. `id` may be NULL. */
static status consider(audit_selection *s, size_t which, record_place place, const char *id,
                       const audit_listing **out, diag *err)
{
    source *src = s->reader->sources.at[which];
    forget_current(s);
    TRY(source_reach(src, place, err));
    TRY(source_blame(src, place, source_read_unverified(src, place, &s->current, err), err));
    bool is_receipt = kind_is_step(s->current.kind) && (!id || strcmp(id, s->current.id) == 0);
    if (!is_receipt && src->is_bundle)
        return OK;
    if (!is_receipt)
        return source_blame(
            src, place, diag_set(err, ERR_CHECK_FAILED, "it is not the receipt filed there"), err);
    list_predicate(s, (audit_place){(uint32_t)which, (uint32_t)place.log, place.index});
    if (!filter_accepts_predicate(s->filter, s->current.predicate, s->listing.is_event))
        return OK;
    TRY(source_blame(src, place, list_context(s, src, place, err), err));
    return judge_context(s, out, err);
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
