/* The progress of a for loop, which templates see as `loop`. */
#pragma once

#include "text/jinja/value.h"

typedef struct jinja_loop {
    sequence items;
    size_t index;
    /* With a condition, items move from `untested` to `items` only as the loop needs them, since
     * the body may change what the condition reads. */
    sequence untested;
    bool (*accepts)(void *context, value item);
    void *context;
    value last_changed;
} jinja_loop;

/* `accepts` is NULL for a loop without a condition. */
jinja_loop *jinja_loop_new(jinja_state *s, sequence items, bool (*accepts)(void *, value),
                           void *context);

/* Whether there is an item `index`; if so, it is in loop->items. */
bool jinja_loop_has(jinja_state *s, jinja_loop *loop, size_t index);

/* loop.name, or V_ABSENT. */
value jinja_loop_attribute(jinja_state *s, jinja_loop *loop, span name);
