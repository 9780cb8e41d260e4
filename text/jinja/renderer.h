/* What the files that run a template share. */
#pragma once

#include "text/jinja/syntax.h"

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

/* scope.c */

scope *scope_open(renderer *r, scope *outer);
void scope_close(renderer *r, scope *inner);
void scope_clear(scope *in);
/* Keeps `in` and those around it for as long as the state lasts, and returns it. */
scope *scope_capture(scope *in);
/* The innermost variable of that name, else the global function, else an undefined value. */
value scope_look_up(renderer *r, const scope *in, value name);

/* evaluate.c */

value jinja_evaluate(renderer *r, scope *in, const jinja_node *node);

/* call.c */

value jinja_call(renderer *r, scope *in, const jinja_node *node);
/* `node` is a filter or a test. */
value jinja_call_filter(renderer *r, scope *in, const jinja_node *node, value subject);
value jinja_make_macro(renderer *r, scope *in, const jinja_node *node);

/* render.c */

/* What `body` prints. Closes `inner`. */
value jinja_capture(renderer *r, scope *inner, const jinja_node *body);
