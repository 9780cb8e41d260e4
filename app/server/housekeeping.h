/* What a running server does beside answering: following its policy file and its key file, and
 * dropping checkpoints. Whatever may wait for the store is on a thread of its own. */
#pragma once

#include "app/server/server.h"

typedef struct housekeeping housekeeping;

enum { HOUSEKEEPING_POLL_MS = 200 };

/* Raises the limit on open files to what the connections need, or else lowers theirs. */
void housekeeping_fit_connections(server_config *parts);

/* Borrows `parts` and the folder, which is NULL for no checkpoints. Close *out whatever this
 * returns. */
status housekeeping_start(const server_config *parts, const char *checkpoint_folder,
                          double checkpoint_seconds, housekeeping **out, diag *err);

/* Has the next polls read both files, whether or not they have changed. A signal handler may call.
 */
void housekeeping_reread(void);

/* Reads the key file if need be, on the calling thread, so that no stalled store delays it. */
void housekeeping_poll_keys(const housekeeping *h);

/* The first only asks, and the second waits too. The second accepts NULL. */
void housekeeping_end(housekeeping *h);
void housekeeping_close(housekeeping *h);
