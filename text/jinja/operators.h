/* Arithmetic, joining and slicing, as in Python, but an integer past 64 bits is refused. */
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

/* The str of each item, with `separator` between them. */
value jv_join(jinja_state *s, const sequence *items, span separator);

/* v[start:stop:step]. Each bound is an integer, none or V_ABSENT. */
value jv_slice(jinja_state *s, value v, value start, value stop, value step);
