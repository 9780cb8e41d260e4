#include "base/device/cuda_times.h"

#include <stdio.h>

#include "base/mem.h"

typedef struct {
    const char *name;
    long blocks;
    cudaEvent_t end;
} timed_kernel;

struct kernel_times {
    FILE *file;
    bool in_step;
    VEC(timed_kernel) kernels; /* the first only marks the start */
};

static const char *const WHAT = "timing its kernels";

status kernel_times_open(cuda_device *d, const char *path, diag *err)
{
    FILE *file = fopen(path, "ae");
    if (!file)
        return diag_errno(err, ERR_UNAVAILABLE, "VERBATIM_CUDA_TIMES: cannot write %s", path);
    d->times = mem_new(1, sizeof *d->times);
    d->times->file = file;
    return OK;
}

void kernel_times_close(cuda_device *d)
{
    if (!d->times)
        return;
    fclose(d->times->file);
    vec_free(&d->times->kernels);
    free(d->times);
}

void cuda_note_launch(cuda_device *d, const char *name, long blocks)
{
    timed_kernel kernel = {name, blocks, NULL};
    if (!d->times || !d->times->in_step ||
        !cuda_ok(d, cudaEventCreateWithFlags(&kernel.end, cudaEventDefault), WHAT))
        return;
    cuda_ok(d, cudaEventRecord(kernel.end, d->stream), WHAT);
    vec_push(&d->times->kernels, kernel);
}

static void write_step(cuda_device *d, const timed_kernel *kernels, size_t n)
{
    FILE *file = d->times->file;
    fputc('[', file);
    for (size_t i = 1; i < n; i++) {
        float milliseconds = 0;
        cuda_ok(d, cudaEventElapsedTime(&milliseconds, kernels[i - 1].end, kernels[i].end), WHAT);
        fprintf(file, "%s[\"%s\",%ld,%.2f]", i > 1 ? "," : "", kernels[i].name, kernels[i].blocks,
                1000.0 * milliseconds);
    }
    fputs("]\n", file);
    fflush(file);
}

void kernel_times_run(cuda_device *d, void (*launch)(void *context), void *context)
{
    kernel_times *times = d->times;
    times->in_step = true;
    cuda_note_launch(d, "", 0);
    launch(context);
    times->in_step = false;
    if (cuda_ok(d, cudaStreamSynchronize(d->stream), "its queued work"))
        write_step(d, times->kernels.at, times->kernels.n);
    vec_foreach (timed_kernel, kernel, &times->kernels)
        cuda_ok(d, cudaEventDestroy(kernel->end), WHAT);
    times->kernels.n = 0;
}
