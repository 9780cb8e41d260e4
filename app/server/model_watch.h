/* Watches the kept copies of a server's models on a thread of its own, puts back what is lost, and
 * logs each change. Any thread may call. */
#pragma once

#include "app/server/journal.h"
#include "service/model_set.h"

typedef struct model_watch model_watch;

/* Borrows both, and has the only use of each model's `kept` until it is closed. *out is NULL if
 * there are none. */
status model_watch_open(const model_set *models, journal *log, model_watch **out, diag *err);

/* Waits for a copy that is under way. Accepts NULL. */
void model_watch_close(model_watch *w);

/* Whether a receipt that was made now could lack its model. It never waits. False for NULL. */
bool model_watch_is_missing(const model_watch *w);
