/* Values as text: Python's str, repr and json.dumps, and HTML escaping. */
#pragma once

#include "text/jinja/value.h"

/* A string stays as it is, and an undefined value is empty. */
value jv_str(jinja_state *s, value v);
value jv_repr(jinja_state *s, value v);

/* Markup of `v`, which is escaped unless it is markup already. */
value jv_escape(jinja_state *s, value v);

typedef struct {
    bool ensure_ascii, sort_keys;
    const span *indent; /* NULL for one line */
    span comma, colon;
} json_style;

value jv_to_json(jinja_state *s, value v, const json_style *style);
