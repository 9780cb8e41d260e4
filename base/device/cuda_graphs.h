/* Recorded steps. A decode step is some hundreds of short kernels, which cost more to launch one
 * by one than to run; a graph launches them all at once. */
#pragma once

#include "base/device/cuda_stream.h"

/* Beyond this many, the graph that has gone unused for longest is forgotten. */
enum { MAX_GRAPHS = 512 };

graph_cache *graph_cache_new(void);

/* Forgets every graph. Call it before freeing the cache with free(). */
void graph_cache_clear(cuda_device *d);

/* Queues the graph of that key, first recording it from `launch` if there is none. */
void graph_cache_run(cuda_device *d, uint64_t key, void (*launch)(void *context), void *context);

/* The parts of that, for a group. A key has room for a graph of each share; all are NULL if it is
 * new. The last two give NULL after a failure, and the last takes `graph`. */
cudaGraphExec_t *graph_cache_find(cuda_device *d, uint64_t key);
bool graph_begin(cuda_device *d);
cudaGraph_t graph_end(cuda_device *d);
cudaGraphExec_t graph_build(cuda_device *d, cudaGraph_t graph);
