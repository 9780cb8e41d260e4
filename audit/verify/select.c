/* Selecting receipts. A source only proposes them: each is judged by its own record and context. */
#include "audit/verify/lottery.h"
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

    size_t next_id, next_source, n_cursors;
    source_cursor *cursors; /* one for each source */

    bool is_drawn;
    VEC(audit_place) drawn;
    size_t next_drawn;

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
    s->n_cursors = reader->sources.n;
    s->cursors = mem_new(s->n_cursors + 1, sizeof *s->cursors);
    s->since = filter->since_ms ? time_format(filter->since_ms) : (time_text){""};
    s->until = filter->until_ms ? time_format(filter->until_ms) : (time_text){"~"};
    filter_hint(filter, &s->wanted);
    s->hint = (receipt_hint){{filter, s->since.text, s->until.text},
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
    vec_free(&selection->drawn);
    for (size_t i = 0; i < selection->n_cursors; i++)
        vec_free(&selection->cursors[i].ahead);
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
    const char *matched = filter_matched_digest(s->filter, s->listing.predicate);
    if (!matched)
        return OK;
    if (!s->model)
        s->model = str_copy(matched);
    if (strcmp(s->model, matched) == 0)
        return OK;
    return diag_set(err, ERR_BAD_INPUT, "\"%s\" begins both %s and %s; give more digits",
                    s->filter->model, s->model, matched);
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
    while (!*out && s->next_drawn < s->drawn.n) {
        audit_place place = s->drawn.at[s->next_drawn++];
        TRY(consider(s, place.source, place_in_source(place), NULL, out, err));
    }
    if (s->is_drawn)
        return OK;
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

void audit_selection_rewind(audit_selection *selection)
{
    audit_selection *s = selection;
    s->next_id = s->next_source = s->next_drawn = 0;
    s->hint.erased = s->is_drawn ? s->hint.erased : 0;
    for (size_t i = 0; i < s->n_cursors; i++) {
        vec_free(&s->cursors[i].ahead);
        s->cursors[i] = (source_cursor){0};
    }
}

/* ---- Samples ---- */

bool audit_selection_can_draw(const audit_selection *selection)
{
    bool can = selection->filter->n_ids == 0;
    vec_foreach (source *, src, &selection->reader->sources)
        can &= (*src)->methods->probe && (*src)->logs.n;
    return can;
}

typedef struct {
    lottery order;
    source_sieve *sieves; /* one for each source */
    json_t *seen;         /* the bytes of each place that was read */
} drawing;

static status draw(audit_selection *s, drawing *d, uint64_t count, diag *err)
{
    receipt_hint hint = s->hint;
    hint.events = false;
    size_t which;
    for (int64_t position; count && lottery_next(&d->order, &which, &position);) {
        source *src = s->reader->sources.at[which];
        record_place at;
        bool found;
        TRY(src->methods->probe(src, &hint, &d->sieves[which], position, &at, &found, err));
        if (!found)
            continue;
        audit_place place = {(uint32_t)which, (uint32_t)at.log, at.index};
        if (json_object_getn(d->seen, (const char *)&place, sizeof place))
            continue;
        json_object_setn_new_nocheck(d->seen, (const char *)&place, sizeof place, json_true());
        const audit_listing *listed = NULL;
        status got = consider(s, which, at, NULL, &listed, err);
        if (got == ERR_BAD_INPUT)
            return got;
        if (got != OK || listed)
            vec_push(&s->drawn, place);
        count -= listed != NULL;
    }
    return OK;
}

static int by_place(const void *a, const void *b)
{
    const audit_place *x = a, *y = b;
    if (x->source != y->source)
        return x->source < y->source ? -1 : 1;
    if (x->log != y->log)
        return x->log < y->log ? -1 : 1;
    return (x->index > y->index) - (x->index < y->index);
}

status audit_selection_draw(audit_selection *selection, uint64_t seed, uint64_t count, diag *err)
{
    audit_selection *s = selection;
    drawing d = {.sieves = mem_new(s->n_cursors + 1, sizeof *d.sieves), .seen = json_object()};
    status got = OK;
    for (size_t i = 0; got == OK && i < s->n_cursors; i++) {
        source *src = s->reader->sources.at[i];
        int64_t last;
        if ((got = src->methods->extent(src, &s->hint, &last, err)) == OK)
            lottery_add(&d.order, seed, src->logs.at[0].identity.origin, i, last);
    }
    uint64_t erased = s->hint.erased;
    if (got == OK)
        got = draw(s, &d, count, err);
    s->hint.erased = erased;
    s->is_drawn = true;
    if (s->drawn.n)
        qsort(s->drawn.at, s->drawn.n, sizeof *s->drawn.at, by_place);
    for (size_t i = 0; i < s->n_cursors; i++) {
        vec_foreach (uint8_t *, bits, &d.sieves[i])
            free(*bits);
        vec_free(&d.sieves[i]);
    }
    free(d.sieves);
    vec_free(&d.order);
    json_decref(d.seen);
    return got;
}
