/* What the parser of statements shares with the parser of expressions. */
#pragma once

#include "text/jinja/lexer.h"
#include "text/jinja/syntax.h"

typedef struct {
    jinja_state *s;
    const jinja_token *next;
    bool in_loop;     /* where break and continue may stand */
    int special_uses; /* the MACRO_ bits of the names read so far */
} jinja_parser;

/* A chain of nodes being built. All zeros is empty. */
typedef struct {
    jinja_node *first, *last;
} node_chain;

static inline void chain_add(node_chain *chain, jinja_node *node)
{
    *(chain->last ? &chain->last->next : &chain->first) = node;
    chain->last = node;
}

jinja_node *jinja_node_new(jinja_parser *p, node_kind kind, jinja_node *left);

/* Each looks for a symbol or a name with this spelling. */
bool jinja_sees(const jinja_parser *p, const char *spelling);
bool jinja_accept(jinja_parser *p, const char *spelling);
void jinja_expect(jinja_parser *p, const char *spelling);
value jinja_expect_name(jinja_parser *p);
_Noreturn void jinja_unexpected(jinja_parser *p, const char *wanted);

/* Whether another item comes before `closing`. Takes the comma or the closing bracket. */
bool jinja_more_items(jinja_parser *p, const node_chain *so_far, const char *closing);

typedef jinja_node *jinja_rule(jinja_parser *p);

jinja_rule jinja_parse_expression;
jinja_rule jinja_parse_or; /* an expression without `if` */
/* One item, or with commas a tuple of them. */
jinja_node *jinja_parse_tuple(jinja_parser *p, jinja_rule *item);
/* The filter whose name comes next, applied to `subject`. */
jinja_node *jinja_parse_filter(jinja_parser *p, jinja_node *subject);
