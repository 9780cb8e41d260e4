/* Statements. Each rule starts after its tag's name, and ends before the last %}. */
#include "base/mem.h"
#include "text/jinja/parser.h"

static jinja_node *parse_statements(jinja_parser *p);

/* From the end of an opening tag to the name in the tag that continues or closes it. */
static jinja_node *parse_body(jinja_parser *p)
{
    jinja_accept(p, ":");
    jinja_expect(p, "%}");
    jinja_node *body = parse_statements(p);
    jinja_accept(p, "{%");
    return body;
}

static jinja_node *parse_block(jinja_parser *p, const char *end_tag, bool in_loop)
{
    bool outer = p->in_loop;
    p->in_loop = in_loop;
    jinja_node *body = parse_body(p);
    p->in_loop = outer;
    if (end_tag)
        jinja_expect(p, end_tag);
    return body;
}

static jinja_node *parse_branch(jinja_parser *p, bool has_condition)
{
    jinja_node *branch = jinja_node_new(p, NODE_BRANCH, NULL);
    if (has_condition)
        branch->condition = jinja_parse_tuple(p, jinja_parse_or);
    branch->body = parse_body(p);
    return branch;
}

static jinja_node *parse_if(jinja_parser *p)
{
    jinja_node *node = jinja_node_new(p, NODE_IF, NULL);
    node_chain branches = {0};
    do
        chain_add(&branches, parse_branch(p, true));
    while (jinja_accept(p, "elif"));
    if (jinja_accept(p, "else"))
        chain_add(&branches, parse_branch(p, false));
    jinja_expect(p, "endif");
    node->list = branches.first;
    return node;
}

/* What can be assigned to: a name, a namespace's attribute, or a tuple of these. */
static jinja_node *parse_target(jinja_parser *p)
{
    if (jinja_accept(p, "(")) {
        jinja_descend(p->s);
        jinja_node *inner = jinja_parse_tuple(p, parse_target);
        jinja_ascend(p->s);
        jinja_expect(p, ")");
        return inner;
    }
    jinja_node *node = jinja_node_new(p, NODE_NAME, NULL);
    node->constant = jinja_expect_name(p);
    if (jinja_accept(p, ".")) {
        node = jinja_node_new(p, NODE_ATTRIBUTE, node);
        node->constant = jinja_expect_name(p);
    }
    return node;
}

static jinja_node *parse_for(jinja_parser *p)
{
    jinja_node *node = jinja_node_new(p, NODE_FOR, jinja_parse_tuple(p, parse_target));
    jinja_expect(p, "in");
    node->right = jinja_parse_tuple(p, jinja_parse_or);
    if (jinja_accept(p, "if"))
        node->condition = jinja_parse_expression(p);
    if (jinja_sees(p, "recursive"))
        jinja_refuse(p->s, "a recursive loop");
    node->body = parse_block(p, NULL, true);
    if (jinja_accept(p, "else"))
        node->list = parse_body(p);
    jinja_expect(p, "endfor");
    return node;
}

/* The output of a block, through the filters in its opening tag. */
static jinja_node *parse_capture(jinja_parser *p, bool starts_with_filter, const char *end_tag)
{
    jinja_node *capture = jinja_node_new(p, NODE_CAPTURE, NULL);
    jinja_node *node = starts_with_filter ? jinja_parse_filter(p, capture) : capture;
    while (jinja_accept(p, "|"))
        node = jinja_parse_filter(p, node);
    capture->body = parse_block(p, end_tag, false);
    return node;
}

static jinja_node *parse_set(jinja_parser *p)
{
    jinja_node *node = jinja_node_new(p, NODE_SET, jinja_parse_tuple(p, parse_target));
    node->right = jinja_accept(p, "=") ? jinja_parse_tuple(p, jinja_parse_expression)
                                       : parse_capture(p, false, "endset");
    return node;
}

static jinja_node *parse_filter_block(jinja_parser *p)
{
    return jinja_node_new(p, NODE_PRINT, parse_capture(p, true, "endfilter"));
}

/* transformers' mark around the assistant's words, which only prints them. */
static jinja_node *parse_generation(jinja_parser *p)
{
    jinja_node *node = jinja_node_new(p, NODE_WITH, NULL);
    node->body = parse_block(p, "endgeneration", false);
    return node;
}

static jinja_node *parse_with(jinja_parser *p)
{
    jinja_node *node = jinja_node_new(p, NODE_WITH, NULL);
    node_chain settings = {0};
    while (!jinja_sees(p, "%}")) {
        if (settings.first)
            jinja_expect(p, ",");
        chain_add(&settings, jinja_node_new(p, NODE_SET, jinja_parse_tuple(p, parse_target)));
        jinja_expect(p, "=");
        settings.last->right = jinja_parse_expression(p);
    }
    node->list = settings.first;
    node->body = parse_block(p, "endwith", p->in_loop);
    return node;
}

/* After the opening parenthesis. */
static jinja_node *parse_parameters(jinja_parser *p)
{
    node_chain list = {0};
    while (jinja_more_items(p, &list, ")")) {
        bool needs_default = list.last && list.last->left;
        chain_add(&list, jinja_node_new(p, NODE_KEYWORD, NULL));
        list.last->constant = jinja_expect_name(p);
        if (jinja_accept(p, "="))
            list.last->left = jinja_parse_expression(p);
        else if (needs_default)
            jinja_fail(p->s, "a parameter without a default follows one that has one");
    }
    return list.first;
}

static void parse_lambda_body(jinja_parser *p, jinja_node *lambda, const char *end_tag)
{
    int outer = p->special_uses;
    p->special_uses = 0;
    lambda->body = parse_block(p, end_tag, false);
    lambda->op = p->special_uses;
    p->special_uses |= outer;
}

/* Becomes `set name = lambda`. */
static jinja_node *parse_macro(jinja_parser *p)
{
    jinja_node *node = jinja_node_new(p, NODE_SET, jinja_node_new(p, NODE_NAME, NULL));
    jinja_node *lambda = node->right = jinja_node_new(p, NODE_LAMBDA, NULL);
    lambda->constant = node->left->constant = jinja_expect_name(p);
    jinja_expect(p, "(");
    lambda->list = parse_parameters(p);
    parse_lambda_body(p, lambda, "endmacro");
    return node;
}

/* Becomes a call with the further argument `caller=lambda`. */
static jinja_node *parse_call_block(jinja_parser *p)
{
    jinja_node *lambda = jinja_node_new(p, NODE_LAMBDA, NULL);
    jinja_node *argument = jinja_node_new(p, NODE_KEYWORD, lambda);
    argument->constant = lambda->constant = jv_literal("caller");
    if (jinja_accept(p, "("))
        lambda->list = parse_parameters(p);
    jinja_node *call = jinja_parse_expression(p);
    if (call->kind != NODE_CALL)
        jinja_fail(p->s, "'call' needs a call");
    argument->next = call->list;
    call->list = argument;
    parse_lambda_body(p, lambda, "endcall");
    return jinja_node_new(p, NODE_PRINT, call);
}

static jinja_node *parse_jump(jinja_parser *p)
{
    span name = p->next[-1].text;
    if (!p->in_loop)
        jinja_refuse(p->s, "'%.*s' outside a loop's own body", JINJA_QUOTE(name));
    return jinja_node_new(p, span_is(name, "break") ? NODE_BREAK : NODE_CONTINUE, NULL);
}

static jinja_node *parse_tag(jinja_parser *p)
{
    static const struct {
        const char *name;
        jinja_rule *parse;
    } tags[] = {
        {"if", parse_if},           {"for", parse_for},
        {"set", parse_set},         {"macro", parse_macro},
        {"call", parse_call_block}, {"filter", parse_filter_block},
        {"with", parse_with},       {"generation", parse_generation},
        {"break", parse_jump},      {"continue", parse_jump},
    };
    span name = jinja_expect_name(p).text;
    for (size_t i = 0; i < COUNT_OF(tags); i++)
        if (span_is(name, tags[i].name))
            return tags[i].parse(p);
    jinja_refuse(p->s, "the tag '%.*s'", JINJA_QUOTE(name));
}

static bool sees_end_of_body(const jinja_parser *p)
{
    if (!jinja_sees(p, "{%"))
        return p->next->kind == TOKEN_END;
    span name = p->next[1].text;
    return span_starts_with(name, span_of("end")) || span_is(name, "else") || span_is(name, "elif");
}

static jinja_node *parse_statement(jinja_parser *p)
{
    jinja_node *node;
    if (jinja_accept(p, "{{")) {
        node = jinja_node_new(p, NODE_PRINT, jinja_parse_tuple(p, jinja_parse_expression));
        jinja_expect(p, "}}");
    } else if (jinja_accept(p, "{%")) {
        node = parse_tag(p);
        jinja_expect(p, "%}");
    } else {
        node = jinja_node_new(p, NODE_PRINT, jinja_node_new(p, NODE_LITERAL, NULL));
        node->left->constant = p->next++->literal;
    }
    return node;
}

static jinja_node *parse_statements(jinja_parser *p)
{
    node_chain statements = {0};
    jinja_descend(p->s);
    while (!sees_end_of_body(p))
        chain_add(&statements, parse_statement(p));
    jinja_ascend(p->s);
    return statements.first;
}

const jinja_node *jinja_parse(jinja_state *s, span source)
{
    jinja_parser p = {.s = s, .next = jinja_lex(s, source)};
    s->line = 1;
    jinja_node *statements = parse_statements(&p);
    if (jinja_accept(&p, "{%"))
        jinja_unexpected(&p, "a tag that opens a block");
    return statements;
}
