/* Packed matrices: writing them, reading a row back, and multiplying by them. */
#include "kernels_invariant/cpu/codes_product.h"
#include "kernels_invariant/cpu/simd_math.h"

enum { EMBED_ROWS = 16 };

size_t cpu_packed_bytes(const matrix *m)
{
    if (m->format.codes)
        return layout_of(m).end;
    return PLANES * plane_size(m) * dtype_size(m->format.type);
}

size_t cpu_matmul_scratch(void)
{
    return MAX(MAX_MAPPED_GROUPS * sizeof(group_vectors),
               tensor_rows_bytes(STRIP_ROWS, PRODUCT_CHUNK));
}

/* Where one row of the checkpoint starts in `packed`, in values. */
static size_t packed_row(const matrix *m, int32_t part, int32_t row)
{
    int32_t width = outputs_per_panel(m);
    return (size_t)(row / width) * panel_share(m) +
           panel_index(m->format.type, 0, (size_t)part * HALF_PANEL + (size_t)(row % width));
}

/* How far a row's input k lies from its start. */
static size_t packed_input(size_t plane, size_t k)
{
    return k % PLANES * plane + k / PLANES * PANEL;
}

static void pack_row(const pack_args *a, int32_t row, size_t first_input)
{
    const matrix *m = a->into;
    size_t to = packed_row(m, a->part, a->first_row + row), from = (size_t)row * (size_t)m->inputs;
    size_t plane = plane_size(m);
    for (size_t k = first_input; k < (size_t)m->inputs; k++)
        if (m->format.type == DTYPE_F32)
            ((uint32_t *)m->packed)[to + packed_input(plane, k)] =
                ((const uint32_t *)a->rows.values)[from + k];
        else
            ((uint16_t *)m->packed)[to + packed_input(plane, k)] =
                ((const uint16_t *)a->rows.values)[from + k];
}

/* Three rounds of interleaving transpose 8 x 8 values. */
INLINE void transpose(eight *rows)
{
    UNROLL
    for (int round = 0; round < 3; round++) {
        eight mixed[8];
        UNROLL
        for (int i = 0; i < 8; i++)
            mixed[i] = i % 2 ? zip_high(rows[i / 2], rows[4 + i / 2])
                             : zip_low(rows[i / 2], rows[4 + i / 2]);
        memcpy(rows, mixed, sizeof mixed);
    }
}

/* Packs eight rows of 16-bit values, as far as whole eights of inputs go. */
static void pack_eight_rows(const pack_args *a, int32_t row)
{
    const matrix *m = a->into;
    size_t inputs = (size_t)m->inputs, start = packed_row(m, a->part, a->first_row + row);
    const uint16_t *from = (const uint16_t *)a->rows.values + (size_t)row * inputs;
    size_t plane = plane_size(m);
    eight *packed = (eight *)m->packed + start / 8, zeros = {0};
    /* Each page is written before it is read: a read would map the system's shared page of zeros,
     * and replacing that can split a huge page. */
    for (size_t at = 0; at < panel_share(m) + PAGE_VALUES; at += PAGE_VALUES)
        for (size_t k = 0; k < PLANES; k++)
            ((volatile uint16_t *)m->packed)[start + k * plane + MIN(at, panel_share(m) - PANEL)] =
                0;
    for (size_t k = 0; k + 8 <= inputs; k += 8) {
        eight values[8];
        UNROLL
        for (size_t i = 0; i < 8; i++)
            memcpy(&values[i], from + i * inputs + k, sizeof values[i]);
        transpose(values);
        UNROLL
        for (size_t i = 0; i < 8; i++) {
            eight *to = packed + packed_input(plane, k + i) / 8;
            if (m->format.type == DTYPE_F16) {
                to[0] = values[i];
                continue;
            }
            /* Other rows fill the other half of each word. */
            eight low = start % 2 ? zeros : values[i], high = start % 2 ? values[i] : zeros;
            to[0] |= zip_low(low, high);
            to[1] |= zip_high(low, high);
        }
    }
}

/* On the calling thread alone, which keeps up with the threads that read and hash the files. */
void cpu_pack_weights(kernel_table *t, const pack_args *a)
{
    (void)t;
    const matrix *m = a->into;
    if (m->format.codes) {
        pack_codes(a);
        return;
    }
    for (int32_t row = 0; row < a->n_rows;) {
        bool by_eight =
            m->format.type != DTYPE_F32 && (a->first_row + row) % 8 == 0 && row + 8 <= a->n_rows;
        if (by_eight)
            pack_eight_rows(a, row);
        for (int32_t end = row + (by_eight ? 8 : 1); row < end; row++)
            pack_row(a, row, by_eight ? (size_t)m->inputs / 8 * 8 : 0);
    }
}

static void read_row(const profile *p, const matrix *m, int32_t row, bool accumulate, float *out)
{
    if (!m->format.codes) {
        size_t from = packed_row(m, 0, row), plane = plane_size(m);
        for (size_t k = 0; k < (size_t)m->inputs; k++) {
            float w = dtype_load(m->format.type, m->packed, from + packed_input(plane, k));
            out[k] = accumulate ? out[k] + w : w;
        }
        return;
    }
    codes_layout at = layout_of(m);
    for (int32_t k = 0; k < m->inputs; k++) {
        float w = packed_weight(m, &at, row, k);
        w = p->block ? bf16_value(bf16_round(w)) : w;
        out[k] = accumulate ? out[k] + w : w;
    }
}

static void embed_task(void *context, size_t index, int thread)
{
    (void)thread;
    const call *c = context;
    const embed_args *a = c->args;
    for (size_t row = index * EMBED_ROWS; row < MIN((index + 1) * EMBED_ROWS, (size_t)a->n_rows);
         row++) {
        int32_t token = embedded_row(a, row, true);
        read_row(c->table->base.profile, a->table, token, a->accumulate,
                 a->out + row * (size_t)a->table->inputs);
    }
}

void cpu_embed(kernel_table *t, const embed_args *a)
{
    run_tasks(t, (size_t)CEIL_DIV(a->n_rows, EMBED_ROWS), embed_task, a);
}

static product_mode later_mode(const matmul_cut *cut)
{
    return cut->table->base.profile->block ? PRODUCT_CHAIN : PRODUCT_ADD;
}

/* A task of several panels is of no mapped matrix, so the thread's scratch is free. */
static matmul_cut own_cut(const matmul_cut *cut, int thread)
{
    matmul_cut own = *cut;
    if (cut->table->base.profile->block && cut->task_panels > 1)
        own.widened = thread_scratch(cut->table, thread);
    return own;
}

static void matmul_task(void *context, size_t index, int thread)
{
    const matmul_cut cut = own_cut(context, thread);
    multiply_strip(panel_product, vsigmoid_gate, later_mode(&cut), &cut, index);
}

static void codes_task(void *context, size_t index, int thread)
{
    const matmul_cut cut = own_cut(context, thread);
    multiply_codes(cut.table->base.profile, vsigmoid_gate, later_mode(&cut), &cut, index, thread);
}

static pool_task *task_of(const matmul_cut *cut)
{
    return cut->args->weights->format.codes ? codes_task : matmul_task;
}

void cpu_matmul_task(void *cut, size_t index, int thread)
{
    task_of(cut)(cut, index, thread);
}

void cpu_matmul(kernel_table *t, const matmul_args *a)
{
    matmul_cut cut = cut_matmul(t, a);
    pool_run(t->device->threads, cut.n_tasks, task_of(&cut), &cut);
}
