#include "audit/record/filter.h"

#include "audit/record/condition.h"
#include "audit/record/record.h"
#include "base/clock.h"
#include "base/json_read.h"
#include "base/json_write.h"
#include "base/mem.h"
#include "base/unicode/normal.h"

bool filter_has_references(const audit_filter *f)
{
    return f->n_where || f->caller || f->event_type;
}

bool filter_takes_receipts(const audit_filter *f)
{
    return !f->event_type && (!f->kind || strcmp(f->kind, "receipt") == 0);
}

bool filter_takes_events(const audit_filter *f)
{
    return !f->policy && !f->model && !f->status && (!f->kind || strcmp(f->kind, "event") == 0);
}

/* ---- The predicate ---- */

static bool policy_matches(const char *id, const char *wanted)
{
    return same_text(span_of(id), span_of(wanted)) ||
           same_text((span){id, strcspn(id, "@")}, span_of(wanted));
}

static bool digest_matches(const json_t *model, const char *wanted)
{
    return span_starts_with(without_prefix(json_span(json_member(model, "digest")), "sha256:"),
                            without_prefix(span_of(wanted), "sha256:"));
}

static bool alias_matches(const json_t *model, const char *wanted)
{
    return json_member_is(model, "name", wanted) || digest_matches(model, wanted);
}

const char *filter_matched_digest(const audit_filter *f, const json_t *predicate)
{
    const json_t *models[MODEL_MAX_ALIASES];
    for (size_t i = 0, n = f->model ? model_aliases(predicate, models) : 0; i < n; i++)
        if (digest_matches(models[i], f->model))
            return predicate_text(models[i], "digest", NULL);
    return NULL;
}

bool filter_names_base(const audit_filter *f, const json_t *predicate)
{
    model_parts parts = model_parts_of(predicate);
    return f->model && parts.n > 1 && alias_matches(parts.at[0], f->model);
}

static bool model_matches(const audit_filter *f, const json_t *predicate)
{
    const json_t *models[MODEL_MAX_ALIASES];
    for (size_t i = 0, n = model_aliases(predicate, models); i < n; i++)
        if (alias_matches(models[i], f->model))
            return true;
    return false;
}

bool filter_accepts_predicate(const audit_filter *f, const json_t *predicate, bool is_event)
{
    const char *time = predicate_text(predicate, "time", NULL);
    return (is_event ? filter_takes_events(f) : filter_takes_receipts(f)) &&
           (!f->since_ms || strcmp(time, time_format(f->since_ms).text) >= 0) &&
           (!f->until_ms || strcmp(time, time_format(f->until_ms).text) < 0) &&
           (!f->policy || policy_matches(predicate_text(predicate, "policy", "id"), f->policy)) &&
           (!f->model || model_matches(f, predicate)) &&
           (!f->status || strcmp(predicate_text(predicate, "status", NULL), f->status) == 0);
}

/* ---- The context ---- */

/* A value that is no string is compared as JSON, so case=4711 finds the number too. */
static bool value_is(const json_t *value, const char *wanted)
{
    if (!value || json_is_null(value) || !wanted)
        return value && !json_is_null(value);
    buf text = {0};
    json_add_plain(&text, value);
    bool same = same_text(buf_span(&text), span_of(wanted));
    buf_free(&text);
    for (size_t i = 0; !same && i < json_array_size(value); i++)
        same = value_is(json_array_get(value, i), wanted);
    return same;
}

static bool has_at(const json_t *within, span path, const char *wanted)
{
    for (size_t i = 0; i < json_array_size(within); i++)
        if (has_at(json_array_get(within, i), path, wanted))
            return true;
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)within, key, value)
        for (size_t n = 0; n <= path.n; n++) /* a key may have dots of its own */
            if ((n == path.n || path.at[n] == '.') && same_text(span_of(key), (span){path.at, n}) &&
                (n == path.n ? value_is(value, wanted)
                             : has_at(value, (span){path.at + n + 1, path.n - n - 1}, wanted)))
                return true;
    return false;
}

static filter_match match_condition(condition c, const json_t *context)
{
    const json_t *metadata = json_member(context, "metadata");
    if (c.reference == NO_REFERENCE)
        return has_at(metadata, c.path, c.value) ? FILTER_MATCHES : FILTER_MISSES;
    const json_t *own = json_member(context, own_references[c.reference].name);
    if (own_references[c.reference].is_shared)
        return value_is(own, c.value) || (c.bare && has_at(metadata, c.path, c.value))
                   ? FILTER_MATCHES
                   : FILTER_MISSES;
    if (own)
        return value_is(own, c.value) ? FILTER_MATCHES : FILTER_MISSES;
    return c.bare && c.value && has_at(metadata, c.path, c.value) ? FILTER_AMBIGUOUS
                                                                  : FILTER_MISSES;
}

static bool member_is(const json_t *context, const char *name, const char *wanted)
{
    return !wanted || same_text(json_span(json_member(context, name)), span_of(wanted));
}

filter_match filter_match_context(const audit_filter *f, const json_t *context, const char **name)
{
    if (!member_is(context, "caller", f->caller) ||
        !member_is(context, "event_type", f->event_type))
        return FILTER_MISSES;
    filter_match all = FILTER_MATCHES;
    for (size_t i = 0; all != FILTER_MISSES && i < f->n_where; i++) {
        condition c = condition_of(f->where[i]);
        filter_match any = match_condition(c, context);
        for (size_t k = 0; any != FILTER_MATCHES && k < f->n_where; k++) {
            condition other = condition_of(f->where[k]);
            filter_match found = k != i && conditions_share_key(c, other)
                                     ? match_condition(other, context)
                                     : FILTER_MISSES;
            any = MAX(any, found);
        }
        if (any == FILTER_AMBIGUOUS)
            *name = own_references[c.reference].name;
        all = MIN(all, any);
    }
    return all;
}

bool filter_needs_request(const audit_filter *f, const json_t *context)
{
    for (size_t i = 0; i < f->n_where; i++) {
        int r = condition_of(f->where[i]).reference;
        if (r != NO_REFERENCE && own_references[r].added_later &&
            !json_object_get(context, own_references[r].name))
            return json_is_object(context);
    }
    return false;
}

bool context_needs_lifting(const json_t *context)
{
    for (size_t i = 0; i < N_OWN_REFERENCES; i++)
        if (own_references[i].added_later && !json_object_get(context, own_references[i].name))
            return json_is_object(context);
    return false;
}

void context_lift(json_t *context, span request)
{
    json_t *body;
    diag not_json; /* then it has no references */
    json_parse(request, JSON_AS_SENT, &body, &not_json);
    for (size_t i = 0; i < N_OWN_REFERENCES; i++) {
        json_t *value = json_member(body, own_references[i].name);
        if (own_references[i].added_later && !json_object_get(context, own_references[i].name))
            json_object_set(context, own_references[i].name, value ? value : json_null());
    }
    json_decref(body);
}

/* JSON spells these in one way, and no other character is canonically equal to any. */
static bool has_one_spelling(char c)
{
    return c >= ' ' && c <= '~' && !strchr("\"\\K;`", c);
}

static void keep_longest_run(span text, buf *longest)
{
    buf composed = {0};
    nfc_add(&composed, text);
    for (size_t start = 0, end = 0; start < composed.n; start = ++end) {
        while (has_one_spelling(composed.at[end]))
            end++;
        if (end - start > longest->n) {
            buf_truncate(longest, 0);
            buf_add(longest, composed.at + start, end - start);
        }
    }
    buf_free(&composed);
}

void filter_hint(const audit_filter *f, buf *out)
{
    for (size_t i = 0; i < f->n_where; i++) {
        condition c = condition_of(f->where[i]);
        bool is_sure = c.reference == NO_REFERENCE || !own_references[c.reference].added_later;
        for (size_t k = 0; k < f->n_where; k++)
            is_sure &= k == i || !conditions_share_key(c, condition_of(f->where[k]));
        const char *dot = memrchr(c.path.at, '.', c.path.n), *last = dot ? dot + 1 : c.path.at;
        if (is_sure)
            keep_longest_run(c.value ? span_of(c.value) : span_of(last), out);
    }
    if (f->event_type && !out->n)
        keep_longest_run(span_of(f->event_type), out);
    if (f->caller && !out->n)
        keep_longest_run(span_of(f->caller), out);
}

json_t *context_references(const json_t *context)
{
    json_t *flat = json_object(), *value;
    for (size_t i = 0; i < N_OWN_REFERENCES; i++)
        if ((value = json_member(context, own_references[i].name)) &&
            strcmp(own_references[i].name, "prompt_version") != 0)
            json_object_set(flat, own_references[i].name, value);
    const char *key;
    json_object_foreach (json_member(context, "metadata"), key, value) {
        int own = reference_named(without_prefix(span_of(key), OWN_PREFIX));
        bool is_free = own == NO_REFERENCE ||
                       (own_references[own].is_shared &&
                        strcmp(key, own_references[own].name) == 0 && !json_object_get(flat, key));
        bool is_taken = !is_free || span_starts_with(span_of(key), span_of(METADATA_PREFIX));
        char *name = str_format("%s%s", is_taken ? METADATA_PREFIX : "", key);
        json_object_set(flat, name, value);
        free(name);
    }
    return flat;
}
