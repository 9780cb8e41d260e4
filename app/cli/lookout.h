/* Sees to it that a command which was asked to stop ends, though its store is locked or its disk
 * has stalled. The main thread waits for the store in several places, so another keeps watch. */
#pragma once

#include <pthread.h>

#include "app/server/ticker.h"
#include "audit/store/writer.h"

/* Set the first three, and zero the rest. */
typedef struct {
    const audit_writer *writer;
    double drain_seconds; /* that a stop may take in any event */
    bool as_json;         /* its last words are a server's log line */

    ticker *ticker;
    double unasked_at;    /* when it last saw that no stop was asked */
    pthread_mutex_t lock; /* keeps the writer open while the lookout looks at it */
    double closing_since;
} lookout;

/* If the store holds up a stop, it ends the process with status 3. No answer has left without its
 * receipt, so nothing is lost: the next writer marks what is open as interrupted. */
status lookout_start(lookout *l, diag *err);

/* The first comes before the writer is closed, and the second after. Neither needs a start. */
void lookout_note_closing(lookout *l);
void lookout_stop(lookout *l);
