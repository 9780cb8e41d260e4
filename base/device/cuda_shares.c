#include "base/device/cuda_shares.h"

#include <pthread.h>
#include <sched.h>

#include "base/clock.h"
#include "base/device/cuda_graphs.h"
#include "base/mem.h"

static const char *const QUEUED_WORK = "its queued work";
static const double BRISK_SECONDS = 0.1, GRACE_SECONDS = 5;

static struct {
    pthread_mutex_t lock;
    pthread_cond_t passed;
    _Atomic uint64_t asked, ended;
} turns = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, 0, 0};

void shares_take_turn(cuda_group *g)
{
    if (g->has_turn && turns.asked > turns.ended + 1)
        shares_drain(g);
    if (g->has_turn || g->base.one_memory || g->given_up)
        return;
    pthread_mutex_lock(&turns.lock);
    for (uint64_t mine = turns.asked++; turns.ended != mine;)
        pthread_cond_wait(&turns.passed, &turns.lock);
    pthread_mutex_unlock(&turns.lock);
    g->has_turn = true;
}

void shares_end_turn(cuda_group *g)
{
    if (!g->has_turn)
        return;
    g->has_turn = false;
    pthread_mutex_lock(&turns.lock);
    turns.ended++;
    pthread_cond_broadcast(&turns.passed);
    pthread_mutex_unlock(&turns.lock);
}

static void rest(double waited)
{
    if (waited < BRISK_SECONDS)
        sched_yield();
    else
        nanosleep(&(struct timespec){.tv_nsec = 200000}, NULL);
}

void share_send_errand(cuda_share *s, void (*errand)(void *share))
{
    cuda_group *g = s->group;
    g->errands++;
    workers_run(g->helpers, (uint64_t)(s - g->at), errand, s);
}

/* Not through cuda_enter, since it is also asked of a GPU that has been given up. */
static cudaError_t stream_state(const cuda_share *s)
{
    cudaError_t selected = cudaSetDevice(s->gpu->index);
    return selected == cudaSuccess ? cudaStreamQuery(s->gpu->stream) : selected;
}

static const cuda_share *first_busy(cuda_group *g)
{
    FOR_SHARES (s, g)
        if (stream_state(s) == cudaErrorNotReady)
            return s;
    return NULL;
}

/* A GPU's own failure comes first, since NCCL's may only follow from it. */
static const diag *first_failure(cuda_group *g)
{
    FOR_SHARES (s, g)
        if (!cuda_ok(s->gpu, s->launched, "launching a graph") || s->gpu->failure.code != OK)
            return &s->gpu->failure;
    return g->trouble.code != OK ? &g->trouble : NULL;
}

static void abort_comm(void *share)
{
    cuda_share *s = share;
    s->group->nccl.CommAbort(s->comm);
    s->group->errands--;
}

/* Aborting frees the GPUs that only wait in a gather, so one that stays busy is the one that hangs.
 * An abort does not return while a graph holds its communicator. */
static const cuda_share *free_the_waiting(cuda_group *g)
{
    bool launching = g->errands;
    FOR_SHARES (s, g)
        if (s->comm)
            share_send_errand(s, abort_comm);
    if (!launching)
        graph_cache_clear(g->at[0].gpu);
    double start = clock_seconds(), grace = MIN(g->patience, GRACE_SECONDS);
    while ((g->errands || first_busy(g)) && clock_seconds() - start < grace)
        rest(BRISK_SECONDS);
    return first_busy(g);
}

/* With no failure known, patience has run out. */
static void give_up(cuda_group *g)
{
    g->given_up = true;
    FOR_SHARES (s, g) {
        cudaError_t state = stream_state(s);
        if (state != cudaErrorNotReady)
            cuda_ok(s->gpu, state, QUEUED_WORK);
    }
    diag why = first_failure(g) ? *first_failure(g) : (diag){0};
    const cuda_share *hung = free_the_waiting(g);
    if (why.code == OK && hung)
        diag_set(&why, ERR_UNAVAILABLE,
                 "GPU %d hangs: its work had not ended after %g s (VERBATIM_CUDA_PATIENCE)",
                 hung->gpu->index, g->patience);
    else if (why.code == OK)
        diag_set(&why, ERR_UNAVAILABLE,
                 "a gather between GPU %d and the others had not ended after %g s "
                 "(VERBATIM_CUDA_PATIENCE); NCCL_DEBUG=WARN may say why",
                 g->at[0].gpu->index, g->patience);
    FOR_SHARES (s, g) {
        s->gpu->failure = why;
        s->gpu->abandoned = true;
    }
    shares_end_turn(g);
}

bool shares_work(cuda_group *g)
{
    if (!first_failure(g))
        return true;
    if (!g->given_up && !g->recording)
        give_up(g);
    return false;
}

static void ask_nccl(cuda_share *s)
{
    cuda_group *g = s->group;
    nccl_result later = NCCL_OK, now = g->nccl.CommGetAsyncError(s->comm, &later);
    if ((now == NCCL_OK && later == NCCL_OK) || g->trouble.code != OK)
        return;
    nccl_failure(&g->nccl, now != NCCL_OK ? now : later, "in a gather", &g->trouble);
    diag_prefix(&g->trouble, "GPU %d", s->gpu->index);
}

static bool has_come(cuda_share *s, cudaEvent_t event)
{
    cudaError_t state = cuda_enter(s->gpu) ? cudaEventQuery(event) : cudaErrorNotReady;
    return state != cudaErrorNotReady && cuda_ok(s->gpu, state, QUEUED_WORK);
}

/* With no `event`, it waits only for errands. */
bool shares_await(cuda_group *g, share_event *event, int number)
{
    for (double start = clock_seconds(); shares_work(g);) {
        double waited = clock_seconds() - start;
        bool done = !g->errands;
        FOR_SHARES (s, g) {
            done &= !event || has_come(s, event(s, number));
            if (s->comm)
                ask_nccl(s);
        }
        if (done)
            return shares_work(g);
        if (waited > g->patience)
            give_up(g);
        rest(waited);
    }
    return false;
}

bool shares_await_errands(cuda_group *g)
{
    return shares_await(g, NULL, 0);
}

static cudaEvent_t drained(const cuda_share *s, int number)
{
    (void)number;
    return s->drained;
}

bool shares_drain(cuda_group *g)
{
    FOR_SHARES (s, g)
        if (cuda_enter(s->gpu))
            cuda_ok(s->gpu, cudaEventRecord(s->drained, s->gpu->stream), QUEUED_WORK);
    bool works = shares_await(g, drained, 0);
    shares_end_turn(g);
    return works;
}

void shares_follow(cuda_group *g, unsigned followers, unsigned leaders)
{
    const char *what = "ordering its shares";
    FOR_SHARES (s, g)
        if (leaders >> (s - g->at) & 1 && cuda_enter(s->gpu))
            cuda_ok(s->gpu, cudaEventRecord(s->reached, s->gpu->stream), what);
    FOR_SHARES (s, g)
        FOR_SHARES (leader, g)
            if (s != leader && followers >> (s - g->at) & leaders >> (leader - g->at) & 1 &&
                cuda_enter(s->gpu))
                cuda_ok(s->gpu, cudaStreamWaitEvent(s->gpu->stream, leader->reached, 0), what);
}
