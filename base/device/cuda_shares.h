/* The inside of a group of GPUs, and how its one thread waits for them.
 *
 * A GPU that fails or hangs leaves the others waiting for it in a gather, for ever. So the thread
 * never blocks on one: it polls them all, and the calls that may block are errands for other
 * threads. After a failure the group is given up, and every device reports that failure. */
#pragma once

#include <stdatomic.h>

#include "base/device/cuda_group.h"
#include "base/device/nccl_library.h"
#include "base/workers.h"

typedef struct cuda_group cuda_group;

typedef struct {
    cuda_group *group;
    cuda_device *gpu;
    char *staging;       /* [shares][slot_bytes] */
    cudaEvent_t reached; /* for another share's stream to wait for */
    cudaEvent_t paced, drained;
    nccl_comm comm; /* NULL where the shares are on one GPU */

    cudaGraphExec_t program; /* the errand of launching it */
    _Atomic cudaError_t launched;
} cuda_share;

struct cuda_group {
    device_group base;
    cuda_share at[MAX_SHARES];
    value_mover *move;
    size_t slot_bytes;
    nccl_library nccl;
    workers *helpers;
    atomic_int errands; /* that have not ended */
    double patience;    /* seconds */
    bool recording, given_up, has_turn;
    int last_mark;    /* -1 if work has been queued since */
    unsigned unpaced; /* exchanges queued one by one since `paced` was recorded */
    diag trouble;     /* NCCL's; its code is OK until then */
};

/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define FOR_SHARES(s, g) for (cuda_share *s = (g)->at; s < (g)->at + (g)->base.n; s++)

/* Whether nothing is known to have failed. If something has, the group is given up, as soon as it
 * is not recording. */
bool shares_work(cuda_group *g);

/* Each returns shares_work. The first waits for `event(s, number)` of every share. */
typedef cudaEvent_t share_event(const cuda_share *s, int number);
bool shares_await(cuda_group *g, share_event *event, int number);
bool shares_drain(cuda_group *g);
bool shares_await_errands(cuda_group *g);

/* Runs `errand(s)` on a thread of its own. It must end by decrementing g->errands. */
void share_send_errand(cuda_share *s, void (*errand)(void *share));

/* Later work on the streams of `followers` comes after what those of `leaders` have queued. Both
 * have a bit for each share. Only for shares on one GPU. */
enum { FIRST_SHARE = 1, ALL_SHARES = (1 << MAX_SHARES) - 1 };
void shares_follow(cuda_group *g, unsigned followers, unsigned leaders);

/* NCCL may deadlock if two communicators have work under way on one GPU. So the groups of a
 * process, such as a server's models, take turns: from before a step is queued until all have
 * ended. */
void shares_take_turn(cuda_group *g);
void shares_end_turn(cuda_group *g);
