/* Statements. */
#include "text/jinja/render.h"

#include "text/jinja/loop.h"
#include "text/jinja/print.h"
#include "text/jinja/renderer.h"

typedef enum { FLOW_ON, FLOW_BREAK, FLOW_CONTINUE } flow;

static flow execute(renderer *r, scope *in, const jinja_node *statements);

static void assign(renderer *r, scope *in, const jinja_node *target, value v)
{
    if (target->kind == NODE_NAME) {
        jv_store(r->s, &in->variables, target->constant, v);
    } else if (target->kind == NODE_ATTRIBUTE) {
        value owner = jinja_evaluate(r, in, target->left);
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

value jinja_capture(renderer *r, scope *inner, const jinja_node *body)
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
        assign(r, inner, set->left, jinja_evaluate(r, in, set->right));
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
    bool accepted = jv_truth(jinja_evaluate(c->r, inner, c->node->condition));
    scope_close(c->r, inner);
    return accepted;
}

static jinja_loop *start_loop(renderer *r, scope *in, const jinja_node *node)
{
    sequence items = jv_iterate(r->s, jinja_evaluate(r, in, node->right));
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
        span text = jv_str(r->s, jinja_evaluate(r, in, node->left)).text;
        jv_add_span(r->s, &r->out, text);
        return FLOW_ON;
    }
    case NODE_SET:
        assign(r, in, node->left, jinja_evaluate(r, in, node->right));
        return FLOW_ON;
    case NODE_IF:
        for (const jinja_node *branch = node->list; branch; branch = branch->next)
            if (!branch->condition || jv_truth(jinja_evaluate(r, in, branch->condition)))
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
