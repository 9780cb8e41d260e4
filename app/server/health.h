/* Whether a request would be answered now. It asks the store every second, and again for each
 * /health, and logs every change. Only the event loop's thread may call. */
#pragma once

#include "app/server/http/http.h"
#include "app/server/journal.h"
#include "app/server/mailbox.h"
#include "app/server/model_watch.h"
#include "service/service.h"

typedef struct health health;

/* Borrows everything. `kept` and `log` may be NULL. */
health *health_new(service *p, const model_watch *kept, journal *log, struct event_base *base,
                   mailbox *mail, http_server *http);
/* It asks no more, so that the loop can end. Free it after that; that accepts NULL. */
void health_stop(health *h);
void health_free(health *h);

/* Takes the exchange over, and answers it within about STORE_STUCK_SECONDS. */
void health_serve(health *h, http_exchange *x);

/* A transaction that runs for longer has met a lock or a stalled disk. */
enum { STORE_STUCK_SECONDS = 3 };

/* Whether one has, and none has succeeded since. */
bool health_store_is_stuck(const health *h);

/* Whether one has been under way for long enough that a request past its deadline should not wait.
 */
bool health_store_is_slow(const health *h);

void health_refuse_for_store(http_exchange *x);
void health_refuse_for_model(http_exchange *x);
