#include "audit/record/terms.h"

#include <sodium.h>

#include "audit/record/condition.h"
#include "audit/record/record.h"
#include "base/json_read.h"
#include "base/json_write.h"
#include "base/unicode/normal.h"

enum { MODEL_DIGITS = 4 };

static const span any_value = {0};

/* SipHash-2-4 of `family`, `name` and, unless it is any_value, a NUL and `value`; all in NFC. The
 * bytes are read as a big-endian number, whose lowest bit then says whether there is a key. Stores
 * hold these, so a change needs a new format. */
static uint64_t term_of(const term_key *key, const char *family, span name, span value)
{
    static const term_key none;
    buf fact = {0};
    buf_add(&fact, family, strlen(family) + 1);
    nfc_add(&fact, name);
    if (value.at) {
        buf_add_char(&fact, '\0');
        nfc_add(&fact, value);
    }
    uint8_t hash[crypto_shorthash_siphash24_BYTES];
    crypto_shorthash_siphash24(hash, (const uint8_t *)fact.at, fact.n, (key ? key : &none)->bytes);
    buf_free(&fact);
    uint64_t term = 0;
    for (size_t i = 0; i < sizeof hash; i++)
        term = term << 8 | hash[i];
    return (term & ~UINT64_C(1)) | (key != NULL);
}

static uint64_t signed_term(const char *name, span value)
{
    return term_of(NULL, "predicate", span_of(name), value);
}

static uint64_t own_term(const term_key *key, const char *name, span value)
{
    return term_of(key, "context", span_of(name), value);
}

static span model_digits(const char *label)
{
    span digits = without_prefix(span_of(label), "sha256:");
    return (span){digits.at, MIN(digits.n, MODEL_DIGITS)};
}

void terms_of_predicate(const json_t *predicate, bool is_event, term_list *out)
{
    if (is_event) {
        vec_push(out, signed_term("event", any_value));
        return;
    }
    const char *policy = predicate_text(predicate, "policy", "id");
    vec_push(out, signed_term("policy", span_of(policy)));
    vec_push(out, signed_term("policy", (span){policy, strcspn(policy, "@")}));
    const json_t *models[MODEL_MAX_ALIASES];
    for (size_t i = 0, n = model_aliases(predicate, models); i < n; i++) {
        const char *label = predicate_text(models[i], "digest", NULL);
        vec_push(out, signed_term("model", span_of(predicate_text(models[i], "name", NULL))));
        vec_push(out, signed_term("digest", model_digits(label)));
    }
    vec_push(out, signed_term("status", span_of(predicate_text(predicate, "status", NULL))));
}

/* ---- A context ---- */

typedef struct {
    const term_key *key;
    term_list *out;
    size_t most; /* once `out` is longer, the walk stops */
    buf path;    /* each key after a dot */
} walk;

static void add_value(walk *w, const char *family, span name, const json_t *value)
{
    if (json_is_null(value) || w->out->n > w->most)
        return;
    buf text = {0};
    json_add_plain(&text, value);
    vec_push(w->out, term_of(w->key, family, name, buf_span(&text)));
    buf_free(&text);
    for (size_t i = 0; i < json_array_size(value); i++)
        add_value(w, family, name, json_array_get(value, i));
}

static void add_member(walk *w, const char *family, span name, const json_t *value)
{
    if (!value || json_is_null(value))
        return;
    vec_push(w->out, term_of(w->key, family, name, any_value));
    add_value(w, family, name, value);
}

static void add_metadata(walk *w, const json_t *within)
{
    for (size_t i = 0; i < json_array_size(within); i++)
        add_metadata(w, json_array_get(within, i));
    size_t outer = w->path.n;
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)within, key, value) {
        if (w->out->n > w->most)
            return;
        buf_add_char(&w->path, '.');
        buf_add_text(&w->path, key);
        add_member(w, "metadata", (span){w->path.at + 1, w->path.n - 1}, value);
        add_metadata(w, value);
        buf_truncate(&w->path, outer);
    }
}

void terms_of_context(const term_key *key, const json_t *context, term_list *out)
{
    static const char *const plain[] = {"caller", "event_type"};
    size_t before = out->n;
    walk w = {key, out, .most = before + TERMS_MAX_PER_CONTEXT};
    for (size_t i = 0; i < COUNT_OF(plain); i++)
        if (json_member(context, plain[i]))
            vec_push(out, own_term(key, plain[i], json_span(json_member(context, plain[i]))));
    for (size_t i = 0; i < N_OWN_REFERENCES; i++)
        add_member(&w, "context", span_of(own_references[i].name),
                   json_member(context, own_references[i].name));
    add_metadata(&w, json_member(context, "metadata"));
    buf_free(&w.path);
    if (out->n > w.most) {
        out->n = before;
        vec_push(out, TERM_ANY_CONTEXT);
    }
}

/* ---- A filter ---- */

static term_list *add_clause(term_clauses *clauses, bool of_context)
{
    vec_push(clauses, (term_list){0});
    term_list *clause = &clauses->at[clauses->n - 1];
    vec_push(clause, TERM_ANY_RECORD);
    if (of_context)
        vec_push(clause, TERM_ANY_CONTEXT);
    return clause;
}

static void add_alternative(const term_key *key, condition c, term_list *clause)
{
    span value = c.value ? span_of(c.value) : any_value;
    if (c.reference != NO_REFERENCE)
        vec_push(clause, own_term(key, own_references[c.reference].name, value));
    if (c.reference == NO_REFERENCE || c.bare)
        vec_push(clause, term_of(key, "metadata", c.path, value));
}

static void add_conditions(const term_key *key, const audit_filter *f, term_clauses *clauses)
{
    for (size_t i = 0; i < f->n_where; i++) {
        condition c = condition_of(f->where[i]);
        size_t first = 0;
        while (!conditions_share_key(c, condition_of(f->where[first])))
            first++;
        if (first < i)
            continue;
        term_list *clause = add_clause(clauses, true);
        for (size_t k = i; k < f->n_where; k++)
            if (conditions_share_key(c, condition_of(f->where[k])))
                add_alternative(key, condition_of(f->where[k]), clause);
    }
}

static void add_single(term_clauses *clauses, uint64_t term)
{
    term_list *clause = add_clause(clauses, term_is_of_content(term));
    vec_push(clause, term);
}

term_clauses clauses_of_filter(const term_key *key, const audit_filter *f)
{
    term_clauses clauses = {0};
    add_conditions(key, f, &clauses);
    if (f->event_type && *f->event_type)
        add_single(&clauses, own_term(key, "event_type", span_of(f->event_type)));
    if (f->caller && *f->caller)
        add_single(&clauses, own_term(key, "caller", span_of(f->caller)));
    if (!filter_takes_receipts(f))
        add_single(&clauses, signed_term("event", any_value));
    if (f->status)
        add_single(&clauses, signed_term("status", span_of(f->status)));
    if (f->policy)
        add_single(&clauses, signed_term("policy", span_of(f->policy)));
    if (f->model && model_digits(f->model).n == MODEL_DIGITS) {
        add_single(&clauses, signed_term("model", span_of(f->model)));
        vec_push(&clauses.at[clauses.n - 1], signed_term("digest", model_digits(f->model)));
    }
    return clauses;
}

void term_clauses_free(term_clauses *clauses)
{
    vec_foreach (term_list, clause, clauses)
        vec_free(clause);
    vec_free(clauses);
}
