/* One choice as a client reads it: its answer, apart from its reasoning and its tool calls.
 *
 * A reader follows a growing choice. Its message only grows, holds whole characters, and ends the
 * same however often it was updated; so streamed and unstreamed responses agree. One thread at a
 * time may use a reader. */
#pragma once

#include "engine/job/outcome.h"
#include "request/request.h"

typedef struct {
    char id[64]; /* a function of the prompt and the call's place */
    buf name;    /* complete from the start */
    buf arguments;
} tool_call;

typedef struct {
    buf content; /* a completion's text, with its echoed prompt; or a chat's answer */
    buf reasoning;
    VEC(tool_call) calls;
    size_t reasoning_tokens;
    const char *finish; /* as the response spells it; NULL until the choice ends */
} message;

void message_free(message *m); /* the contents */

typedef struct message_reader message_reader;

/* Borrows `r`. */
message_reader *message_reader_new(const api_request *r, size_t choice_index);
void message_reader_free(message_reader *m);

/* Takes in what the choice has gained. The message belongs to the reader. */
const message *message_read(message_reader *m, const choice *so_far);

/* The bytes that a token adds to a choice's text, unless it stops the choice. */
span message_token_text(const api_request *r, int32_t token);
