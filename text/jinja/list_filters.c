/* The filters that work through the items of a value. Since map and select call other filters and
 * tests by name, the look-up by name is here too. */
#include "base/number.h"
#include "text/jinja/access.h"
#include "text/jinja/builtin.h"
#include "text/jinja/compare.h"
#include "text/jinja/loop.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/unicode.h"

/* Takes the text before the next `separator` into *part; false once nothing is left. */
static bool take_part(jinja_state *s, span *rest, const char *separator, span *part)
{
    if (!rest->at)
        return false;
    const char *found = jinja_find(s, *rest, span_of(separator));
    *part = found ? span_between(*rest, 0, (size_t)(found - rest->at)) : *rest;
    *rest = found ? span_between(*rest, part->n + 1, rest->n) : (span){0};
    return true;
}

/* Follows a filter's `attribute` argument, such as "function.name" or "calls.0", from `item`. */
static value follow_or(jinja_state *s, value item, value path, value fallback)
{
    if (path.kind != V_STRING)
        return jv_is_given(path) ? jv_item(s, item, path) : item;
    for (span rest = path.text, part; take_part(s, &rest, ".", &part);) {
        uint64_t index;
        item = jv_item(s, item,
                       decimal_parse(part, &index) ? jv_int((int64_t)index) : jv_string(part));
        if (item.kind == V_UNDEFINED && jv_is_given(fallback))
            item = fallback;
    }
    return item;
}

static value follow(jinja_state *s, value item, value path)
{
    return follow_or(s, item, path, jv_none());
}

/* What an item is sorted or told apart by. */
static value key_of(jinja_state *s, value item, value case_sensitive, value path)
{
    value key = follow(s, item, path);
    if (key.kind == V_STRING && !jv_truth(case_sensitive))
        return jinja_recase(s, key.text, CASE_LOWER);
    return key;
}

static value run_length(jinja_state *s, const arguments *a)
{
    value v = a->self;
    if (v.kind == V_STRING)
        return jv_int((int64_t)jinja_length(s, v.text));
    if (v.kind == V_LOOP)
        return jinja_loop_attribute(s, v.loop, span_of("length"));
    if (v.kind == V_ITERATOR || !(jv_has_seq(v) || v.kind == V_DICT || v.kind == V_UNDEFINED))
        jv_mismatch(s, "something with a length", v);
    return jv_int((int64_t)jv_iterate(s, v).n);
}

static value run_list(jinja_state *s, const arguments *a)
{
    return jv_sequence(s, V_LIST, jv_iterate(s, a->self));
}

static value run_end(jinja_state *s, const arguments *a)
{
    bool first = a->callee->variant == SIDE_LEFT;
    if (a->self.kind == V_STRING)
        return jv_item(s, first ? jv_string(a->self.text) : a->self, jv_int(first ? 0 : -1));
    if (a->self.kind == V_ITERATOR && !first)
        jv_mismatch(s, "something that can be reversed", a->self);
    sequence q = jv_iterate(s, a->self);
    if (a->self.kind == V_ITERATOR)
        *a->self.seq = jv_skip(q, 1);
    return q.n ? jv_at(&q, first ? 0 : q.n - 1) : jv_undefined(span_of(a->callee->name));
}

static value run_reverse(jinja_state *s, const arguments *a)
{
    bool is_text = a->self.kind == V_STRING;
    value unset = {0};
    value result = jv_slice(s, is_text ? a->self : run_list(s, a), unset, unset, jv_int(-1));
    if (!is_text && a->self.kind != V_ITERATOR)
        result.kind = V_ITERATOR;
    return result;
}

static sequence entries_of(jinja_state *s, value v)
{
    if (v.kind != V_DICT)
        jv_mismatch(s, "a dict", v);
    return jv_entries(s, v.dict);
}

static value run_items(jinja_state *s, const arguments *a)
{
    if (a->self.kind == V_UNDEFINED)
        return jv_empty(s, V_ITERATOR);
    return jv_sequence(s, V_ITERATOR, entries_of(s, a->self));
}

/* The items of a->self, each followed along `path`. */
static sequence followed(jinja_state *s, const arguments *a, value path, value fallback)
{
    sequence q = jv_iterate(s, a->self);
    value list = jv_empty(s, V_LIST);
    for (size_t i = 0; i < q.n; i++)
        jv_push(s, list, follow_or(s, jv_at(&q, i), path, fallback));
    return *list.seq;
}

static value run_join(jinja_state *s, const arguments *a)
{
    sequence items = followed(s, a, a->at[1], jv_none());
    return jv_join(s, &items, jv_str(s, jv_or(a->at[0], jv_literal(""))).text);
}

static value run_sum(jinja_state *s, const arguments *a)
{
    sequence items = followed(s, a, a->at[0], jv_none());
    value sum = jv_or(a->at[1], jv_int(0));
    for (size_t i = 0; i < items.n; i++)
        sum = jv_binary(s, OP_ADD, sum, jv_at(&items, i));
    return sum;
}

/* Calls the filter or test named by argument `at`, with the arguments after that. */
static value delegate(jinja_state *s, const arguments *a, size_t at, bool is_test, value item)
{
    const builtin *callee = jinja_require(s, jv_as_text(s, a->at[at]), is_test);
    arguments rest = {.self = item, .at = a->at + at + 1, .n = a->n - at - 1, .named = a->named};
    return jinja_invoke(s, callee, rest);
}

static value run_map(jinja_state *s, const arguments *a)
{
    value result = jv_empty(s, V_ITERATOR);
    if (!jv_truth(a->self))
        return result;
    if (a->n == 0) {
        value path = jv_lookup(s, a->named, jv_literal("attribute"));
        value fallback = jv_lookup(s, a->named, jv_literal("default"));
        if (path.kind == V_ABSENT || a->named->n != (fallback.kind == V_ABSENT ? 1u : 2u))
            jinja_fail(s, "map needs a filter's name, or an attribute and perhaps a default");
        *result.seq = followed(s, a, path, fallback);
        return result;
    }
    sequence q = jv_iterate(s, a->self);
    for (size_t i = 0; i < q.n; i++)
        jv_push(s, result, delegate(s, a, 0, false, jv_at(&q, i)));
    return result;
}

enum { SELECT_REJECTS = 1, SELECT_BY_ATTRIBUTE = 2 };

static value run_select(jinja_state *s, const arguments *a)
{
    value result = jv_empty(s, V_ITERATOR);
    if (!jv_truth(a->self))
        return result;
    bool rejects = a->callee->variant & SELECT_REJECTS;
    size_t test_at = a->callee->variant & SELECT_BY_ATTRIBUTE ? 1 : 0;
    if (a->n < test_at)
        jinja_fail(s, "%s needs an attribute's name", a->callee->name);
    sequence q = jv_iterate(s, a->self);
    for (size_t i = 0; i < q.n; i++) {
        value item = jv_at(&q, i), tested = test_at ? follow(s, item, a->at[0]) : item;
        jinja_spend(s, 1);
        if (jv_truth(a->n > test_at ? delegate(s, a, test_at, true, tested) : tested) != rejects)
            jv_push(s, result, item);
    }
    return result;
}

/* `paths` may name several attributes, as in "age,name". */
static value sort_key(jinja_state *s, value item, value case_sensitive, value paths)
{
    value keys = jv_empty(s, V_LIST);
    if (paths.kind != V_STRING)
        jv_push(s, keys, key_of(s, item, case_sensitive, paths));
    else
        for (span rest = paths.text, path; take_part(s, &rest, ",", &path);)
            jv_push(s, keys, key_of(s, item, case_sensitive, jv_string(path)));
    return keys;
}

static value sorted(jinja_state *s, sequence q, value reverse, value case_sensitive, value paths)
{
    dict_entry *entries = jinja_new(s, q.n, sizeof *entries);
    for (size_t i = 0; i < q.n; i++)
        entries[i] = (dict_entry){sort_key(s, jv_at(&q, i), case_sensitive, paths), jv_at(&q, i)};
    jv_sort(s, entries, q.n, jv_truth(reverse));
    value result = jv_empty(s, V_LIST);
    for (size_t i = 0; i < q.n; i++)
        jv_push(s, result, entries[i].item);
    return result;
}

static value run_sort(jinja_state *s, const arguments *a)
{
    return sorted(s, jv_iterate(s, a->self), a->at[0], a->at[1], a->at[2]);
}

static value run_dictsort(jinja_state *s, const arguments *a)
{
    span by = jv_as_text(s, jv_or(a->at[1], jv_literal("key")));
    if (!span_is(by, "key") && !span_is(by, "value"))
        jinja_fail(s, "dictsort sorts by key or by value");
    return sorted(s, entries_of(s, a->self), a->at[2], a->at[0], jv_int(span_is(by, "value")));
}

static value run_unique(jinja_state *s, const arguments *a)
{
    sequence q = jv_iterate(s, a->self);
    value result = jv_empty(s, V_ITERATOR);
    dict seen = {0};
    for (size_t i = 0; i < q.n; i++) {
        jv_store(s, &seen, key_of(s, jv_at(&q, i), a->at[0], a->at[1]), jv_none());
        if (seen.n > result.seq->n)
            jv_push(s, result, jv_at(&q, i));
    }
    return result;
}

static value run_extreme(jinja_state *s, const arguments *a)
{
    sequence q = jv_iterate(s, a->self);
    dict_entry best = {.item = jv_undefined(span_of(a->callee->name))};
    jinja_spend(s, q.n);
    for (size_t i = 0; i < q.n; i++) {
        value key = key_of(s, jv_at(&q, i), a->at[0], a->at[1]);
        if (i == 0 || jv_compare(s, a->callee->variant, key, best.key))
            best = (dict_entry){key, jv_at(&q, i)};
    }
    return best.item;
}

static value run_batch(jinja_state *s, const arguments *a)
{
    sequence q = jv_iterate(s, a->self);
    int64_t size = jv_as_whole(s, a->at[0]);
    if (size < 1)
        jinja_refuse(s, "a batch of fewer than one item");
    value batches = jv_empty(s, V_ITERATOR);
    for (size_t i = 0; i < q.n;) {
        value batch = jv_empty(s, V_LIST);
        for (; (int64_t)batch.seq->n < size && (i < q.n || jv_is_given(a->at[1])); i++)
            jv_push(s, batch, i < q.n ? jv_at(&q, i) : a->at[1]);
        jv_push(s, batches, batch);
    }
    return batches;
}

static const builtin list_filters[] = {
    {"length", run_length, "", 0, 0},
    {"count", run_length, "", 0, 0},
    {"list", run_list, "", 0, 0},
    {"first", run_end, "", 0, SIDE_LEFT},
    {"last", run_end, "", 0, SIDE_RIGHT},
    {"reverse", run_reverse, "", 0, 0},
    {"items", run_items, "", 0, 0},
    {"join", run_join, "d attribute", 0, 0},
    {"sum", run_sum, "attribute start", 0, 0},
    {"map", run_map, NULL, 0, 0},
    {"select", run_select, NULL, 0, 0},
    {"reject", run_select, NULL, 0, SELECT_REJECTS},
    {"selectattr", run_select, NULL, 0, SELECT_BY_ATTRIBUTE},
    {"rejectattr", run_select, NULL, 0, SELECT_BY_ATTRIBUTE | SELECT_REJECTS},
    {"sort", run_sort, "reverse case_sensitive attribute", 0, 0},
    {"dictsort", run_dictsort, "case_sensitive by reverse", 0, 0},
    {"unique", run_unique, "case_sensitive attribute", 0, 0},
    {"min", run_extreme, "case_sensitive attribute", 0, CMP_LT},
    {"max", run_extreme, "case_sensitive attribute", 0, CMP_GT},
    {"batch", run_batch, "linecount fill_with", 1, 0},
    {0},
};

const builtin *jinja_find_filter(span name)
{
    const builtin *found = jinja_find_builtin(jinja_text_filters, name);
    if (!found)
        found = jinja_find_builtin(list_filters, name);
    return found ? found : jinja_find_builtin(jinja_number_filters, name);
}

const builtin *jinja_require(jinja_state *s, span name, bool is_test)
{
    const builtin *found =
        is_test ? jinja_find_builtin(jinja_tests, name) : jinja_find_filter(name);
    if (!found)
        jinja_refuse(s, "the %s '%.*s'", is_test ? "test" : "filter", JINJA_QUOTE(name));
    return found;
}
