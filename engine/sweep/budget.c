#include "engine/sweep/budget.h"

#include <malloc.h>

#include "base/device/cpu.h"

enum {
    LEAST_ROWS = 64,
    USUAL_ROWS = 512,
    ROWS_WITH_EXPERTS = 4096, /* since each step reads all of a block's experts again */
    SEQUENCES = 64,
    STEP_SHARE = 4,  /* a step's buffers get at most 1 part in so many of what is spare */
    ROW_NOTES = 256, /* bytes beside its values: its token, and what is drawn from it */
    PAGE_NOTES = 1024,
    STRAND_NOTES = 4096,
    SLACK = 20 << 20, /* threads, the readers' buffers, and huge pages that are partly used */
    STACK_BYTES = 128 << 10, /* that a kernel's thread uses */
    VARIATION = 4 << 20,     /* of the rest of the process, from run to run */
    PEAK_VARIATION = 32,     /* and 1 part in so many of its peak */
};

static step_limits limits_of(const arch *a, int32_t rows, int32_t positions)
{
    return (step_limits){rows,      SEQUENCES, positions, .adjustments = MAX(a->vocab, 1 << 16),
                         SEQUENCES, SEQUENCES, .lag = 0};
}

step_limits budget_limits(const arch *a, int32_t positions)
{
    return limits_of(a, arch_first(a, BLOCK_EXPERTS) ? ROWS_WITH_EXPERTS : USUAL_ROWS, positions);
}

static size_t step_bytes(forward *f, const arch *a, int32_t rows, int32_t positions)
{
    step_limits limits = limits_of(a, rows, positions);
    return forward_limit(f, &limits);
}

size_t budget_bytes(const sweep_budget *b, sweep_size size)
{
    return size.rows * b->row + size.pages * b->page + size.strands * b->cell +
           size.longest * b->position;
}

size_t budget_shortfall(const sweep_budget *b, int32_t rows, size_t kept)
{
    size_t n = (size_t)rows;
    size_t bytes = kept + budget_bytes(b, (sweep_size){n, CEIL_DIV(n, PAGE_TOKENS), 1, n});
    if (b->weights.least + bytes <= b->room && b->peak <= b->most)
        return 0;
    /* A larger cap gives steps more too. */
    size_t spare = MAX(b->least_step + bytes, bytes / (STEP_SHARE - 1) * STEP_SHARE);
    size_t least = MAX(b->others + b->weights.least + spare, b->peak + b->peak / PEAK_VARIATION);
    return ROUND_UP(least + VARIATION, 1 << 20);
}

/* A GPU's memory and the process's count as one, so that a cap holds for each. */
static void find_limit(forward *f, memory_cap cap, sweep_budget *b)
{
    device *d = forward_table(f)->device;
    size_t available = d->ops->free_bytes(d);
    malloc_trim(0);
    b->others =
        cpu_resident_memory() + cap.kept_back + SLACK + forward_weights(f)->list.settled_bytes;
    if (d->kind == DEVICE_CPU) /* the kernels' scratch, which is not touched yet */
        b->others += d->allocated + (size_t)pool_threads(d->threads) * STACK_BYTES;
    if (d->kind == DEVICE_CUDA)
        available = b->others + available / 10 * 9;
    else if (!cap.most)
        available = MIN(available, cpu_usable_memory() / 4 * 3);
    b->others += forward_adapter_bytes(f); /* which are not loaded yet */
    b->is_capped = cap.most && cap.most <= available;
    b->most = b->is_capped ? cap.most : available;
    b->peak = b->is_capped ? cap.peak : 0;
}

status budget_make(forward *f, const arch *a, const conveyor *c, int32_t positions, memory_cap cap,
                   sweep_budget *b, diag *err)
{
    *b = (sweep_budget){budget_limits(a, positions), .weights = conveyor_needs_of(c)};
    find_limit(f, cap, b);
    size_t left = b->most - MIN(b->most, b->others), spare = left - MIN(left, b->weights.least);

    /* What grows with the positions is touched only as far as they go. But a GPU gives all that is
     * reserved, which is much where a step has room for a whole prompt. */
    bool gpu = forward_table(f)->device->kind == DEVICE_CUDA;
    int32_t given = gpu && arch_takes_whole_prompts(a) ? positions : 0;
    b->least_step = step_bytes(f, a, LEAST_ROWS, given);
    b->position =
        CEIL_DIV(step_bytes(f, a, LEAST_ROWS, positions) - b->least_step, (size_t)positions);
    int32_t rows = b->limits.rows;
    while (rows > LEAST_ROWS && step_bytes(f, a, rows, given) > spare / STEP_SHARE)
        rows /= 2;
    b->room = left - MIN(left, step_bytes(f, a, rows, given));
    b->limits.rows = rows;
    forward_limit(f, &b->limits);
    TRY(forward_by_parts(f, err));

    b->row = (size_t)a->hidden * sizeof(float) + ROW_NOTES;
    b->page = forward_state_bytes(f, STATE_PAGE) + PAGE_NOTES;
    b->cell = forward_state_bytes(f, STATE_CELL) + STRAND_NOTES;
    return OK;
}
