/* Writes what a choice has gained since it was last written. A whole response is the case in which
 * that is everything, so it cannot differ from a stream. */
#pragma once

#include "request/logprobs.h"
#include "request/message.h"

typedef struct {
    const api_request *request;
    size_t index;
    message_reader *reader;
    const message *message;

    /* What has been written. */
    bool introduced; /* by choice_role_write */
    bool begun;
    size_t content, reasoning, calls, arguments; /* `arguments` is of the last call */
    size_t tokens;
    logprob_cursor logprobs;
} choice_writer;

choice_writer choice_writer_for(const api_request *r, size_t index);
void choice_writer_free(choice_writer *w); /* the contents */

/* Takes in what the choice has gained, and returns whether any of it is for the client. */
bool choice_writer_read(choice_writer *w, const outcome *o);

/* Appends one item of `choices`, after choice_writer_read. */
void choice_writer_write(choice_writer *w, const outcome *o, bool streamed, buf *out);

/* Appends an item of a chat stream's `choices` that has only the role. */
void choice_role_write(buf *out, size_t index);

/* Appends the members that describe a prompt. vLLM has them on a chat response itself. */
void prompt_members_write(buf *out, const api_request *r, const outcome *o, size_t prompt_index);
