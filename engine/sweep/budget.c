#include "engine/sweep/budget.h"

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

/* A larger cap gives steps more too, and the rest of the process varies a little. */
static size_t least_cap(const sweep_budget *b, size_t rows_bytes)
{
    size_t spare = MAX(b->least_step + rows_bytes, rows_bytes / (STEP_SHARE - 1) * STEP_SHARE);
    return b->others + b->weights.least + spare + (4 << 20);
}

status budget_check(const sweep_budget *b, int32_t rows, diag *err)
{
    size_t n = (size_t)rows,
           bytes = budget_bytes(b, (sweep_size){n, CEIL_DIV(n, PAGE_TOKENS), 1, n});
    if (b->weights.least + bytes <= b->room)
        return OK;
    size_t least = CEIL_DIV(least_cap(b, bytes), 1 << 20);
    if (b->is_capped)
        return diag_set(
            err, ERR_UNAVAILABLE,
            "even block by block, %d tokens of this model need --max-memory %zuM or more", rows,
            least);
    return diag_set(err, ERR_UNAVAILABLE,
                    "even block by block, %d tokens of this model need %zu MiB of memory, which is "
                    "more than can be spared here",
                    rows, least);
}

status budget_make(forward *f, const arch *a, const conveyor *c, int32_t positions, memory_cap cap,
                   sweep_budget *b, diag *err)
{
    device *d = forward_table(f)->device;
    size_t spared = d->ops->free_bytes(d) / 4 * 3, most = cap.most ? MIN(cap.most, spared) : spared;
    *b = (sweep_budget){budget_limits(a, positions), conveyor_needs_of(c),
                        .is_capped = most == cap.most};
    if (d->kind == DEVICE_CPU)
        b->others =
            cpu_resident_memory() + cap.kept_back + SLACK + forward_weights(f)->list.settled_bytes;
    size_t left = most - MIN(most, b->others), spare = left - MIN(left, b->weights.least);

    /* What grows with the positions is touched only as far as they go. */
    b->least_step = step_bytes(f, a, LEAST_ROWS, 0);
    b->position =
        CEIL_DIV(step_bytes(f, a, LEAST_ROWS, positions) - b->least_step, (size_t)positions);
    int32_t rows = b->limits.rows;
    while (rows > LEAST_ROWS && step_bytes(f, a, rows, 0) > spare / STEP_SHARE)
        rows /= 2;
    b->room = left - MIN(left, step_bytes(f, a, rows, 0));
    b->limits.rows = rows;
    forward_limit(f, &b->limits);
    TRY(forward_by_parts(f, err));

    b->row = (size_t)a->hidden * sizeof(float) + ROW_NOTES;
    b->page = forward_state_bytes(f, STATE_PAGE) + PAGE_NOTES;
    b->cell = forward_state_bytes(f, STATE_CELL) + STRAND_NOTES;
    return budget_check(b, MIN(PAGE_TOKENS, positions), err);
}
