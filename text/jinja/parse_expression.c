/* Expressions, by recursive descent, from the tightest binding to the loosest. */
#include "base/mem.h"
#include "text/jinja/compare.h"
#include "text/jinja/operators.h"
#include "text/jinja/parser.h"

jinja_node *jinja_node_new(jinja_parser *p, node_kind kind, jinja_node *left)
{
    jinja_node *node = jinja_new(p->s, 1, sizeof *node);
    node->kind = kind;
    node->line = p->s->line;
    node->left = left;
    return node;
}

static bool is_spelled(const jinja_token *token, const char *spelling)
{
    return (token->kind == TOKEN_SYMBOL || token->kind == TOKEN_NAME) &&
           span_is(token->text, spelling);
}

bool jinja_sees(const jinja_parser *p, const char *spelling)
{
    return is_spelled(p->next, spelling);
}

static const jinja_token *take(jinja_parser *p)
{
    p->s->line = p->next->line;
    return p->next++;
}

bool jinja_accept(jinja_parser *p, const char *spelling)
{
    return jinja_sees(p, spelling) && take(p);
}

void jinja_unexpected(jinja_parser *p, const char *wanted)
{
    const char *quote = p->next->kind == TOKEN_END ? "" : "'";
    p->s->line = p->next->line;
    jinja_fail(p->s, "expected %s, found %s%.*s%s", wanted, quote, JINJA_QUOTE(p->next->text),
               quote);
}

void jinja_expect(jinja_parser *p, const char *spelling)
{
    if (!jinja_accept(p, spelling))
        jinja_unexpected(p, spelling);
}

value jinja_expect_name(jinja_parser *p)
{
    if (p->next->kind != TOKEN_NAME)
        jinja_unexpected(p, "a name");
    return take(p)->literal;
}

bool jinja_more_items(jinja_parser *p, const node_chain *so_far, const char *closing)
{
    if (so_far->first && !jinja_sees(p, closing))
        jinja_expect(p, ",");
    return !jinja_accept(p, closing);
}

static jinja_node *literal(jinja_parser *p, value constant)
{
    jinja_node *node = jinja_node_new(p, NODE_LITERAL, NULL);
    node->constant = constant;
    return node;
}

static jinja_node *parse_literal(jinja_parser *p)
{
    value constant = take(p)->literal;
    if (constant.kind != V_STRING)
        return literal(p, constant);
    while (p->next->kind == TOKEN_LITERAL && p->next->literal.kind == V_STRING)
        jv_add_span(p->s, &constant, take(p)->literal.text);
    /* Without its room, or renderings would grow the shared string in place. */
    return literal(p, jv_string(constant.text));
}

static jinja_node *parse_name(jinja_parser *p)
{
    if (jinja_accept(p, "true") || jinja_accept(p, "True"))
        return literal(p, jv_bool(true));
    if (jinja_accept(p, "false") || jinja_accept(p, "False"))
        return literal(p, jv_bool(false));
    if (jinja_accept(p, "none") || jinja_accept(p, "None"))
        return literal(p, jv_none());
    p->special_uses |= jinja_sees(p, "varargs")  ? MACRO_VARARGS
                       : jinja_sees(p, "kwargs") ? MACRO_KWARGS
                       : jinja_sees(p, "caller") ? MACRO_CALLER
                                                 : 0;
    jinja_node *node = literal(p, jinja_expect_name(p));
    node->kind = NODE_NAME;
    return node;
}

static jinja_node *parse_collection(jinja_parser *p, node_kind kind, const char *closing)
{
    jinja_node *node = jinja_node_new(p, kind, NULL);
    node_chain items = {0};
    while (jinja_more_items(p, &items, closing)) {
        chain_add(&items, jinja_parse_expression(p));
        if (kind == NODE_DICT) {
            jinja_expect(p, ":");
            chain_add(&items, jinja_parse_expression(p));
        }
    }
    node->list = items.first;
    return node;
}

jinja_node *jinja_parse_tuple(jinja_parser *p, jinja_rule *item)
{
    jinja_node *first = item(p);
    if (!jinja_sees(p, ","))
        return first;
    node_chain items = {first, first};
    while (jinja_accept(p, ",") && !jinja_sees(p, ")") && !jinja_sees(p, "}}") &&
           !jinja_sees(p, "%}"))
        chain_add(&items, item(p));
    jinja_node *node = jinja_node_new(p, NODE_TUPLE, NULL);
    node->list = first;
    return node;
}

static jinja_node *parse_primary(jinja_parser *p)
{
    if (p->next->kind == TOKEN_NAME)
        return parse_name(p);
    if (p->next->kind == TOKEN_LITERAL)
        return parse_literal(p);
    if (jinja_accept(p, "["))
        return parse_collection(p, NODE_LIST, "]");
    if (jinja_accept(p, "{"))
        return parse_collection(p, NODE_DICT, "}");
    if (!jinja_accept(p, "("))
        jinja_unexpected(p, "an expression");
    jinja_node *node = jinja_sees(p, ")") ? jinja_node_new(p, NODE_TUPLE, NULL)
                                          : jinja_parse_tuple(p, jinja_parse_expression);
    jinja_expect(p, ")");
    return node;
}

static jinja_node *parse_argument(jinja_parser *p)
{
    int stars = jinja_accept(p, "*") ? 1 : jinja_accept(p, "**") ? 2 : 0;
    if (!stars && !(p->next->kind == TOKEN_NAME && is_spelled(p->next + 1, "=")))
        return jinja_parse_expression(p);
    jinja_node *node = jinja_node_new(p, stars ? NODE_SPREAD : NODE_KEYWORD, NULL);
    node->op = stars;
    if (!stars) {
        node->constant = jinja_expect_name(p);
        jinja_expect(p, "=");
    }
    node->left = jinja_parse_expression(p);
    return node;
}

/* After the opening parenthesis. */
static jinja_node *parse_arguments(jinja_parser *p)
{
    node_chain list = {0};
    bool only_named = false;
    while (jinja_more_items(p, &list, ")")) {
        chain_add(&list, parse_argument(p));
        bool positional = list.last->kind != NODE_KEYWORD && list.last->kind != NODE_SPREAD;
        if (positional && only_named)
            jinja_fail(p->s, "a positional argument follows a named one");
        only_named = !positional;
    }
    return list.first;
}

static jinja_node *parse_call(jinja_parser *p, jinja_node *callee)
{
    jinja_node *node = jinja_node_new(p, NODE_CALL, callee);
    node->list = parse_arguments(p);
    return node;
}

static jinja_node *parse_bound(jinja_parser *p)
{
    bool omitted = jinja_sees(p, ":") || jinja_sees(p, "]");
    return omitted ? literal(p, jv_none()) : jinja_parse_expression(p);
}

/* After the opening bracket. */
static jinja_node *parse_subscript(jinja_parser *p, jinja_node *subject)
{
    jinja_node *node = jinja_node_new(p, NODE_ITEM, subject);
    jinja_node *first = parse_bound(p);
    if (jinja_accept(p, ":")) {
        node->kind = NODE_SLICE;
        node->list = first;
        first->next = parse_bound(p);
        first->next->next = jinja_accept(p, ":") ? parse_bound(p) : literal(p, jv_none());
    } else {
        node->right = first;
    }
    jinja_expect(p, "]");
    return node;
}

/* After the dot. */
static jinja_node *parse_attribute(jinja_parser *p, jinja_node *subject)
{
    jinja_node *node = jinja_node_new(p, NODE_ATTRIBUTE, subject);
    if (p->next->literal.kind == V_INT) {
        node->kind = NODE_ITEM;
        node->right = parse_literal(p);
    } else {
        node->constant = jinja_expect_name(p);
    }
    return node;
}

static jinja_node *parse_postfix(jinja_parser *p, jinja_node *node)
{
    for (;;) {
        if (jinja_accept(p, "."))
            node = parse_attribute(p, node);
        else if (jinja_accept(p, "["))
            node = parse_subscript(p, node);
        else if (jinja_accept(p, "("))
            node = parse_call(p, node);
        else
            return node;
    }
}

/* An unknown filter or test is refused only if it runs. Jinja2 allows one in a branch not taken,
 * and templates written for several engines rely on that. */
jinja_node *jinja_parse_filter(jinja_parser *p, jinja_node *subject)
{
    jinja_node *node = jinja_node_new(p, NODE_FILTER, subject);
    node->constant = jinja_expect_name(p);
    node->builtin = jinja_find_filter(node->constant.text);
    if (jinja_accept(p, "("))
        node->list = parse_arguments(p);
    return node;
}

/* As in `x is divisibleby 3`. */
static bool sees_bare_argument(const jinja_parser *p)
{
    if (p->next->kind == TOKEN_NAME)
        return !jinja_sees(p, "else") && !jinja_sees(p, "or") && !jinja_sees(p, "and");
    return p->next->kind == TOKEN_LITERAL || jinja_sees(p, "[") || jinja_sees(p, "{");
}

/* After `is`. */
static jinja_node *parse_test(jinja_parser *p, jinja_node *subject)
{
    bool negated = jinja_accept(p, "not");
    jinja_node *node = jinja_node_new(p, NODE_TEST, subject);
    node->constant = jinja_expect_name(p);
    node->builtin = jinja_find_builtin(jinja_tests, node->constant.text);
    if (jinja_accept(p, "("))
        node->list = parse_arguments(p);
    else if (sees_bare_argument(p))
        node->list = parse_postfix(p, parse_primary(p));
    return negated ? jinja_node_new(p, NODE_NOT, node) : node;
}

static jinja_node *parse_signed(jinja_parser *p)
{
    jinja_descend(p->s);
    jinja_node *node;
    bool negate = jinja_accept(p, "-");
    if (negate || jinja_accept(p, "+")) {
        node = jinja_node_new(p, NODE_SIGN, parse_signed(p));
        node->op = negate;
    } else {
        node = parse_postfix(p, parse_primary(p));
    }
    jinja_ascend(p->s);
    return node;
}

static jinja_node *parse_filtered(jinja_parser *p)
{
    for (jinja_node *node = parse_signed(p);;) {
        if (jinja_accept(p, "|"))
            node = jinja_parse_filter(p, node);
        else if (jinja_accept(p, "is"))
            node = parse_test(p, node);
        else if (jinja_accept(p, "("))
            node = parse_call(p, node);
        else
            return node;
    }
}

/* Takes the operators that bind at least as tightly as `least`. All group from the left. */
static jinja_node *parse_binary(jinja_parser *p, int least)
{
    static const struct {
        const char *spelling;
        int binding;
    } operators[] = {
        [OP_ADD] = {"+", 1},      [OP_SUBTRACT] = {"-", 1}, [OP_CONCATENATE] = {"~", 2},
        [OP_MULTIPLY] = {"*", 3}, [OP_DIVIDE] = {"/", 3},   [OP_FLOOR_DIVIDE] = {"//", 3},
        [OP_MODULO] = {"%", 3},   [OP_POWER] = {"**", 4},
    };
    for (jinja_node *node = parse_filtered(p);;) {
        size_t op = 0;
        while (op < COUNT_OF(operators) && !jinja_sees(p, operators[op].spelling))
            op++;
        if (op == COUNT_OF(operators) || operators[op].binding < least)
            return node;
        take(p);
        node = jinja_node_new(p, NODE_BINARY, node);
        node->op = (int)op;
        node->right = parse_binary(p, operators[op].binding + 1);
    }
}

/* Returns -1 if no comparison comes next. */
static int accept_comparison(jinja_parser *p)
{
    static const char *const spellings[] = {[CMP_EQ] = "==", [CMP_NE] = "!=", [CMP_LT] = "<",
                                            [CMP_LE] = "<=", [CMP_GT] = ">",  [CMP_GE] = ">=",
                                            [CMP_IN] = "in"};
    if (jinja_sees(p, "not") && is_spelled(p->next + 1, "in")) {
        p->next += 2;
        return CMP_NOT_IN;
    }
    for (size_t how = 0; how < COUNT_OF(spellings); how++)
        if (jinja_accept(p, spellings[how]))
            return (int)how;
    return -1;
}

static jinja_node *parse_comparison(jinja_parser *p)
{
    jinja_node *node = parse_binary(p, 1);
    node_chain operands = {0};
    for (int how; (how = accept_comparison(p)) >= 0;) {
        chain_add(&operands, jinja_node_new(p, NODE_OPERAND, parse_binary(p, 1)));
        operands.last->op = how;
    }
    if (operands.first) {
        node = jinja_node_new(p, NODE_COMPARE, node);
        node->list = operands.first;
    }
    return node;
}

static jinja_node *parse_not(jinja_parser *p)
{
    jinja_descend(p->s);
    jinja_node *node =
        jinja_accept(p, "not") ? jinja_node_new(p, NODE_NOT, parse_not(p)) : parse_comparison(p);
    jinja_ascend(p->s);
    return node;
}

static jinja_node *parse_logic(jinja_parser *p, const char *word, node_kind kind,
                               jinja_rule *operand)
{
    jinja_node *node = operand(p);
    while (jinja_accept(p, word)) {
        node = jinja_node_new(p, kind, node);
        node->right = operand(p);
    }
    return node;
}

static jinja_node *parse_and(jinja_parser *p)
{
    return parse_logic(p, "and", NODE_AND, parse_not);
}

jinja_node *jinja_parse_or(jinja_parser *p)
{
    return parse_logic(p, "or", NODE_OR, parse_and);
}

jinja_node *jinja_parse_expression(jinja_parser *p)
{
    jinja_descend(p->s);
    jinja_node *node = jinja_parse_or(p);
    while (jinja_accept(p, "if")) {
        node = jinja_node_new(p, NODE_CONDITIONAL, node);
        node->condition = jinja_parse_or(p);
        if (jinja_accept(p, "else"))
            node->right = jinja_parse_expression(p);
    }
    jinja_ascend(p->s);
    return node;
}
