/* Events: steps that were no inference, which a caller has signed into the log
 * (docs/reference/events.md). Any thread may call. */
#pragma once

#include "audit/store/writer.h"
#include "request/context.h"
#include "service/memory.h"

enum { EVENT_MAX_BYTES = 2 << 20, EVENT_MAX_TYPE_BYTES = 128 };

/* Checks an event's body, and appends its `context` opening. */
status event_read(const json_t *body, const api_arrival *arrival, buf *context, diag *err);

/* Takes the memory that the writer's copies of those two openings need, into the empty `held`,
 * which names its owner. */
status event_take_memory(const request_memory *m, span body, span context, portion *held,
                         diag *err);

/* Appends the response to an event that is durable. */
void event_write_response(buf *out, const audit_written *written);
