/* Parts a growing turn that is a row of messages (channel_syntax) into reasoning, text and calls.
 * It takes any text, since a turn with nothing to enforce has no grammar. Where the turn was cut
 * makes no difference. */
#pragma once

#include "request/message.h"

typedef enum { IN_HEADER, IN_THOUGHT, IN_CONTENT, IN_CALL } channel_state;

typedef struct {
    const delivery *delivery;
    channel_state state;
    size_t at;          /* the next byte to take, or the start of a header */
    size_t searched;    /* a header does not end before this */
    bool begun;         /* this message has given text */
    bool unclosed;      /* what may be a header began inside reasoning */
    size_t thought_end; /* past the mark that ended the last reasoning */
} channel_parser;

channel_parser channel_parser_for(const delivery *d);

/* `turn` is all of it so far, in whole characters. A call, which is the rest of the turn from its
 * header on, is appended to `call`. */
void channel_parser_read(channel_parser *p, span turn, bool final, message *out, buf *call);
