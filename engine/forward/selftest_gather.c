#include "engine/forward/selftest_gather.h"

#include "base/device/region.h"

enum { TURNS = 2, STEPS = 3, CPU_CHUNK = 24, KEYS_EACH = 3 };

/* One share's arrays, on its device or on the host. */
typedef struct {
    region memory;
    char *inputs[TURNS], *piece, *whole, *outputs[TURNS];
    int32_t *keys;
} arrays;

typedef struct {
    device_group *group;
    gather_args args;
    uint32_t columns;
    size_t bytes; /* enough for any of the arrays */
    arrays on_device[MAX_SHARES], on_host[MAX_SHARES];
} rehearsal;

static void lay_out(const rehearsal *r, arrays *a)
{
    for (int turn = 0; turn < TURNS; turn++) {
        a->inputs[turn] = region_take(&a->memory, r->bytes, 1);
        a->outputs[turn] = region_take(&a->memory, r->bytes, 1);
    }
    a->piece = region_take(&a->memory, r->bytes, 1);
    a->whole = region_take(&a->memory, r->bytes, 1);
    a->keys =
        region_take(&a->memory, (size_t)r->args.rows * (size_t)r->args.row_stride, sizeof *a->keys);
}

static status reserve(rehearsal *r, int share, diag *err)
{
    device *d = r->group->at[share];
    arrays *there = &r->on_device[share], *here = &r->on_host[share];
    lay_out(r, there);
    lay_out(r, here);
    void **memory = region_seal(&there->memory), **staging = region_seal(&here->memory);
    TRY(d->ops->alloc(d, there->memory.size, "the self-test", memory, err));
    TRY(d->ops->alloc_staging(d, here->memory.size, staging, err));
    lay_out(r, there);
    lay_out(r, here);
    return OK;
}

/* Among them are NaNs and subnormals, which only a copy keeps. */
static uint32_t value_of(const rehearsal *r, int version, int share, size_t row, uint32_t column)
{
    uint64_t x = ((((uint64_t)version * MAX_SHARES + (uint64_t)share) << 20 | row) << 24) | column;
    x = (x ^ x >> 23) * 0x9e3779b97f4a7c15u;
    return (uint32_t)((x ^ x >> 29) * 0xbf58476d1ce4e5b9u >> (r->args.layout.tiled ? 48 : 32));
}

static char *value_at(const rehearsal *r, char *array, uint32_t columns, size_t row,
                      uint32_t column)
{
    array_layout l = r->args.layout;
    return array +
           layout_value_bytes(l) * layout_index(l, (size_t)r->args.rows, columns, row, column);
}

static int32_t key_at(const rehearsal *r, size_t index)
{
    return (int32_t)(index * 7 % (size_t)(r->group->n * KEYS_EACH));
}

static void send_pieces(rehearsal *r, int step, int share)
{
    const arrays *here = &r->on_host[share];
    uint32_t columns = (uint32_t)r->args.at[share].columns;
    memset(here->memory.base, 0xa5, here->memory.size);
    for (int turn = 0; turn < TURNS; turn++)
        for (size_t row = 0; row < (size_t)r->args.rows; row++)
            for (uint32_t c = 0; c < columns; c++) {
                uint32_t value = value_of(r, step * TURNS + turn, share, row, c);
                memcpy(value_at(r, here->inputs[turn], columns, row, c), &value,
                       layout_value_bytes(r->args.layout));
            }
    for (size_t i = 0; i < (size_t)r->args.rows * (size_t)r->args.row_stride; i++)
        here->keys[i] = key_at(r, i);
    device *d = r->group->at[share];
    d->ops->upload(d, r->on_device[share].memory.base, here->memory.base, here->memory.size);
}

static void run_step(void *context)
{
    rehearsal *r = context;
    device_group *g = r->group;
    for (int turn = 0; turn < TURNS; turn++) {
        for (int i = 0; i < g->n; i++)
            g->at[i]->ops->copy(g->at[i], r->on_device[i].piece, r->on_device[i].inputs[turn],
                                r->bytes);
        group_gather(g, &r->args);
        for (int i = 0; i < g->n; i++)
            g->at[i]->ops->copy(g->at[i], r->on_device[i].outputs[turn], r->on_device[i].whole,
                                r->bytes);
    }
}

static uint32_t expected(const rehearsal *r, int version, size_t row, uint32_t column)
{
    const gather_args *a = &r->args;
    if (column >= r->columns)
        return 0;
    if (a->parts) {
        size_t part = column / (r->columns / (uint32_t)a->parts);
        int32_t key = key_at(r, row * (size_t)a->row_stride + part * (size_t)a->part_stride);
        return value_of(r, version, key / KEYS_EACH, row, column);
    }
    int share = 0;
    for (; column >= (uint32_t)a->at[share].columns; share++)
        column -= (uint32_t)a->at[share].columns;
    return value_of(r, version, share, row, column);
}

static void check_whole(const rehearsal *r, int step, int share, kernel_finding *f)
{
    uint32_t columns = r->args.layout.tiled ? ROUND_UP(r->columns, LAYOUT_TILE) : r->columns;
    for (int turn = 0; turn < TURNS; turn++)
        for (size_t row = 0; row < (size_t)r->args.rows; row++)
            for (uint32_t c = 0; c < columns; c++) {
                uint32_t got = 0;
                memcpy(&got, value_at(r, r->on_host[share].outputs[turn], r->columns, row, c),
                       layout_value_bytes(r->args.layout));
                if (finding_count_bits(f, got, expected(r, step * TURNS + turn, row, c)))
                    finding_set_place(f, "row %zu, column %u of %u, on %s (share %d)%s", row, c,
                                      r->columns, r->group->at[share]->place, share,
                                      step ? ", in a graph" : "");
            }
}

static status rehearse(rehearsal *r, bool only_first, int steps, kernel_finding *f, diag *err)
{
    device_group *g = r->group;
    int takers = only_first ? 1 : g->n;
    for (int i = 0; i < g->n; i++) {
        TRY(reserve(r, i, err));
        r->args.at[i].piece = r->on_device[i].piece;
        r->args.at[i].whole = i < takers ? r->on_device[i].whole : NULL;
        r->args.at[i].keys = r->on_device[i].keys;
    }
    for (int step = 0; step < steps; step++) {
        for (int i = 0; i < g->n; i++)
            send_pieces(r, step, i);
        g->ops->run(g, step > 0, run_step, r); /* releasing the arrays forgets the graph */
        for (int i = 0; i < takers; i++)
            g->at[i]->ops->download(g->at[i], r->on_host[i].memory.base,
                                    r->on_device[i].memory.base, r->on_host[i].memory.size);
        TRY(group_finish(g, err));
        for (int i = 0; i < takers; i++)
            check_whole(r, step, i, f);
    }
    return OK;
}

status gather_compare(device_group *g, gather_case c, kernel_finding *f, diag *err)
{
    bool gpu = g->at[0]->kind == DEVICE_CUDA;
    rehearsal r = {.group = g,
                   .args = {.rows = c.rows,
                            .layout = {c.operands && !gpu ? CPU_CHUNK : 0, c.operands && gpu},
                            .parts = c.parts,
                            .row_stride = c.parts ? 2 * c.parts + 2 : 0,
                            .part_stride = 2}};
    for (int i = 0; i < g->n; i++) {
        r.args.at[i].columns = c.second_is_empty && i == 1 ? 0 : c.columns + i * c.step;
        r.args.at[i].first_key = i * KEYS_EACH;
    }
    r.columns = gather_columns(&r.args, g->n);
    size_t rows = r.args.layout.tiled ? ROUND_UP((size_t)c.rows, LAYOUT_TILE) : (size_t)c.rows;
    r.bytes = rows * (r.columns + LAYOUT_TILE) * layout_value_bytes(r.args.layout);
    f->cases++;
    status s = rehearse(&r, c.only_first, c.as_graph ? STEPS : 1, f, err);
    for (int i = 0; i < g->n; i++) {
        device *d = g->at[i];
        d->ops->release(d, r.on_device[i].memory.base, r.on_device[i].memory.size);
        d->ops->release_staging(d, r.on_host[i].memory.base, r.on_host[i].memory.size);
    }
    return s;
}

static status compare_cases(void *group, kernel_finding *f, diag *err)
{
    static const gather_case cases[] = {
        {.rows = 1, .columns = 64},
        {.rows = 3, .columns = 37, .step = -2, .only_first = true, .second_is_empty = true},
        {.rows = 9, .columns = 40, .step = 8, .operands = true, .as_graph = true},
        {.rows = 2, .columns = 21, .step = 1, .operands = true},
        {.rows = 5, .columns = 24, .parts = 3},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        TRY(gather_compare(group, cases[i], f, err));
    return OK;
}

status selftest_gather(device_group *g, const examiner *e, diag *err)
{
    kernel_finding f = {.kernel = "gather"};
    TRY(examine_kernel(e, g->at[0], compare_cases, g, &f, err));
    if (finding_passed(&f))
        return OK;
    buf why = {0};
    finding_describe(&f, &why);
    diag_set(err, ERR_CHECK_FAILED,
             "self-test failed: the gather %s, so nothing is signed on these devices together",
             why.at);
    buf_free(&why);
    return err->code;
}
