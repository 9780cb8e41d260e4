#include "base/device/cuda_graphs.h"

#include "base/mem.h"

typedef struct {
    uint64_t key, last_use; /* both 0 while the entry is empty */
    cudaGraphExec_t program;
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
    if (entry->program)
        cuda_ok(d, cudaGraphExecDestroy(entry->program), "freeing a graph");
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

static cudaGraphExec_t record(cuda_device *d, void (*launch)(void *context), void *context)
{
    const char *what = "recording a graph";
    cudaGraph_t graph = NULL;
    cudaGraphExec_t program = NULL;
    if (!cuda_ok(d, cudaStreamBeginCapture(d->stream, cudaStreamCaptureModeThreadLocal), what))
        return NULL;
    launch(context);
    if (!cuda_ok(d, cudaStreamEndCapture(d->stream, &graph), what))
        return NULL;
    bool built = cuda_ok(d, cudaGraphInstantiate(&program, graph, 0), what);
    cuda_ok(d, cudaGraphDestroy(graph), what);
    return built ? program : NULL;
}

void graph_cache_run(cuda_device *d, uint64_t key, void (*launch)(void *context), void *context)
{
    cached_graph *entry = find(d->graphs, key);
    if (entry->key != key) {
        forget(d, entry);
        *entry = (cached_graph){.key = key, .program = record(d, launch, context)};
    }
    entry->last_use = ++d->graphs->uses;
    d->base.graph_launches++;
    if (cuda_enter(d))
        cuda_ok(d, cudaGraphLaunch(entry->program, d->stream), "launching a graph");
}
