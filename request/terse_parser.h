/* Turns a growing object in terse notation (text/grammar/compile.h) into JSON. What it writes only
 * grows, and does not depend on where the text was cut. */
#pragma once

#include "base/buf.h"

typedef enum { AMONG_VALUES, BEFORE_KEY, IN_BARE_KEY, IN_TERSE_STRING } terse_state;

/* Set the first member, and zero the rest. Free `open`. */
typedef struct {
    const char *quote;
    terse_state state;
    buf open; /* the bracket of each array and object that has not ended */
} terse_parser;

/* Reads `answer`, which is all of it so far in whole characters, from *at, and moves that on.
 * Returns true once the object has ended. */
bool terse_parser_read(terse_parser *p, span answer, size_t *at, buf *json);
