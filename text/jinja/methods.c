/* The methods of dicts, lists and loops. */
#include "text/jinja/builtin.h"
#include "text/jinja/loop.h"

static value run_get(jinja_state *s, const arguments *a)
{
    return jv_or(jv_lookup(s, a->self.dict, a->at[0]), jv_or(a->at[1], jv_none()));
}

enum { VIEW_KEYS, VIEW_VALUES, VIEW_ITEMS };

static value run_view(jinja_state *s, const arguments *a)
{
    static const char *const names[] = {"dict_keys", "dict_values", "dict_items"};
    int view = a->callee->variant;
    sequence q = view == VIEW_ITEMS ? jv_entries(s, a->self.dict) : jv_iterate(s, a->self);
    if (view == VIEW_VALUES && q.n)
        q.items = &a->self.dict->entries->item;
    q.view_name = names[view];
    return jv_sequence(s, V_VIEW, q);
}

/* Nothing can change a dict or list, so it serves as its own copy. */
static value run_copy(jinja_state *s, const arguments *a)
{
    (void)s;
    return a->self;
}

const builtin jinja_dict_methods[] = {
    {"get", run_get, "key default", 1, 0},
    {"items", run_view, "", 0, VIEW_ITEMS},
    {"keys", run_view, "", 0, VIEW_KEYS},
    {"values", run_view, "", 0, VIEW_VALUES},
    {"copy", run_copy, "", 0, 0},
    {.name = "fromkeys"},
    {.name = "clear", .variant = METHOD_MUTATES},
    {.name = "pop", .variant = METHOD_MUTATES},
    {.name = "popitem", .variant = METHOD_MUTATES},
    {.name = "setdefault", .variant = METHOD_MUTATES},
    {.name = "update", .variant = METHOD_MUTATES},
    {0},
};

static value run_index(jinja_state *s, const arguments *a)
{
    for (size_t i = 0; i < a->self.seq->n; i++)
        if (jv_equal(s, jv_at(a->self.seq, i), a->at[0]))
            return jv_int((int64_t)i);
    jinja_fail(s, "index did not find the item");
}

static value run_count(jinja_state *s, const arguments *a)
{
    int64_t count = 0;
    for (size_t i = 0; i < a->self.seq->n; i++)
        count += jv_equal(s, jv_at(a->self.seq, i), a->at[0]);
    return jv_int(count);
}

const builtin jinja_list_methods[] = {
    {"index", run_index, "value", 1, 0},
    {"count", run_count, "value", 1, 0},
    {"copy", run_copy, "", 0, 0},
    {.name = "append", .variant = METHOD_MUTATES},
    {.name = "clear", .variant = METHOD_MUTATES},
    {.name = "extend", .variant = METHOD_MUTATES},
    {.name = "insert", .variant = METHOD_MUTATES},
    {.name = "pop", .variant = METHOD_MUTATES},
    {.name = "remove", .variant = METHOD_MUTATES},
    {.name = "reverse", .variant = METHOD_MUTATES},
    {.name = "sort", .variant = METHOD_MUTATES},
    {0},
};

static value run_cycle(jinja_state *s, const arguments *a)
{
    if (!a->n)
        jinja_fail(s, "cycle needs something to cycle through");
    return a->at[a->self.loop->index % a->n];
}

static value run_changed(jinja_state *s, const arguments *a)
{
    value now = jv_empty(s, V_TUPLE), *last = &a->self.loop->last_changed;
    for (size_t i = 0; i < a->n; i++)
        jv_push(s, now, a->at[i]);
    bool changed = !jv_equal(s, now, *last);
    *last = now;
    return jv_bool(changed);
}

const builtin jinja_loop_methods[] = {
    {"cycle", run_cycle, NULL, 0, 0},
    {"changed", run_changed, NULL, 0, 0},
    {0},
};
