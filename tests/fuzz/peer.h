/* The other end of every HTTP request. The linker puts it in the place of http_send, and takes the
 * pauses between tries away. So no target can reach a network.
 *
 * An answer is a line with a status and a word, then lines of headers, a blank line and a body:
 *
 *   206! config.json
 *   Content-Range: bytes 3-
 *
 * A request gets the first unused answer whose word is in its URL, and fails if there is none. A
 * `!` cuts the connection after the body. All is forgotten when the target returns. */
#pragma once

#include "base/buf.h"
#include "base/mem.h"

#define PEER_URL "http://peer.invalid"

typedef struct {
    int code;
    bool is_cut, is_used;
    const char *word;
    span head, body; /* the head begins with the first line */
} peer_answer;

/* It borrows from `text`. */
peer_answer peer_answer_read(span text);

void peer_add(span answer);
/* Adds each part of `rest` up to an empty one. */
void peer_add_parts(span *rest);

/* The URLs that have been asked for. */
const str_list *peer_requests(void);

void peer_forget(void);
