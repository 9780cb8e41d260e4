/* Expressions. */
#include "text/jinja/access.h"
#include "text/jinja/compare.h"
#include "text/jinja/operators.h"
#include "text/jinja/renderer.h"

static value evaluate_list(renderer *r, scope *in, const jinja_node *node)
{
    value list = jv_empty(r->s, node->kind == NODE_LIST ? V_LIST : V_TUPLE);
    for (const jinja_node *item = node->list; item; item = item->next)
        jv_push(r->s, list, jinja_evaluate(r, in, item));
    return list;
}

static value evaluate_dict(renderer *r, scope *in, const jinja_node *node)
{
    value result = jv_mapping(r->s, V_DICT);
    for (const jinja_node *entry = node->list; entry; entry = entry->next->next) {
        value key = jinja_evaluate(r, in, entry);
        jv_store(r->s, result.dict, key, jinja_evaluate(r, in, entry->next));
    }
    return result;
}

static value evaluate_slice(renderer *r, scope *in, const jinja_node *node, value subject)
{
    value start = jinja_evaluate(r, in, node->list);
    value stop = jinja_evaluate(r, in, node->list->next);
    return jv_slice(r->s, subject, start, stop, jinja_evaluate(r, in, node->list->next->next));
}

static value evaluate_comparison(renderer *r, scope *in, const jinja_node *node, value left)
{
    for (const jinja_node *operand = node->list; operand; operand = operand->next) {
        value right = jinja_evaluate(r, in, operand->left);
        if (!jv_compare(r->s, operand->op, left, right))
            return jv_bool(false);
        left = right;
    }
    return jv_bool(true);
}

/* The kinds of node that start by evaluating their left side. */
static value evaluate_operation(renderer *r, scope *in, const jinja_node *node)
{
    value left = jinja_evaluate(r, in, node->left);
    switch (node->kind) {
    case NODE_ATTRIBUTE:
        return jv_attribute(r->s, left, node->constant.text);
    case NODE_ITEM:
        return jv_item(r->s, left, jinja_evaluate(r, in, node->right));
    case NODE_SLICE:
        return evaluate_slice(r, in, node, left);
    case NODE_FILTER:
    case NODE_TEST:
        return jinja_call_filter(r, in, node, left);
    case NODE_SIGN:
        return jv_signed(r->s, left, node->op);
    case NODE_NOT:
        return jv_bool(!jv_truth(left));
    case NODE_AND:
    case NODE_OR:
        return jv_truth(left) == (node->kind == NODE_OR) ? left
                                                         : jinja_evaluate(r, in, node->right);
    case NODE_COMPARE:
        return evaluate_comparison(r, in, node, left);
    default:
        return jv_binary(r->s, node->op, left, jinja_evaluate(r, in, node->right));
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
        return jinja_call(r, in, node);
    case NODE_CAPTURE:
        return jinja_capture(r, scope_open(r, in), node->body);
    case NODE_LAMBDA:
        return jinja_make_macro(r, in, node);
    case NODE_CONDITIONAL:
        if (jv_truth(jinja_evaluate(r, in, node->condition)))
            return jinja_evaluate(r, in, node->left);
        return node->right ? jinja_evaluate(r, in, node->right) : jv_undefined(span_of("else"));
    default:
        return evaluate_operation(r, in, node);
    }
}

value jinja_evaluate(renderer *r, scope *in, const jinja_node *node)
{
    r->s->line = node->line;
    jinja_descend(r->s);
    value result = evaluate_kind(r, in, node);
    jinja_ascend(r->s);
    r->s->line = node->line;
    return result;
}
