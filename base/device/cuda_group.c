#include "base/device/cuda_group.h"

#include <stdio.h>

#include "base/device/cuda.h"
#include "base/device/cuda_gather.h"
#include "base/device/cuda_graphs.h"
#include "base/env.h"
#include "base/mem.h"
#include "base/number.h"

enum {
    STAGING_PART = 2048, /* of a GPU's memory: 40 MB of an H100's */
    USUAL_PATIENCE = 120,
    MOST_GPU_PATIENCE = 86400,
};

/* ---- Steps ---- */

/* On one GPU, the shares' streams are branches of one graph. Otherwise each GPU has a graph, and
 * all are recorded together, as NCCL requires. */
static int count_graphs(const cuda_group *g)
{
    return g->base.one_memory ? 1 : g->base.n;
}

static void record(cuda_group *g, cudaGraphExec_t *programs, void (*launch)(void *), void *context)
{
    int begun = 0;
    cudaGraph_t graphs[MAX_SHARES];
    while (begun < count_graphs(g) && graph_begin(g->at[begun].gpu))
        begun++;
    g->recording = true;
    if (begun == count_graphs(g)) {
        if (g->base.one_memory)
            shares_follow(g, ALL_SHARES, FIRST_SHARE); /* the branches start */
        launch(context);
        if (g->base.one_memory)
            shares_follow(g, FIRST_SHARE, ALL_SHARES); /* and end */
    }
    g->recording = false;
    for (int i = 0; i < begun; i++)
        graphs[i] = graph_end(g->at[i].gpu);
    for (int i = 0; i < begun; i++)
        programs[i] = graph_build(g->at[i].gpu, graphs[i]);
}

static void launch_program(void *share)
{
    cuda_share *s = share;
    cudaError_t selected = cudaSetDevice(s->gpu->index);
    s->launched = selected == cudaSuccess ? cudaGraphLaunch(s->program, s->gpu->stream) : selected;
    s->group->errands--;
}

/* NCCL's manual warns that a launch may block until the other ranks have launched theirs, so that
 * one thread must not launch them in turn. */
static void launch_programs(cuda_group *g, const cudaGraphExec_t *programs)
{
    for (int i = 0; i < count_graphs(g); i++)
        g->at[i].program = programs[i];
    if (g->base.one_memory)
        shares_follow(g, FIRST_SHARE, ALL_SHARES); /* their inputs are there */
    for (int i = 0; i < count_graphs(g); i++)
        share_send_errand(&g->at[i], launch_program);
    shares_await_errands(g);
    if (g->base.one_memory)
        shares_follow(g, ALL_SHARES, FIRST_SHARE); /* and their results */
}

static void run_all(device_group *group, uint64_t key, void (*launch)(void *context), void *context)
{
    cuda_group *g = (cuda_group *)group;
    cuda_device *first = g->at[0].gpu;
    shares_take_turn(g);
    g->last_mark = -1;
    if (!shares_work(g))
        return;
    if (group->one_memory) /* the first share's self-test stands for all */
        FOR_SHARES (s, g)
            s->gpu->unfit_variants = first->unfit_variants;
    if (!key || first->without & WITHOUT_GRAPHS) {
        launch(context);
        return;
    }
    cudaGraphExec_t *programs = graph_cache_find(first, key);
    if (!programs[0])
        record(g, programs, launch, context);
    FOR_SHARES (s, g)
        s->gpu->base.graph_launches++;
    if (shares_work(g))
        launch_programs(g, programs);
}

static void mark_all(device_group *group, int number)
{
    for (int i = 0; i < group->n; i++)
        group->at[i]->ops->mark(group->at[i], number);
    ((cuda_group *)group)->last_mark = number;
}

static cudaEvent_t mark_of(const cuda_share *s, int number)
{
    return s->gpu->marks[number];
}

static status wait_all(device_group *group, int number, diag *err)
{
    cuda_group *g = (cuda_group *)group;
    shares_await(g, mark_of, number);
    if (number == g->last_mark)
        shares_end_turn(g);
    FOR_SHARES (s, g)
        TRY(cuda_verdict(s->gpu, err));
    return OK;
}

/* ---- Opening and closing ---- */

static void destroy_comm(void *share)
{
    cuda_share *s = share;
    s->group->nccl.CommDestroy(s->comm);
    s->group->errands--;
}

static void close_all(device_group *group)
{
    cuda_group *g = (cuda_group *)group;
    if (g->helpers && shares_drain(g)) {
        graph_cache_clear(g->at[0].gpu); /* a graph holds on to its communicator */
        FOR_SHARES (s, g)
            if (s->comm)
                share_send_errand(s, destroy_comm);
    }
    if (g->given_up && g->errands) /* they are stuck, and may yet use all this */
        return;
    workers_stop(g->helpers);
    for (int last = group->n - 1; last >= 0; last--) {
        cuda_share *s = &g->at[last];
        s->gpu->drain = NULL;
        s->gpu->base.ops->release(&s->gpu->base, s->staging, (size_t)group->n * g->slot_bytes);
        cudaEvent_t events[] = {s->reached, s->paced, s->drained};
        for (size_t i = 0; i < COUNT_OF(events); i++)
            if (events[i])
                cudaEventDestroy(events[i]);
        if (last)
            s->gpu->graphs = NULL;
        device_close(&s->gpu->base);
    }
    free(g);
}

static void drain(void *group)
{
    shares_drain(group);
}

static status add_share(cuda_group *g, int index, diag *err)
{
    device *d, *first = g->base.at[0];
    TRY(cuda_device_open(index, &d, err));
    cuda_share *s = &g->at[g->base.n];
    s->group = g;
    s->gpu = (cuda_device *)d;
    g->base.at[g->base.n++] = d;
    if (first) { /* so that freeing any share's memory forgets the graphs of all */
        free(s->gpu->graphs);
        s->gpu->graphs = g->at[0].gpu->graphs;
    }
    if (first && d->capability != first->capability)
        return diag_set(err, ERR_UNAVAILABLE,
                        "%s (%s) is sm_%d, but %s (%s) is sm_%d; a model's GPUs must be of one "
                        "generation",
                        first->place, first->name, first->capability, d->place, d->name,
                        d->capability);
    if (s->gpu->times)
        return diag_set(err, ERR_BAD_INPUT, "VERBATIM_CUDA_TIMES times only a model on one GPU");
    cudaEvent_t *events[] = {&s->reached, &s->paced, &s->drained};
    for (size_t i = 0; i < COUNT_OF(events); i++)
        cuda_ok(s->gpu, cudaEventCreateWithFlags(events[i], cudaEventDisableTiming),
                "making an event");
    return cuda_verdict(s->gpu, err);
}

static status read_patience(cuda_group *g, diag *err)
{
    const char *text = env_text("VERBATIM_CUDA_PATIENCE");
    uint64_t seconds = USUAL_PATIENCE;
    if (text &&
        (!decimal_parse(span_of(text), &seconds) || !seconds || seconds > MOST_GPU_PATIENCE))
        return diag_set(err, ERR_BAD_INPUT,
                        "VERBATIM_CUDA_PATIENCE is \"%.32s\"; it takes 1 to %d seconds", text,
                        MOST_GPU_PATIENCE);
    g->patience = (double)seconds;
    return OK;
}

static status reserve_staging(cuda_group *g, diag *err)
{
    device *first = g->base.at[0];
    size_t n = (size_t)g->base.n;
    first->ops->free_bytes(first);
    g->slot_bytes = ROUND_UP(first->total_bytes / STAGING_PART / n + 1, 256);
    FOR_SHARES (s, g)
        TRY(s->gpu->base.ops->alloc(&s->gpu->base, n * g->slot_bytes, "gathering",
                                    (void **)&s->staging, err));
    return OK;
}

static status connect_gpus(cuda_group *g, const int *gpus, diag *err)
{
    nccl_comm comms[MAX_SHARES];
    TRY(nccl_load(&g->nccl, err));
    nccl_result result = g->nccl.CommInitAll(comms, g->base.n, gpus);
    if (result != NCCL_OK)
        return nccl_failure(&g->nccl, result, "to connect the GPUs", err);
    FOR_SHARES (s, g)
        s->comm = comms[s - g->at];
    snprintf(g->base.nccl, sizeof g->base.nccl, "%.15s", g->nccl.version);
    return OK;
}

static status start(cuda_group *g, const int *gpus, int n, diag *err)
{
    TRY(read_patience(g, err));
    for (int i = 0; i < n; i++)
        TRY(add_share(g, gpus[i], err));
    TRY(reserve_staging(g, err));
    /* An abort may have to run beside a launch that is stuck. */
    TRY(workers_start("gpu-errand", 2 * n, 2 * n, &g->helpers, err));
    shares_take_turn(g);
    if (!g->base.one_memory)
        TRY(connect_gpus(g, gpus, err));
    FOR_SHARES (s, g) {
        s->gpu->drain = drain;
        s->gpu->group = g;
    }
    cuda_gather_warm_up(g);
    return group_finish(&g->base, err);
}

status cuda_group_open(const int *gpus, int n, value_mover *move, device_group **out, diag *err)
{
    static const group_ops ops = {cuda_gather, run_all, mark_all, wait_all, close_all};
    cuda_group *g = mem_new(1, sizeof *g);
    g->base = (device_group){.ops = &ops, .one_memory = gpus[0] == gpus[1]};
    g->move = move;
    status result = start(g, gpus, n, err);
    if (result == OK)
        *out = &g->base;
    else
        close_all(&g->base);
    return result;
}
