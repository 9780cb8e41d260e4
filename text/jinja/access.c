#include "text/jinja/access.h"

#include "text/jinja/builtin.h"
#include "text/jinja/loop.h"
#include "text/jinja/print.h"
#include "text/jinja/unicode.h"

const builtin *jinja_find_method(value owner, span name)
{
    const builtin *table = owner.kind == V_STRING ? jinja_string_methods
                           : owner.kind == V_DICT ? jinja_dict_methods
                           : owner.kind == V_LOOP ? jinja_loop_methods
                           : jv_is_list(owner)    ? jinja_list_methods
                                                  : NULL;
    return table ? jinja_find_builtin(table, name) : NULL;
}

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

static value character_at(jinja_state *s, value string, int64_t index)
{
    size_t start = jinja_offset(s, string.text, index);
    size_t end =
        index == -1 ? string.text.n : jinja_offset(s, string.text, index + (index < INT64_MAX));
    string.text = span_between(string.text, start, end);
    return start < end ? string : (value){0};
}

static value own_item(jinja_state *s, value v, value key)
{
    if (v.kind == V_UNDEFINED)
        jv_mismatch(s, "a value", v);
    if (v.kind == V_DICT && key.kind != V_LIST && key.kind != V_DICT)
        return jv_lookup(s, v.dict, key);
    if (v.kind == V_STRING && jv_is_whole(key))
        return character_at(s, v, key.whole);
    if (jv_is_indexed(v) && jv_is_whole(key)) {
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
