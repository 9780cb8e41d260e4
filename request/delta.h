/* What a choice has gained since its last delta. A whole response is the case in which that is
 * everything, so it cannot differ from a stream. */
#pragma once

#include "request/message.h"

typedef struct {
    size_t index; /* among the message's calls */
    bool is_new;
    span arguments;
} call_delta;

typedef struct choice_delta {
    size_t index; /* of the choice */
    bool is_first;
    span content, reasoning;
    VEC(call_delta) calls;
    size_t first_token;     /* the new ones are the choice's from here on */
    size_t text_offset;     /* with logprobs: the characters before that token, echo included */
    const message *message; /* all of it so far; only the last delta has its `finish` */
} choice_delta;

typedef struct {
    const api_request *request;
    message_reader *reader;
    choice_delta delta;

    /* What deltas have given. */
    bool begun;
    size_t content, reasoning, calls, arguments; /* `arguments` is of the last call */
    size_t tokens, characters;
} delta_reader;

delta_reader delta_reader_for(const api_request *r, size_t choice_index);
void delta_reader_free(delta_reader *d); /* the contents */

/* NULL if the choice is open, and has gained nothing that is for the client. The delta lasts until
 * the next call. */
const choice_delta *delta_read(delta_reader *d, const outcome *o);
