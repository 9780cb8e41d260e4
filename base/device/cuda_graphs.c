#include "base/device/cuda_graphs.h"

#include "base/device/gather.h"
#include "base/mem.h"

typedef struct {
    uint64_t key, last_use; /* both 0 while the entry is empty */
    cudaGraphExec_t programs[MAX_SHARES];
} cached_graph;

struct graph_cache {
    uint64_t uses;
    cached_graph entries[MAX_GRAPHS];
};

graph_cache *graph_cache_new(void)
{
    return mem_new(1, sizeof(graph_cache));
}

/* A graph that is still running is freed by the driver when it ends. */
static void forget(cuda_device *d, cached_graph *entry)
{
    for (int i = 0; i < MAX_SHARES; i++)
        if (entry->programs[i])
            cuda_ok(d, cudaGraphExecDestroy(entry->programs[i]), "freeing a graph");
    *entry = (cached_graph){0};
}

void graph_cache_clear(cuda_device *d)
{
    for (int i = 0; i < MAX_GRAPHS; i++)
        forget(d, &d->graphs->entries[i]);
}

/* The entry of that key, or else the one to give up for it. */
static cached_graph *find(graph_cache *cache, uint64_t key)
{
    cached_graph *oldest = cache->entries;
    for (cached_graph *entry = cache->entries; entry < cache->entries + MAX_GRAPHS; entry++) {
        if (entry->key == key)
            return entry;
        if (entry->last_use < oldest->last_use)
            oldest = entry;
    }
    return oldest;
}

cudaGraphExec_t *graph_cache_find(cuda_device *d, uint64_t key)
{
    cached_graph *entry = find(d->graphs, key);
    if (entry->key != key)
        forget(d, entry);
    entry->key = key;
    entry->last_use = ++d->graphs->uses;
    return entry->programs;
}

static const char *const RECORDING = "recording a graph";

bool graph_begin(cuda_device *d)
{
    return cuda_enter(d) &&
           cuda_ok(d, cudaStreamBeginCapture(d->stream, cudaStreamCaptureModeThreadLocal),
                   RECORDING);
}

cudaGraph_t graph_end(cuda_device *d)
{
    cudaGraph_t graph = NULL;
    cuda_enter(d);
    return cuda_ok(d, cudaStreamEndCapture(d->stream, &graph), RECORDING) ? graph : NULL;
}

cudaGraphExec_t graph_build(cuda_device *d, cudaGraph_t graph)
{
    cudaGraphExec_t program = NULL;
    if (!graph)
        return NULL;
    bool built = cuda_enter(d) && cuda_ok(d, cudaGraphInstantiate(&program, graph, 0), RECORDING);
    cuda_ok(d, cudaGraphDestroy(graph), RECORDING);
    return built ? program : NULL;
}

void graph_cache_run(cuda_device *d, uint64_t key, void (*launch)(void *context), void *context)
{
    cudaGraphExec_t *program = graph_cache_find(d, key);
    if (!*program && graph_begin(d)) {
        launch(context);
        *program = graph_build(d, graph_end(d));
    }
    d->base.graph_launches++;
    if (cuda_enter(d))
        cuda_ok(d, cudaGraphLaunch(*program, d->stream), "launching a graph");
}
