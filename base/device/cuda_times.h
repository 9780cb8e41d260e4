/* How long each kernel of a step takes, for tuning. The events between the kernels keep them from
 * overlapping, so the times add up to more than a step takes otherwise. */
#pragma once

#include "base/device/cuda_stream.h"

/* Sets d->times, to append to the file at `path`. */
status kernel_times_open(cuda_device *d, const char *path, diag *err);
void kernel_times_close(cuda_device *d);

/* Runs a step, waits for it, and writes one line of JSON: [[kernel, blocks, microseconds], ...]. */
void kernel_times_run(cuda_device *d, void (*launch)(void *context), void *context);
