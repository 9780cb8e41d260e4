/* A parsed template: a tree that never changes, so that threads may share it. */
#pragma once

#include "text/jinja/builtin.h"

/* Beside each kind are the fields that it uses. A field in brackets may be NULL. */
typedef enum {
    NODE_LITERAL,     /* constant */
    NODE_NAME,        /* constant: the name */
    NODE_LIST,        /* list */
    NODE_TUPLE,       /* list */
    NODE_DICT,        /* list: keys and items by turns */
    NODE_ATTRIBUTE,   /* left.constant */
    NODE_ITEM,        /* left[right] */
    NODE_SLICE,       /* left, list: the three bounds */
    NODE_CALL,        /* left(list) */
    NODE_FILTER,      /* left | constant(list), [builtin] */
    NODE_TEST,        /* left is constant(list), [builtin] */
    NODE_KEYWORD,     /* constant=[left], as an argument or parameter */
    NODE_SPREAD,      /* *left as an argument, or **left if op is 2 */
    NODE_CAPTURE,     /* what body prints, as a string */
    NODE_LAMBDA,      /* the macro named constant: list of parameters, body, op: MACRO_ bits */
    NODE_SIGN,        /* -left if op is 1, else +left */
    NODE_NOT,         /* left */
    NODE_AND,         /* left, right */
    NODE_OR,          /* left, right */
    NODE_BINARY,      /* left op right */
    NODE_COMPARE,     /* left, list of NODE_OPERAND */
    NODE_OPERAND,     /* op left */
    NODE_CONDITIONAL, /* left if condition else [right] */

    NODE_PRINT,  /* left */
    NODE_IF,     /* list of NODE_BRANCH */
    NODE_BRANCH, /* [condition], body */
    NODE_FOR,    /* for left in right if [condition]: body, else list */
    NODE_SET,    /* left = right */
    NODE_WITH,   /* list of NODE_SET, body */
    NODE_BREAK,
    NODE_CONTINUE,
} node_kind;

/* The special variables that a macro's body mentions. */
enum { MACRO_VARARGS = 1, MACRO_KWARGS = 2, MACRO_CALLER = 4 };

typedef struct jinja_node jinja_node;

struct jinja_node {
    node_kind kind;
    int line, op;
    value constant;
    const builtin *builtin;
    jinja_node *left, *right, *condition;
    jinja_node *list, *body; /* chains through `next`; NULL is empty */
    jinja_node *next;
};

/* The template's statements, which live in the arena of `s`. */
const jinja_node *jinja_parse(jinja_state *s, span source);
