/* A stream's events: JSON objects, with none of a transport's framing. */
#pragma once

#include "base/buf.h"
#include "base/mem.h"

typedef struct {
    const char *name; /* static; NULL where the dialect does not name its events */
    size_t start;     /* in `json`; it ends where the next starts */
} stream_event;

/* All zeros is empty. */
typedef struct {
    VEC(stream_event) list;
    buf json;
    buf content, reasoning; /* what they add to the first choice, as plain text */
} event_list;

/* Returns where to append the new event's object. */
buf *event_begin(event_list *events, const char *name);
span event_json(const event_list *events, size_t index);
void event_list_free(event_list *events); /* the contents, leaving it empty */
