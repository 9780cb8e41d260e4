/* How a command's main thread sleeps: until another thread has news, input arrives, or the user
 * asks it to stop. */
#pragma once

#include <stdbool.h>

#include "base/diag.h"

/* From now on the first SIGINT or SIGTERM only asks to stop; a second of its kind ends the
 * process. Call it once, before the rest. */
status wakeup_start(diag *err);

bool stop_was_asked(void);

/* Any thread may call. It is not lost if the main thread is awake. */
void wakeup_send(void);

/* Sleeps until a wakeup, a signal, input on `fd` (-1 for none) or the timeout (-1 for none). */
void wakeup_wait(int fd, int timeout_ms);
