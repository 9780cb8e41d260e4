#include "engine/sweep/pace.h"

#include "base/clock.h"
#include "base/random.h"

double pace_fmas(const arch *a, const model_weights *w, size_t block, double keys)
{
    if (block == a->blocks.n)
        return arch_pools(a) ? 0 : (double)a->hidden * a->vocab;
    const block_spec *b = arch_block(a, block);
    double fmas = 0;
    for (const tensor *t = w->list.tensors.at + w->first_tensors.at[block];
         t->block == (int32_t)block; t++)
        if (t->kind == TENSOR_MATRIX && (!t->matrix->count || t->member < b->experts.chosen))
            fmas += (double)t->rows * t->columns;
    if (b->type != BLOCK_ATTENTION)
        return fmas;
    const attention_spec *at = &b->attention;
    keys *= at->both_ways ? 2 : 1;
    return fmas + 2.0 * at->heads * at->head_dim * (at->window ? MIN(keys, at->window) : keys);
}

enum { ROWS = 64, SIDE = 1024, REPEATS = 4 };

typedef struct {
    matrix weights;
    float *x, *y;
    void *operand;
} sample;

static void lay_out(const kernel_table *t, sample *s, region *memory)
{
    s->weights = (matrix){.format.type = DTYPE_BF16, .outputs = SIDE, .inputs = SIDE};
    s->weights.packed = region_take(memory, t->packed_bytes(&s->weights), 1);
    s->x = region_take(memory, (size_t)ROWS * SIDE, sizeof(float));
    s->y = region_take(memory, (size_t)ROWS * SIDE, sizeof(float));
    s->operand = region_take(memory, t->operand_bytes(ROWS, SIDE), 1);
}

/* Values matter, since a tensor profile's kernels take longer over unusual ones. */
static void fill(kernel_table *t, const sample *s)
{
    rng random = {1};
    float *values = mem_new((size_t)ROWS * SIDE, sizeof *values);
    uint16_t *rounded = mem_new((size_t)ROWS * SIDE, sizeof *rounded);
    for (size_t i = 0; i < (size_t)ROWS * SIDE; i++)
        rounded[i] = bf16_round(values[i] = rng_signed(&random));
    for (int32_t row = 0; row < SIDE; row += ROWS)
        t->pack_weights(t, &(pack_args){&s->weights, 0, row, ROWS, {.values = rounded}});
    t->device->ops->upload(t->device, s->x, values, (size_t)ROWS * SIDE * sizeof *values);
    t->norm(t, &(norm_args){ROWS, SIDE, s->x, .weight = s->x, .out = s->operand});
    free(rounded);
    free(values);
}

status pace_measure(kernel_table *t, double *out, diag *err)
{
    device *d = t->device;
    region memory = {0};
    sample s;
    lay_out(t, &s, &memory);
    void **base = region_seal(&memory);
    TRY(d->ops->alloc(d, memory.size, "a timing", base, err));
    lay_out(t, &s, &memory);
    fill(t, &s);
    status result = device_finish(d, err);
    *out = 0;
    for (int i = 0; result == OK && i < REPEATS; i++) {
        double began = clock_seconds();
        t->matmul(t, &(matmul_args){&s.weights, ROWS, s.operand, s.y, false});
        result = device_finish(d, err);
        double rate = (double)ROWS * SIDE * SIDE / (clock_seconds() - began);
        *out = MAX(*out, rate);
    }
    d->ops->release(d, memory.base, memory.size);
    return result;
}
