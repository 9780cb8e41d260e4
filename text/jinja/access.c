#include "text/jinja/access.h"

#include "base/mem.h"
#include "text/jinja/builtin.h"
#include "text/jinja/loop.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/unicode.h"

/* What Python's getattr finds, or V_ABSENT. */
static value own_attribute(jinja_state *s, value v, span name)
{
    if (v.kind == V_UNDEFINED)
        jv_mismatch(s, "a value", v);
    if (v.kind == V_NAMESPACE)
        return jv_lookup(s, v.dict, jv_string(name));
    if (v.kind == V_LOOP) {
        value found = jinja_loop_attribute(s, v.loop, name);
        if (found.kind != V_ABSENT)
            return found;
    }
    const builtin *method = jinja_find_method(v, name);
    if (!method)
        return (value){0};
    if (method->variant == METHOD_MUTATES) /* the sandbox hides these */
        return jv_undefined(name);
    value *self = jinja_new(s, 1, sizeof *self);
    *self = v;
    return (value){.kind = V_BUILTIN, .builtin = method, .self = self};
}

value jv_attribute(jinja_state *s, value v, span name)
{
    value found = own_attribute(s, v, name);
    if (found.kind == V_ABSENT && v.kind == V_DICT)
        found = jv_lookup(s, v.dict, jv_string(name));
    return jv_or(found, jv_undefined(name));
}

static value substring(value string, size_t start, size_t end)
{
    string.text = span_between(string.text, start, end);
    return string;
}

static value character_at(jinja_state *s, value string, int64_t index)
{
    size_t start = jinja_offset(s, string.text, index);
    size_t end =
        index == -1 ? string.text.n : jinja_offset(s, string.text, index + (index < INT64_MAX));
    return start < end ? substring(string, start, end) : (value){0};
}

static bool is_indexed(value v)
{
    return jv_is_list(v) || v.kind == V_RANGE;
}

static value own_item(jinja_state *s, value v, value key)
{
    if (v.kind == V_UNDEFINED)
        jv_mismatch(s, "a value", v);
    if (v.kind == V_DICT && key.kind != V_LIST && key.kind != V_DICT)
        return jv_lookup(s, v.dict, key);
    if (v.kind == V_STRING && jv_is_whole(key))
        return character_at(s, v, key.whole);
    if (is_indexed(v) && jv_is_whole(key)) {
        int64_t n = (int64_t)v.seq->n, index = key.whole < 0 ? key.whole + n : key.whole;
        if (index >= 0 && index < n)
            return jv_at(v.seq, (size_t)index);
    }
    return (value){0};
}

value jv_item(jinja_state *s, value v, value key)
{
    value found = own_item(s, v, key);
    if (found.kind != V_ABSENT)
        return found;
    if (key.kind == V_STRING)
        return jv_or(own_attribute(s, v, key.text), jv_undefined(key.text));
    return jv_undefined(key.kind == V_INT ? jv_str(s, key).text : span_of("the item"));
}

static int64_t slice_bound(jinja_state *s, value bound, int64_t n, bool backwards, int64_t unset)
{
    if (!jv_is_given(bound))
        return unset;
    int64_t index = jv_as_whole(s, bound);
    return index < 0 ? MAX(index + n, -(int64_t)backwards) : MIN(index, n - backwards);
}

static sequence slice_items(jinja_state *s, sequence q, value start, value stop, int64_t step)
{
    int64_t n = (int64_t)q.n;
    bool backwards = step < 0;
    int64_t first = slice_bound(s, start, n, backwards, backwards ? n - 1 : 0);
    int64_t end = slice_bound(s, stop, n, backwards, backwards ? -1 : n);
    int64_t distance = backwards ? first - end : end - first;
    if (distance <= 0)
        return (sequence){.stride = 1};
    q = jv_skip(q, (size_t)first);
    q.n = 1 + (size_t)llabs((distance - 1) / step);
    if (q.n > 1)
        q.stride *= step;
    return q;
}

static size_t text_bound(jinja_state *s, span text, value bound, size_t unset)
{
    return jv_is_given(bound) ? jinja_offset(s, text, jv_as_whole(s, bound)) : unset;
}

value jv_slice(jinja_state *s, value v, value start, value stop, value step)
{
    int64_t stride = jv_is_given(step) ? jv_as_whole(s, step) : 1;
    if (stride == 0)
        jinja_fail(s, "a slice's step cannot be zero");
    if (is_indexed(v))
        return jv_sequence(s, v.kind, slice_items(s, *v.seq, start, stop, stride));
    if (v.kind != V_STRING)
        jv_mismatch(s, "a list or string to slice", v);
    if (stride == 1)
        return substring(v, text_bound(s, v.text, start, 0), text_bound(s, v.text, stop, v.text.n));
    sequence characters = slice_items(s, jv_iterate(s, v), start, stop, stride);
    value result = jv_join(s, &characters, span_of(""));
    result.markup = v.markup;
    return result;
}
