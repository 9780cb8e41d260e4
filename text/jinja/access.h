/* Reaching into a value: x.name, x[key] and x[a:b:c]. What is missing is undefined, but reaching
 * into an undefined value fails. */
#pragma once

#include "text/jinja/value.h"

/* Prefers a method to an item, so d.items is the method even where d has such a key. */
value jv_attribute(jinja_state *s, value v, span name);

/* Prefers an item to a method. */
value jv_item(jinja_state *s, value v, value key);

/* Each bound is an integer, none or V_ABSENT. */
value jv_slice(jinja_state *s, value v, value start, value stop, value step);
