/* Running a job again, for a receipt or a golden. The recorded tokens go through the engine as one
 * prefill, beside those of other reruns, and the real sampler checks every one. */
#pragma once

#include <semaphore.h>

#include "engine/schedule/engine.h"

/* Set the first five, and zero the rest. It must not move between its start and its end. */
typedef struct {
    const job *job;
    const outcome *recorded; /* may be NULL with `generate_on` */
    bool generate_on;        /* past a difference, or the record's end; else a choice stops there */
    bool open_ended;         /* as for a submission */
    size_t callers_bytes;    /* likewise */

    outcome computed; /* the caller's, once it has ended */

    job bounded;
    engine_ticket ticket;
    sem_t done;
    bool running;
} rerun;

/* As engine_board, before it starts. One with no job, or that the engine will refuse, takes only
 * its `callers_bytes`. */
MUST_CHECK bool rerun_board(rerun *r, engine *e);

/* What rerun_start would say of it. */
status rerun_check(rerun *r, const engine *e, diag *err);

/* Borrows the job and the record until it ends. If the engine refuses it, it has ended already,
 * with the reason in `computed.error`. */
status rerun_start(rerun *r, engine *e);

/* Whether it has ended, or does within `seconds`. One that never started counts as ended. */
bool rerun_await(rerun *r, double seconds);

/* It must still be awaited. */
void rerun_cancel(const rerun *r, engine *e);

/* How long reruns of this many tokens should take, from timing a few. It stops early at a figure
 * below `of_interest`, which is then rough. */
double rerun_estimate(engine *e, const arch *a, size_t tokens, double of_interest);
