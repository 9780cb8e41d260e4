/* Parts a growing answer into text and tool calls. Bytes that might begin a call, and whitespace
 * before one, wait until that is known, so where the answer was cut makes no difference. */
#pragma once

#include "request/message.h"
#include "request/parameter_parser.h"
#include "request/terse_parser.h"
#include "request/tools.h"

typedef enum { IN_TEXT, IN_ARGUMENTS, IN_CLOSE } call_state;

/* Set the first member, and zero the rest. */
typedef struct {
    const delivery *delivery;
    call_state state;
    size_t at;   /* the next byte to look at */
    size_t sent; /* in text, the bytes from here to `at` are whitespace that waits */
    int depth;   /* in arguments that are JSON */
    bool quoted, escaped;
    parameter_parser parameters; /* in those that are not */
    terse_parser terse;
} call_parser;

void call_parser_free(call_parser *p); /* the contents */

/* Whether `text` starts with all of a call that comes before its arguments. */
bool call_parser_sees_call(const delivery *d, span text);

/* `answer` is all of it so far, in whole characters. New calls get no id. A call that is cut off
 * before its name ends stays in the text. */
void call_parser_read(call_parser *p, span answer, bool final, message *out);
