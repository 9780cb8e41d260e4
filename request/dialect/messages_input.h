/* A call's `input` in Anthropic's Messages: the object that its arguments spell. Of a call that was
 * cut off, that is the values that are complete, as Anthropic's client reads a stream. The rule is
 * frozen (docs/spec/audit-format.md). */
#pragma once

#include <jansson.h>

#include "base/buf.h"

/* Past this, an `input` is empty, since a saved response that held it could not be read. */
enum { MESSAGES_MAX_INPUT_DEPTH = 120 };

/* The caller owns it. */
json_t *messages_input_of(span arguments);

/* Follows growing arguments, and parses nothing again while a string grows. All zeros is new. */
typedef struct {
    size_t scanned, depth; /* the bytes looked at, and their deepest nesting */
    bool quoted;
    buf closers;           /* of the brackets that are open, the outermost first */
    size_t settled;        /* the text before the last member or item */
    json_t *settled_input; /* of that text, once it has been parsed */
    size_t parsed;         /* the bytes that went to the parser, in all */
} input_reader;

/* `arguments` is all of them so far. The caller owns the result. */
json_t *input_read(input_reader *r, span arguments);
void input_reader_free(input_reader *r); /* the contents, leaving it new */
