/* Arithmetic and joining, as in Python, except that an integer past 64 bits is refused. */
#pragma once

#include "text/jinja/value.h"

typedef enum {
    OP_ADD,
    OP_SUBTRACT,
    OP_MULTIPLY,
    OP_DIVIDE,
    OP_FLOOR_DIVIDE,
    OP_MODULO,
    OP_POWER,
    OP_CONCATENATE, /* ~ */
} binary_operator;

value jv_binary(jinja_state *s, binary_operator op, value a, value b);

/* -v if `negate`, otherwise +v. */
value jv_signed(jinja_state *s, value v, bool negate);

/* The integer part. */
value jv_truncate(jinja_state *s, double real);

/* The str of each item, with `separator` between them. */
value jv_join(jinja_state *s, const sequence *items, span separator);

_Noreturn void jv_refuse_big_integer(jinja_state *s);
