/* Calls: their arguments, and macros. */
#include "text/jinja/access.h"
#include "text/jinja/renderer.h"

enum { FEW_ARGUMENTS = 4 }; /* this many need no allocation */

struct jinja_closure {
    const jinja_node *lambda;
    scope *outer;
};

static void add_named(renderer *r, arguments *a, value name, value item)
{
    if (!a->named)
        a->named = jv_mapping(r->s, V_DICT).dict;
    span text = jv_as_text(r->s, name);
    if (jv_lookup(r->s, a->named, name).kind != V_ABSENT)
        jinja_fail(r->s, "the argument '%.*s' is given twice", JINJA_QUOTE(text));
    jv_store(r->s, a->named, name, item);
}

/* `few` holds the positional arguments while they fit. */
static arguments evaluate_arguments(renderer *r, scope *in, const jinja_node *call,
                                    value few[FEW_ARGUMENTS])
{
    arguments a = {0};
    sequence positional = {.items = few, .stride = 1};
    for (const jinja_node *node = call->list; node; node = node->next) {
        bool spread = node->kind == NODE_SPREAD;
        value v = jinja_evaluate(r, in, spread || node->kind == NODE_KEYWORD ? node->left : node);
        if (node->kind == NODE_KEYWORD) {
            add_named(r, &a, node->constant, v);
        } else if (spread && node->op == 2) {
            if (v.kind != V_DICT)
                jv_mismatch(r->s, "a dict after **", v);
            for (size_t i = 0; i < v.dict->n; i++)
                add_named(r, &a, v.dict->entries[i].key, v.dict->entries[i].item);
        } else {
            sequence items = spread ? jv_iterate(r->s, v) : (sequence){.items = &v, .n = 1};
            for (size_t i = 0; i < items.n; i++) {
                if (positional.n < FEW_ARGUMENTS)
                    few[positional.n++] = jv_at(&items, i);
                else
                    jv_push(r->s, (value){.kind = V_LIST, .seq = &positional}, jv_at(&items, i));
            }
        }
    }
    a.at = positional.items;
    a.n = positional.n;
    r->s->line = call->line;
    return a;
}

/* Gives a macro its varargs and kwargs: the arguments that no parameter took. */
static void bind_extras(renderer *r, scope *inner, const jinja_node *lambda, const arguments *a,
                        size_t n_parameters)
{
    jinja_state *s = r->s;
    if (lambda->op & MACRO_VARARGS) {
        value rest = jv_empty(s, V_TUPLE);
        for (size_t i = n_parameters; i < a->n; i++)
            jv_push(s, rest, a->at[i]);
        jv_store(s, &inner->variables, jv_literal("varargs"), rest);
    } else if (a->n > n_parameters) {
        jinja_fail(s, "too many arguments for the macro '%.*s'",
                   JINJA_QUOTE(lambda->constant.text));
    }
    value rest = lambda->op & MACRO_KWARGS ? jv_mapping(s, V_DICT) : jv_none();
    for (size_t i = 0; a->named && i < a->named->n; i++) {
        dict_entry extra = a->named->entries[i];
        if (extra.item.kind == V_ABSENT)
            continue;
        if (rest.kind != V_DICT)
            jinja_fail(s, "the macro '%.*s' cannot take the argument '%.*s'",
                       JINJA_QUOTE(lambda->constant.text), JINJA_QUOTE(extra.key.text));
        jv_store(s, rest.dict, extra.key, extra.item);
    }
    if (rest.kind == V_DICT)
        jv_store(s, &inner->variables, jv_literal("kwargs"), rest);
}

/* Leaves V_ABSENT in the argument's place. */
static value take_named(renderer *r, const arguments *a, value name)
{
    value found = jv_lookup(r->s, a->named, name);
    if (found.kind != V_ABSENT)
        jv_store(r->s, a->named, name, (value){0});
    return found;
}

static value call_macro(renderer *r, const struct jinja_closure *macro, const arguments *a)
{
    const jinja_node *lambda = macro->lambda;
    scope *inner = scope_open(r, macro->outer);
    size_t n = 0;
    for (const jinja_node *parameter = lambda->list; parameter; parameter = parameter->next, n++) {
        value name = parameter->constant, v = n < a->n ? a->at[n] : take_named(r, a, name);
        if (v.kind == V_ABSENT)
            v = parameter->left ? jinja_evaluate(r, inner, parameter->left)
                                : jv_undefined(name.text);
        jv_store(r->s, &inner->variables, name, v);
    }
    if (lambda->op & MACRO_CALLER) {
        value name = jv_literal("caller");
        jv_store(r->s, &inner->variables, name,
                 jv_or(take_named(r, a, name), jv_undefined(name.text)));
    }
    bind_extras(r, inner, lambda, a, n);
    return jinja_capture(r, inner, lambda->body);
}

value jinja_call(renderer *r, scope *in, const jinja_node *node)
{
    value few[FEW_ARGUMENTS], self = {0}, callee;
    if (node->left->kind == NODE_ATTRIBUTE) {
        span name = node->left->constant.text;
        self = jinja_evaluate(r, in, node->left->left);
        const builtin *method = jinja_find_method(self, name);
        callee = method ? (value){.kind = V_BUILTIN, .builtin = method, .self = &self}
                        : jv_attribute(r->s, self, name);
    } else {
        callee = jinja_evaluate(r, in, node->left);
    }
    arguments a = evaluate_arguments(r, in, node, few);
    if (callee.kind == V_MACRO)
        return call_macro(r, callee.macro, &a);
    if (callee.kind != V_BUILTIN)
        jv_mismatch(r->s, "something to call", callee);
    if (callee.self)
        a.self = *callee.self;
    return jinja_invoke(r->s, callee.builtin, a);
}

value jinja_call_filter(renderer *r, scope *in, const jinja_node *node, value subject)
{
    value few[FEW_ARGUMENTS];
    arguments a = evaluate_arguments(r, in, node, few);
    a.self = subject;
    const builtin *callee = node->builtin;
    if (!callee)
        callee = jinja_require(r->s, node->constant.text, node->kind == NODE_TEST);
    return jinja_invoke(r->s, callee, a);
}

value jinja_make_macro(renderer *r, scope *in, const jinja_node *node)
{
    struct jinja_closure *macro = jinja_new(r->s, 1, sizeof *macro);
    *macro = (struct jinja_closure){node, scope_capture(in)};
    return (value){.kind = V_MACRO, .macro = macro};
}
