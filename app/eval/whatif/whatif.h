/* One "what if" as a user asks for it: a replay's selection, verified, goes in batches through a
 * runner here or on a server, and comes out as rows. It writes nothing. */
#pragma once

#include "app/eval/whatif/local.h"
#include "app/eval/whatif/remote.h"
#include "replay/replay_session.h"

/* All of it runs on the calling thread. */
typedef struct {
    bool (*on_row)(void *user, json_t *row); /* which is borrowed; false ends the run */
    void (*on_progress)(const char *label, uint64_t done, uint64_t total);
    void *user;
} whatif_host;

typedef struct {
    /* The caller sets these, and zeros the rest. Closing frees them. */
    whatif_host host;
    whatif_change change;
    replay_session source; /* opened, and never run */
    remote_runner *remote; /* or NULL, to run here */

    local_runner *local;
    VEC(whatif_step *) batch;
    size_t batch_bytes, given;
} whatif;

/* Gives every row, and then sets the members of `summary` that do not follow from rows. */
MUST_CHECK status whatif_run(whatif *w, json_t *summary, diag *err);
void whatif_close(whatif *w);

/* The status of a whole summary, which does not depend on whether answers changed. */
MUST_CHECK status whatif_conclude(const json_t *summary, diag *err);
