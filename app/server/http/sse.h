/* Server-sent events. This is the only place that frames them. Any thread may call. */
#pragma once

#include "request/events.h"

/* Appends one event with no name. `data` has no newline. */
void sse_add(buf *out, span data);

/* Takes the events' bytes, and frames them where they lie, since they may be a whole response. */
buf sse_frame(event_list *events);

/* How many events these bytes frame. */
size_t sse_count(span framed);
