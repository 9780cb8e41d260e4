/* The interpreter. Expressions, calls and statements are one recursion: a call runs a macro's
 * statements, which evaluate expressions. */
#include "text/jinja/render.h"

#include "text/jinja/access.h"
#include "text/jinja/compare.h"
#include "text/jinja/loop.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"

/* The variables of the template, a macro call, a block or one turn of a loop. */
typedef struct scope {
    dict variables;
    struct scope *outer;
    bool captured; /* a macro or a loop's condition holds it, so it is never reused */
} scope;

typedef struct {
    jinja_state *s;
    value out;
    scope *spare; /* chained through `outer`; reuse keeps nested loops from filling the arena */
} renderer;

static value evaluate(renderer *r, scope *in, const jinja_node *node);
static value capture(renderer *r, scope *inner, const jinja_node *body);

/* Scopes. */

static void scope_clear(scope *in)
{
    in->variables.n = 0;
    in->variables.slots = NULL;
}

static scope *scope_open(renderer *r, scope *outer)
{
    scope *inner = r->spare;
    if (inner)
        r->spare = inner->outer;
    else
        inner = jinja_new(r->s, 1, sizeof *inner);
    inner->outer = outer;
    return inner;
}

static void scope_close(renderer *r, scope *inner)
{
    if (inner->captured)
        return;
    scope_clear(inner);
    inner->outer = r->spare;
    r->spare = inner;
}

/* Keeps `in` and those around it for as long as the state lasts, and returns it. */
static scope *scope_capture(scope *in)
{
    for (scope *held = in; held && !held->captured; held = held->outer)
        held->captured = true;
    return in;
}

/* The innermost variable of that name, else the global function, else an undefined value. */
static value scope_look_up(renderer *r, const scope *in, value name)
{
    for (; in; in = in->outer, jinja_spend(r->s, 1)) {
        value found = jv_lookup(r->s, &in->variables, name);
        if (found.kind != V_ABSENT)
            return found;
    }
    const builtin *global = jinja_find_builtin(jinja_globals, name.text);
    return global ? (value){.kind = V_BUILTIN, .builtin = global} : jv_undefined(name.text);
}

/* Calls. */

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
        value v = evaluate(r, in, spread || node->kind == NODE_KEYWORD ? node->left : node);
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
            v = parameter->left ? evaluate(r, inner, parameter->left) : jv_undefined(name.text);
        jv_store(r->s, &inner->variables, name, v);
    }
    if (lambda->op & MACRO_CALLER) {
        value name = jv_literal("caller");
        jv_store(r->s, &inner->variables, name,
                 jv_or(take_named(r, a, name), jv_undefined(name.text)));
    }
    bind_extras(r, inner, lambda, a, n);
    return capture(r, inner, lambda->body);
}

static value evaluate_call(renderer *r, scope *in, const jinja_node *node)
{
    value few[FEW_ARGUMENTS], self = {0}, callee;
    if (node->left->kind == NODE_ATTRIBUTE) {
        span name = node->left->constant.text;
        self = evaluate(r, in, node->left->left);
        const builtin *method = jinja_find_method(self, name);
        callee = method ? (value){.kind = V_BUILTIN, .builtin = method, .self = &self}
                        : jv_attribute(r->s, self, name);
    } else {
        callee = evaluate(r, in, node->left);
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

/* `node` is a filter or a test. */
static value call_filter(renderer *r, scope *in, const jinja_node *node, value subject)
{
    value few[FEW_ARGUMENTS];
    arguments a = evaluate_arguments(r, in, node, few);
    a.self = subject;
    const builtin *callee = node->builtin;
    if (!callee)
        callee = jinja_require(r->s, node->constant.text, node->kind == NODE_TEST);
    return jinja_invoke(r->s, callee, a);
}

static value make_macro(renderer *r, scope *in, const jinja_node *node)
{
    struct jinja_closure *macro = jinja_new(r->s, 1, sizeof *macro);
    *macro = (struct jinja_closure){node, scope_capture(in)};
    return (value){.kind = V_MACRO, .macro = macro};
}

/* Expressions. */

static value evaluate_list(renderer *r, scope *in, const jinja_node *node)
{
    value list = jv_empty(r->s, node->kind == NODE_LIST ? V_LIST : V_TUPLE);
    for (const jinja_node *item = node->list; item; item = item->next)
        jv_push(r->s, list, evaluate(r, in, item));
    return list;
}

static value evaluate_dict(renderer *r, scope *in, const jinja_node *node)
{
    value result = jv_mapping(r->s, V_DICT);
    for (const jinja_node *entry = node->list; entry; entry = entry->next->next) {
        value key = evaluate(r, in, entry);
        jv_store(r->s, result.dict, key, evaluate(r, in, entry->next));
    }
    return result;
}

static value evaluate_slice(renderer *r, scope *in, const jinja_node *node, value subject)
{
    value start = evaluate(r, in, node->list);
    value stop = evaluate(r, in, node->list->next);
    return jv_slice(r->s, subject, start, stop, evaluate(r, in, node->list->next->next));
}

static value evaluate_comparison(renderer *r, scope *in, const jinja_node *node, value left)
{
    for (const jinja_node *operand = node->list; operand; operand = operand->next) {
        value right = evaluate(r, in, operand->left);
        if (!jv_compare(r->s, operand->op, left, right))
            return jv_bool(false);
        left = right;
    }
    return jv_bool(true);
}

/* The kinds of node that start by evaluating their left side. */
static value evaluate_operation(renderer *r, scope *in, const jinja_node *node)
{
    value left = evaluate(r, in, node->left);
    switch (node->kind) {
    case NODE_ATTRIBUTE:
        return jv_attribute(r->s, left, node->constant.text);
    case NODE_ITEM:
        return jv_item(r->s, left, evaluate(r, in, node->right));
    case NODE_SLICE:
        return evaluate_slice(r, in, node, left);
    case NODE_FILTER:
    case NODE_TEST:
        return call_filter(r, in, node, left);
    case NODE_SIGN:
        return jv_signed(r->s, left, node->op);
    case NODE_NOT:
        return jv_bool(!jv_truth(left));
    case NODE_AND:
    case NODE_OR:
        return jv_truth(left) == (node->kind == NODE_OR) ? left : evaluate(r, in, node->right);
    case NODE_COMPARE:
        return evaluate_comparison(r, in, node, left);
    default:
        return jv_binary(r->s, node->op, left, evaluate(r, in, node->right));
    }
}

static value evaluate_kind(renderer *r, scope *in, const jinja_node *node)
{
    switch (node->kind) {
    case NODE_LITERAL:
        return node->constant;
    case NODE_NAME:
        return scope_look_up(r, in, node->constant);
    case NODE_LIST:
    case NODE_TUPLE:
        return evaluate_list(r, in, node);
    case NODE_DICT:
        return evaluate_dict(r, in, node);
    case NODE_CALL:
        return evaluate_call(r, in, node);
    case NODE_CAPTURE:
        return capture(r, scope_open(r, in), node->body);
    case NODE_LAMBDA:
        return make_macro(r, in, node);
    case NODE_CONDITIONAL:
        if (jv_truth(evaluate(r, in, node->condition)))
            return evaluate(r, in, node->left);
        return node->right ? evaluate(r, in, node->right) : jv_undefined(span_of("else"));
    default:
        return evaluate_operation(r, in, node);
    }
}

static value evaluate(renderer *r, scope *in, const jinja_node *node)
{
    r->s->line = node->line;
    jinja_descend(r->s);
    value result = evaluate_kind(r, in, node);
    jinja_ascend(r->s);
    r->s->line = node->line;
    return result;
}

/* Statements. */

typedef enum { FLOW_ON, FLOW_BREAK, FLOW_CONTINUE } flow;

static flow execute(renderer *r, scope *in, const jinja_node *statements);

static void assign(renderer *r, scope *in, const jinja_node *target, value v)
{
    if (target->kind == NODE_NAME) {
        jv_store(r->s, &in->variables, target->constant, v);
    } else if (target->kind == NODE_ATTRIBUTE) {
        value owner = evaluate(r, in, target->left);
        if (owner.kind != V_NAMESPACE)
            jv_mismatch(r->s, "a namespace to assign to", owner);
        jv_store(r->s, owner.dict, target->constant, v);
    } else {
        sequence items = jv_iterate(r->s, v);
        const jinja_node *part = target->list;
        size_t i = 0;
        for (; part && i < items.n; part = part->next)
            assign(r, in, part, jv_at(&items, i++));
        if (part || i < items.n)
            jinja_fail(r->s, "too %s values to unpack", part ? "few" : "many");
    }
}

/* What `body` prints. Closes `inner`. */
static value capture(renderer *r, scope *inner, const jinja_node *body)
{
    value outer_text = r->out;
    r->out = jv_literal("");
    execute(r, inner, body);
    scope_close(r, inner);
    value text = r->out;
    r->out = outer_text;
    return text;
}

/* Runs `body` in a scope of its own, which starts with the NODE_SET nodes in `settings`. */
static flow execute_block(renderer *r, scope *in, const jinja_node *settings,
                          const jinja_node *body)
{
    scope *inner = scope_open(r, in);
    for (const jinja_node *set = settings; set; set = set->next)
        assign(r, inner, set->left, evaluate(r, in, set->right));
    flow result = execute(r, inner, body);
    scope_close(r, inner);
    return result;
}

typedef struct {
    renderer *r;
    scope *in;
    const jinja_node *node;
} loop_condition;

static bool loop_accepts(void *context, value item)
{
    const loop_condition *c = context;
    scope *inner = scope_open(c->r, c->in);
    assign(c->r, inner, c->node->left, item);
    bool accepted = jv_truth(evaluate(c->r, inner, c->node->condition));
    scope_close(c->r, inner);
    return accepted;
}

static jinja_loop *start_loop(renderer *r, scope *in, const jinja_node *node)
{
    sequence items = jv_iterate(r->s, evaluate(r, in, node->right));
    if (!node->condition)
        return jinja_loop_new(r->s, items, NULL, NULL);
    loop_condition *condition = jinja_new(r->s, 1, sizeof *condition);
    *condition = (loop_condition){r, scope_capture(in), node};
    return jinja_loop_new(r->s, items, loop_accepts, condition);
}

static flow execute_for(renderer *r, scope *in, const jinja_node *node)
{
    jinja_loop *loop = start_loop(r, in, node);
    scope *inner = scope_open(r, in);
    bool finished_a_turn = false; /* in Jinja2, `else` runs unless some turn reached its end */
    flow last = FLOW_ON;
    for (size_t i = 0; last != FLOW_BREAK && jinja_loop_has(r->s, loop, i); i++) {
        loop->index = i;
        scope_clear(inner);
        assign(r, inner, node->left, jv_at(&loop->items, i));
        jv_store(r->s, &inner->variables, jv_literal("loop"),
                 (value){.kind = V_LOOP, .loop = loop});
        last = execute(r, inner, node->body);
        finished_a_turn |= last == FLOW_ON;
    }
    scope_close(r, inner);
    return finished_a_turn ? FLOW_ON : execute_block(r, in, NULL, node->list);
}

static flow execute_one(renderer *r, scope *in, const jinja_node *node)
{
    switch (node->kind) {
    case NODE_PRINT: {
        span text = jv_str(r->s, evaluate(r, in, node->left)).text;
        jv_add_span(r->s, &r->out, text);
        return FLOW_ON;
    }
    case NODE_SET:
        assign(r, in, node->left, evaluate(r, in, node->right));
        return FLOW_ON;
    case NODE_IF:
        for (const jinja_node *branch = node->list; branch; branch = branch->next)
            if (!branch->condition || jv_truth(evaluate(r, in, branch->condition)))
                return execute(r, in, branch->body);
        return FLOW_ON;
    case NODE_FOR:
        return execute_for(r, in, node);
    case NODE_WITH:
        return execute_block(r, in, node->list, node->body);
    default:
        return node->kind == NODE_BREAK ? FLOW_BREAK : FLOW_CONTINUE;
    }
}

static flow execute(renderer *r, scope *in, const jinja_node *statements)
{
    flow result = FLOW_ON;
    jinja_descend(r->s);
    for (const jinja_node *node = statements; node && result == FLOW_ON; node = node->next)
        result = execute_one(r, in, node);
    jinja_ascend(r->s);
    return result;
}

span jinja_render(jinja_state *s, const jinja_node *statements, const dict *variables)
{
    renderer r = {.s = s, .out = jv_literal("")};
    scope given = {.variables = *variables};
    execute_block(&r, &given, NULL, statements);
    s->line = 0;
    return r.out.text;
}
