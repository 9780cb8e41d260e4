#include "base/device/group.h"

#include <assert.h>

#include "base/mem.h"

/* Columns that lie together in both arrays go as one copy. */
static void copy_row(const gather_args *a, const gather_share *from, uint32_t first, uint32_t end,
                     char *whole, uint32_t columns, uint32_t offset, size_t row)
{
    uint32_t chunk = (uint32_t)a->layout.chunk;
    size_t rows = (size_t)a->rows, size = layout_value_bytes(a->layout);
    for (uint32_t c = first, n; c < end; c += n) {
        n = chunk ? MIN(end - c, chunk - MAX(c % chunk, (offset + c) % chunk)) : end - c;
        size_t source = layout_index(a->layout, rows, (uint32_t)from->columns, row, c);
        memmove(whole + size * layout_index(a->layout, rows, columns, row, offset + c),
                (const char *)from->piece + size * source, size * n);
    }
}

typedef struct {
    const gather_args *a;
    int shares;
} host_gather;

static void gather_row(void *context, size_t row, int thread)
{
    (void)thread;
    const gather_args *a = ((const host_gather *)context)->a;
    int shares = ((const host_gather *)context)->shares;
    uint32_t columns = gather_columns(a, shares);
    for (const gather_share *to = a->at; to < a->at + shares; to++) {
        if (!to->whole)
            continue;
        for (uint32_t part = 0; part < (uint32_t)a->parts; part++) {
            uint32_t width = columns / (uint32_t)a->parts;
            copy_row(a, &a->at[gather_owner(a, shares, to->keys, row, part)], part * width,
                     (part + 1) * width, to->whole, columns, 0, row);
        }
        uint32_t offset = 0;
        for (const gather_share *from = a->at; !a->parts && from < a->at + shares; from++) {
            copy_row(a, from, 0, (uint32_t)from->columns, to->whole, columns, offset, row);
            offset += (uint32_t)from->columns;
        }
    }
}

static void gather_on_host(device_group *g, const gather_args *a)
{
    assert(g->at[0]->kind == DEVICE_CPU && !a->layout.tiled);
    pool_run(g->at[0]->threads, (size_t)a->rows, gather_row, &(host_gather){a, g->n});
}

/* A CPU's work is done when it is queued, so the first device stands for all. */
static void run_first(device_group *g, uint64_t key, void (*launch)(void *context), void *context)
{
    g->at[0]->ops->run(g->at[0], key, launch, context);
}

static void mark_first(device_group *g, int number)
{
    g->at[0]->ops->mark(g->at[0], number);
}

static status wait_first(device_group *g, int number, diag *err)
{
    return g->at[0]->ops->wait(g->at[0], number, err);
}

static void close_all(device_group *g)
{
    for (int i = 0; i < g->n; i++) {
        if (i) /* it borrowed the first one's */
            g->at[i]->threads = NULL;
        device_close(g->at[i]);
    }
    free(g);
}

device_group *group_of_one(device *d)
{
    static const group_ops ops = {gather_on_host, run_first, mark_first, wait_first, close_all};
    device_group *g = mem_new(1, sizeof *g);
    *g = (device_group){.ops = &ops, .n = 1, .at = {d}, .one_memory = true};
    return g;
}

device_group *cpu_group_new(int n, int threads)
{
    device_group *g = group_of_one(cpu_device_new(threads));
    for (; g->n < n; g->n++) {
        g->at[g->n] = mem_new(1, sizeof(device));
        *g->at[g->n] = *g->at[0];
    }
    return g;
}

void group_close(device_group *g)
{
    if (g)
        g->ops->close(g);
}

void group_gather(device_group *g, const gather_args *a)
{
    g->gathers++;
    if (a->rows > 0)
        g->ops->gather(g, a);
}

status group_finish(device_group *g, diag *err)
{
    g->ops->mark(g, 0);
    return g->ops->wait(g, 0, err);
}

size_t group_free_bytes(const device_group *g)
{
    size_t least = SIZE_MAX;
    for (int i = 0; i < g->n; i++) {
        size_t unused = g->at[i]->ops->free_bytes(g->at[i]);
        /* A CPU counts only what it gave itself. */
        for (int other = 0; g->at[i]->kind == DEVICE_CPU && other < g->n; other++)
            unused -= other == i ? 0 : MIN(unused, g->at[other]->allocated);
        least = MIN(least, unused);
    }
    return g->one_memory ? least / (size_t)g->n : least;
}
