#include "engine/forward/trials/rig.h"

#include <assert.h>
#include <stdio.h>

void *rig_blank(trial_rig *r, size_t bytes)
{
    void *memory = region_take(&r->memory, bytes, 1);
    assert(r->memory.used <= r->memory.size);
    return memory;
}

void *rig_upload(trial_rig *r, const void *values, size_t bytes)
{
    void *memory = rig_blank(r, bytes);
    r->t->device->ops->upload(r->t->device, memory, values, bytes);
    return memory;
}

void rig_download(trial_rig *r, void *to, const void *from, size_t bytes)
{
    diag later; /* the device keeps its first failure, and trial_run reports it */
    r->t->device->ops->download(r->t->device, to, from, bytes);
    device_finish(r->t->device, &later);
}

void rig_place_matrix(trial_rig *r, matrix *m)
{
    m->stride = ROUND_UP(r->t->packed_bytes(m), 256);
    m->packed = rig_blank(r, (size_t)MAX(m->count, 1) * m->stride);
}

float *rig_floats(trial_rig *r, size_t n, float scale)
{
    float *values = mem_new(n, sizeof *values);
    for (size_t i = 0; i < n; i++) {
        float size = scale / (float)(1 << rng_between(&r->random, 0, 3));
        values[i] = rng_signed(&r->random) * size;
    }
    return values;
}

float *rig_give(trial_rig *r, float *values, size_t n)
{
    float *memory = rig_upload(r, values, n * sizeof *values);
    free(values);
    return memory;
}

void rig_describe(trial_rig *r, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(r->record->about, sizeof r->record->about, format, args);
    va_end(args);
}

static trial_array filled(trial_array array, const void *words)
{
    array.words = mem_copy(words, (size_t)array.rows * (size_t)array.columns * sizeof(uint32_t));
    return array;
}

void rig_input(trial_rig *r, const char *name, input_use use, const void *words, int32_t rows,
               int32_t columns)
{
    trial_array shape = {.name = name, .rows = rows, .columns = columns};
    if (r->record->in_detail)
        vec_push(&r->record->inputs, (trial_input){filled(shape, words), use});
}

void rig_output(trial_rig *r, trial_array shape, const void *words)
{
    vec_push(&r->record->outputs, filled(shape, words));
}
