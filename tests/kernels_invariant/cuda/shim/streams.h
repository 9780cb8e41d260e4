/* What the stand-ins for the runtime and for NCCL share: the lock, the GPUs' memories, and streams.
 */
#pragma once

#include <functional>
#include <mutex>

#include "machine.h"

constexpr int MAX_GPUS = 8;

/* Over all of the shim. Kernels run with it held. */
std::recursive_mutex &shim_lock();
struct locked {
    std::lock_guard<std::recursive_mutex> guard{shim_lock()};
};

/* The calling thread's, or the one whose work it is running. */
extern thread_local int current_gpu;

/* Whether the fault is set, whichever GPU is current. */
bool machine_has(const char *fault);

/* ---- gpu_memory.cpp ---- */

/* -1 unless all the bytes are in one allocation. */
int gpu_that_has(const void *memory, size_t bytes);
/* Puts that GPU's memory within reach, and no other's; -1 for none. */
void open_memory(int gpu);

/* ---- streams.cpp ---- */

/* Does its work and returns true, or returns false, to be tried again later. */
using attempt = std::function<bool(cudaError_t &error)>;

/* `collective` is set for NCCL's work. */
cudaError_t enqueue(cudaStream_t stream, const attempt &work, bool collective = false);
int gpu_of(cudaStream_t stream);
bool is_recording(cudaStream_t stream);
int graphs_launched_on(int gpu);
