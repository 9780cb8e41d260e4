#include "engine/sweep/conveyor.h"

#include <assert.h>

#include "base/device/cpu.h"
#include "base/thread.h"

enum { MOST_EXPERT_BYTES = 64 << 20 }; /* at a time, unless one is larger */

struct conveyor {
    const arch *arch;
    model_weights *weights;
    kernel_table *table;
    const weight_source *source;
    size_t room;
    weight_part block, experts;

    /* The shipment that is read ahead. Its part and `failure` are the thread's until it is joined.
     */
    bool is_reading;
    shipment ahead;
    weight_part coming;
    pthread_t thread;
    diag failure;
};

conveyor *conveyor_new(const arch *a, model_weights *w, kernel_table *t,
                       const weight_source *source)
{
    conveyor *c = mem_new(1, sizeof *c);
    *c = (conveyor){a, w, t, .source = source};
    return c;
}

static size_t bytes_of(const conveyor *c, weight_part p)
{
    return part_bytes(c->weights, c->table, &p);
}

static size_t expert_bytes(const conveyor *c, size_t block)
{
    if (arch_block(c->arch, block)->type != BLOCK_EXPERTS)
        return 0;
    return bytes_of(c, part_of_experts(c->weights, block, 0, 1));
}

conveyor_needs conveyor_needs_of(const conveyor *c)
{
    size_t last = bytes_of(c, part_of_embedding(c->weights));
    conveyor_needs needs = {last, last};
    for (size_t i = 0; i <= c->arch->blocks.n; i++) {
        bool is_head = i == c->arch->blocks.n;
        size_t own = bytes_of(c, is_head ? part_of_head(c->weights) : part_of_block(c->weights, i));
        size_t one = is_head ? 0 : expert_bytes(c, i), few = 0;
        if (one)
            few = one * MIN(MAX(MOST_EXPERT_BYTES / one, 1),
                            (size_t)arch_block(c->arch, i)->experts.count);
        needs.least = MAX(needs.least, own + one);
        needs.ample = MAX(needs.ample, own + MAX(last, 2 * few));
        last = own + few;
    }
    return needs;
}

int32_t conveyor_experts(const conveyor *c, int32_t block)
{
    size_t left = c->room - bytes_of(c, part_of_block(c->weights, (size_t)block));
    size_t n = MIN(left / 2, MOST_EXPERT_BYTES) / expert_bytes(c, (size_t)block);
    return (int32_t)MIN(MAX(n, 1), (size_t)arch_block(c->arch, (size_t)block)->experts.count);
}

static weight_part part_for(const conveyor *c, shipment s)
{
    if (s.block == THE_EMBEDDING)
        return part_of_embedding(c->weights);
    if ((size_t)s.block == c->arch->blocks.n)
        return part_of_head(c->weights);
    if (s.first_expert == NO_EXPERTS)
        return part_of_block(c->weights, (size_t)s.block);
    return part_of_experts(c->weights, (size_t)s.block, s.first_expert,
                           conveyor_experts(c, s.block));
}

static void *read_ahead(void *context)
{
    conveyor *c = context;
    cpu_set_ieee_mode();
    c->failure.code = part_fill(c->weights, c->table, c->source, &c->coming, &c->failure);
    return NULL;
}

/* Where it cannot start, the shipment is read when it is wanted. */
static void start_reading(conveyor *c, shipment next)
{
    weight_part p = part_for(c, next);
    if (c->table->device->kind != DEVICE_CPU ||
        c->block.memory.size + c->experts.memory.size + bytes_of(c, p) > c->room)
        return;
    c->ahead = next;
    c->coming = p;
    c->is_reading = part_reserve(c->weights, c->table, &c->coming, &c->failure) == OK &&
                    thread_start(&c->thread, NULL, read_ahead, c) == 0;
    if (!c->is_reading)
        part_release(c->table->device, &c->coming);
}

/* Returns whether a shipment was being read. */
static bool finish_reading(conveyor *c)
{
    bool was_reading = c->is_reading;
    if (was_reading)
        pthread_join(c->thread, NULL);
    c->is_reading = false;
    return was_reading;
}

status conveyor_take(conveyor *c, shipment now, const shipment *next, const weight_part **out,
                     diag *err)
{
    device *d = c->table->device;
    weight_part *place = now.first_expert == NO_EXPERTS ? &c->block : &c->experts;
    TRY(device_finish(d, err));
    part_release(d, &c->experts);
    part_release(d, place);
    if (finish_reading(c)) {
        assert(c->ahead.block == now.block && c->ahead.first_expert == now.first_expert);
        *place = c->coming;
        c->coming = (weight_part){0};
        if (c->failure.code != OK) {
            *err = c->failure;
            return err->code;
        }
    } else {
        *place = part_for(c, now);
        TRY(part_reserve(c->weights, c->table, place, err));
        TRY(part_fill(c->weights, c->table, c->source, place, err));
    }
    if (next)
        start_reading(c, *next);
    *out = place;
    return OK;
}

void conveyor_restart(conveyor *c, size_t room)
{
    finish_reading(c);
    part_release(c->table->device, &c->coming);
    part_release(c->table->device, &c->experts);
    part_release(c->table->device, &c->block);
    c->room = room;
}

void conveyor_free(conveyor *c)
{
    if (c)
        conveyor_restart(c, 0);
    free(c);
}
