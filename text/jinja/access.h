/* Reaching into a value: x.name and x[key]. What is missing is undefined, but reaching
 * into an undefined value fails. */
#pragma once

#include "text/jinja/value.h"

/* Prefers a method to an item, so d.items is the method even where d has such a key. */
value jv_attribute(jinja_state *s, value v, span name);

/* Prefers an item to a method. */
value jv_item(jinja_state *s, value v, value key);
