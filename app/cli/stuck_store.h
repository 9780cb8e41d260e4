/* How a command that was asked to stop leaves a store that is locked, or whose disk has stalled.
 * Any thread may call. */
#pragma once

#include <pthread.h>

#include "audit/store/writer.h"

/* How long a stop that is due waits before it looks at the store. */
enum { LAST_WORDS_SECONDS = 2 };

typedef struct {
    pthread_mutex_t lock; /* keeps the writer open while another thread looks at it */
    const audit_writer *writer;
    double closing_since;
} store_vigil;

/* Call it before the writer is closed. From then on only the time since counts. */
void vigil_note_closing(store_vigil *v);

bool vigil_finds_store_stuck(store_vigil *v);

extern const char stuck_store_message[];

/* Ends the process with status 3, after `line` if stderr takes it. No answer has left without its
 * receipt, so nothing is lost: the next writer marks what is open as interrupted. */
_Noreturn void leave_stuck_store(span line);
