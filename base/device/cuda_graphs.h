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
