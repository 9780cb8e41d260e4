#include "base/device/cuda_gather.h"

#include "base/mem.h"

/* A launch blocks once some thousand are waiting, and behind a GPU that hangs it would never
 * return. So the thread stays at most twice this many exchanges ahead. */
enum { PACE = 16 };

/* Afterwards, each to[] has every from[], in order. */
typedef struct {
    const char *from[MAX_SHARES];
    char *to[MAX_SHARES];
    size_t bytes;
} exchange;

static void exchange_by_copies(cuda_group *g, const exchange *x)
{
    shares_follow(g, ALL_SHARES, ALL_SHARES); /* the pieces are written */
    for (int i = 0; i < g->base.n; i++)
        for (int from = 0; from < g->base.n; from++) {
            char *to = x->to[i] + (size_t)from * x->bytes;
            if (to != x->from[from])
                g->base.at[i]->ops->copy(g->base.at[i], to, x->from[from], x->bytes);
        }
    shares_follow(g, ALL_SHARES, ALL_SHARES); /* and read, before any is written again */
}

/* One thread must make the calls of all ranks as one group, and end the group whatever fails. */
static void exchange_by_nccl(cuda_group *g, const exchange *x)
{
    nccl_result result = g->nccl.GroupStart();
    if (result == NCCL_OK) {
        for (int i = 0; result == NCCL_OK && i < g->base.n; i++)
            result = g->nccl.AllGather(x->from[i], x->to[i], x->bytes, NCCL_BYTES, g->at[i].comm,
                                       g->at[i].gpu->stream);
        nccl_result ended = g->nccl.GroupEnd();
        result = result == NCCL_OK ? ended : result;
    }
    if (result != NCCL_OK)
        nccl_failure(&g->nccl, result, "to queue a gather", &g->trouble);
}

static cudaEvent_t paced(const cuda_share *s, int number)
{
    (void)number;
    return s->paced;
}

static void keep_pace(cuda_group *g)
{
    if (g->recording || ++g->unpaced < PACE || !shares_await(g, paced, 0))
        return;
    g->unpaced = 0;
    FOR_SHARES (s, g)
        if (cuda_enter(s->gpu))
            cuda_ok(s->gpu, cudaEventRecord(s->paced, s->gpu->stream), "marking its work");
}

static void run_exchange(cuda_group *g, const exchange *x)
{
    if (!g->has_turn) /* an upload that waited has ended it */
        shares_take_turn(g);
    keep_pace(g);
    if (shares_work(g))
        (g->base.one_memory ? exchange_by_copies : exchange_by_nccl)(g, x);
}

/* A row-major piece that fills its slot is sent from where it lies. One row of such pieces is the
 * whole as it arrives, and so takes no kernel at all. */
static void gather_round(cuda_group *g, value_move *m)
{
    const gather_args *a = &m->gather;
    size_t size = layout_value_bytes(a->layout);
    bool plain = !a->layout.tiled && !a->layout.chunk;
    bool arrives_whole = plain && a->rows == 1 && !a->parts;
    for (int i = 0; i < m->n_shares; i++)
        arrives_whole &= (size_t)a->at[i].columns == m->count && m->first == 0;

    exchange x = {.bytes = m->count * size};
    m->taking = false;
    for (int i = 0; i < m->n_shares; i++) {
        size_t values = (size_t)a->rows * (size_t)a->at[i].columns;
        m->share = i;
        m->slots = g->at[i].staging;
        x.to[i] = arrives_whole && a->at[i].whole ? a->at[i].whole : m->slots;
        x.from[i] = m->slots + (size_t)i * x.bytes;
        if (plain && values >= m->first + m->count)
            x.from[i] = (const char *)a->at[i].piece + m->first * size;
        else if (values > m->first)
            g->move(g->at[i].gpu, m);
    }
    run_exchange(g, &x);
    m->taking = true;
    for (int i = 0; !arrives_whole && i < m->n_shares; i++) {
        m->share = i;
        m->slots = g->at[i].staging;
        if (a->at[i].whole)
            g->move(g->at[i].gpu, m);
    }
}

void cuda_gather(device_group *group, const gather_args *a)
{
    cuda_group *g = (cuda_group *)group;
    value_move m = {.gather = *a, .n_shares = group->n};
    size_t longest = 0, slot = g->slot_bytes / layout_value_bytes(a->layout);
    for (int i = 0; i < group->n; i++)
        longest = MAX(longest, (size_t)a->rows * (size_t)a->at[i].columns);
    for (; m.first < longest; m.first += slot) {
        m.count = MIN(slot, longest - m.first);
        gather_round(g, &m);
    }
}

void cuda_gather_warm_up(cuda_group *g)
{
    exchange x = {.bytes = g->slot_bytes};
    for (int i = 0; i < g->base.n; i++) {
        x.to[i] = g->at[i].staging;
        x.from[i] = x.to[i] + (size_t)i * x.bytes;
    }
    run_exchange(g, &x);
}
