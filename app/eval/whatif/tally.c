#include "app/eval/whatif/tally.h"

#include "app/eval/whatif/row.h"
#include "app/eval/whatif/value.h"
#include "base/json_write.h"

enum { LONGEST_GROUP_NAME = 1024 }; /* bytes */

/* A *group* is an object of counts, whose `transitions` are an object until it is written. */
typedef struct {
    char *key;
    json_t *groups; /* by their values, as JSON */
    json_t *others; /* the group of the values for which there was no room */
    size_t transitions;
} breakdown;

struct whatif_tally {
    json_t *all, *skipped_as, *reasons, *caveats;
    size_t transitions;
    VEC(breakdown) by;
};

size_t count_in(const json_t *object, const char *key)
{
    return (size_t)json_integer_value(json_member(object, key));
}

static void count(json_t *object, const char *key)
{
    json_object_set_new(object, key, json_integer((json_int_t)count_in(object, key) + 1));
}

static json_t *group_new(void)
{
    return json_pack("{si, si, si, s{}, si}", "changed", 0, "unchanged", 0, "skipped", 0,
                     "transitions", "other_transitions", 0);
}

static json_t *zeros_for(const term *terms, size_t n)
{
    json_t *counts = json_object();
    for (size_t i = 0; i < n; i++)
        if (terms[i].name)
            json_object_set_new(counts, terms[i].name, json_integer(0));
    return counts;
}

whatif_tally *whatif_tally_new(const str_list *keys)
{
    whatif_tally *t = mem_new(1, sizeof *t);
    *t = (whatif_tally){.all = group_new(),
                        .skipped_as = zeros_for(skip_terms, SKIPS),
                        .reasons = json_object(),
                        .caveats = zeros_for(caveat_terms, CAVEATS)};
    vec_foreach (char *const, key, keys)
        vec_push(&t->by, (breakdown){str_copy(*key), json_object(), group_new(), 0});
    return t;
}

void whatif_tally_free(whatif_tally *t)
{
    if (!t)
        return;
    vec_foreach (breakdown, b, &t->by) {
        free(b->key);
        json_decref(b->groups);
        json_decref(b->others);
    }
    vec_free(&t->by);
    json_decref(t->all);
    json_decref(t->skipped_as);
    json_decref(t->reasons);
    json_decref(t->caveats);
    free(t);
}

/* ---- Adding ---- */

static void add_transition(json_t *group, const json_t *pair, size_t *distinct)
{
    json_t *transitions = json_member(group, "transitions");
    buf key = {0};
    jw_value(&key, NULL, pair);
    if (!json_member(transitions, key.at) && *distinct < WHATIF_MAX_TALLIED) {
        ++*distinct;
        json_object_set_new(
            transitions, key.at,
            json_pack("{sO, sO}", "from", json_array_get(pair, 0), "to", json_array_get(pair, 1)));
    }
    json_t *entry = json_member(transitions, key.at);
    count(entry ? entry : group, entry ? "count" : "other_transitions");
    buf_free(&key);
}

/* `pair` is NULL unless the row changed. */
static void add_to_group(json_t *group, const json_t *row, const json_t *pair, size_t *distinct)
{
    count(group, pair                                         ? "changed"
                 : json_is_false(json_member(row, "changed")) ? "unchanged"
                                                              : "skipped");
    if (pair)
        add_transition(group, pair, distinct);
}

static json_t *group_for(const breakdown *b, const json_t *row)
{
    const json_t *value = row_reference(row, b->key);
    buf name = {0};
    buf_add_char(&name, value ? '=' : '-'); /* 7 and "7" are one value, as for --where */
    if (value) {
        buf plain = {0};
        json_add_plain(&plain, value);
        json_quote(&name, buf_span(&plain));
        buf_free(&plain);
    }
    json_t *group = json_member(b->groups, name.at);
    if (!group && json_object_size(b->groups) < WHATIF_MAX_TALLIED &&
        name.n <= LONGEST_GROUP_NAME) {
        group = json_pack("{sO?}", "value", value);
        json_object_update_new(group, group_new());
        json_object_set_new(b->groups, name.at, group);
    }
    buf_free(&name);
    return group ? group : b->others;
}

void whatif_tally_add(whatif_tally *t, const json_t *row)
{
    json_t *pair = json_is_true(json_member(row, "changed")) ? transition_of(row) : NULL;
    add_to_group(t->all, row, pair, &t->transitions);
    vec_foreach (breakdown, b, &t->by)
        add_to_group(group_for(b, row), row, pair, &b->transitions);
    json_decref(pair);

    const char *skipped = json_span(json_member(row, "skipped")).at;
    if (json_member(t->skipped_as, skipped)) {
        count(t->skipped_as, skipped);
        if (json_member(row, "reason") && !json_member(t->reasons, skipped))
            json_object_set(t->reasons, skipped, json_member(row, "reason"));
    }
    for (size_t i = 0; i < CAVEATS; i++)
        if (json_lists(json_member(row, "caveats"), caveat_terms[i].name))
            count(t->caveats, caveat_terms[i].name);
}

/* ---- Writing ---- */

typedef struct {
    size_t weight;
    const char *key;
    json_t *value;
} ranked;

static int heaviest_first(const void *a, const void *b)
{
    const ranked *x = a, *y = b;
    if (x->weight != y->weight)
        return x->weight > y->weight ? -1 : 1;
    return strcmp(x->key, y->key);
}

/* An object's values, as an array: by one of their counts, and then by their keys. */
static json_t *sorted_by(json_t *object, const char *weight)
{
    VEC(ranked) list = {0};
    const char *key;
    json_t *value, *sorted = json_array();
    json_object_foreach (object, key, value)
        vec_push(&list, (ranked){count_in(value, weight), key, value});
    if (list.n)
        qsort(list.at, list.n, sizeof *list.at, heaviest_first);
    vec_foreach (const ranked, r, &list)
        json_array_append(sorted, r->value);
    vec_free(&list);
    return sorted;
}

static json_t *written_group(json_t *group)
{
    json_t *copy = json_copy(group);
    json_object_set_new(copy, "transitions", sorted_by(json_member(group, "transitions"), "count"));
    return copy;
}

static json_t *written_breakdown(const breakdown *b)
{
    json_t *groups = sorted_by(b->groups, "changed");
    for (size_t i = 0; i < json_array_size(groups); i++)
        json_array_set_new(groups, i, written_group(json_array_get(groups, i)));
    return json_pack("{so, so, so}", "key", json_string_lossy(span_of(b->key)), "groups", groups,
                     "others", written_group(b->others));
}

void whatif_tally_write(const whatif_tally *t, json_t *summary)
{
    json_object_update_new(summary, written_group(t->all));
    json_t *by = json_array();
    vec_foreach (const breakdown, b, &t->by)
        json_array_append_new(by, written_breakdown(b));
    bool exact = true;
    for (size_t i = 0; i < CAVEATS; i++)
        exact &= !count_in(t->caveats, caveat_terms[i].name);
    json_object_update_new(summary,
                           json_pack("{so, sO, sO, sb, sO}", "by", by, "skipped_as", t->skipped_as,
                                     "reasons", t->reasons, "exact", exact, "caveats", t->caveats));
}
