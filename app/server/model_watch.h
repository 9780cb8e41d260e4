/* Watches the kept copy of a server's model on a thread of its own, puts back what is lost, and
 * logs each change. Any thread may call. */
#pragma once

#include "app/server/journal.h"
#include "service/kept_model.h"

typedef struct model_watch model_watch;

/* Borrows both, and has the only use of `kept` until it is closed. */
status model_watch_open(kept_model *kept, journal *log, model_watch **out, diag *err);

/* Waits for a copy that is under way. Accepts NULL. */
void model_watch_close(model_watch *w);

/* Whether a receipt that was made now would lack its model. It never waits. False for NULL. */
bool model_watch_is_missing(const model_watch *w);
