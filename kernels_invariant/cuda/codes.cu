/* The kernels that put a quantised matrix into its layout, and take plain weights out of it. */
#include <assert.h>

#include "kernels_invariant/cuda/widening.cuh"

#include "kernels_invariant/cuda/experts.h"

constexpr int CODE_THREADS = 128;

/* ---- Packing ---- */

struct code_packing {
    coded_matrix into;
    weight_rows rows; /* on the device */
    bool gated;
    int inputs, part, first_row;
};

DEVICE void pack_record(const code_packing &job, uint32_t row, int unit)
{
    const coded_matrix &w = job.into;
    const weight_format &f = w.format;
    int group = f.group ? (unit << w.unit_shift) / f.group : unit;
    if (group >= f.groups)
        return;
    size_t from = (size_t)blockIdx.x * f.groups + group, size = scale_size(f.scales);
    char *record = record_at(&w, row / STRIP, unit);
    for (size_t i = 0; i < size; i++)
        record[scale_in_record(&w, row) * size + i] =
            ((const char *)job.rows.scales)[from * size + i];
    if (f.zeros)
        record[w.zeros_at + row % STRIP] = (char)job.rows.zeros[from];
}

/* One block a row. Two rows share each word, which starts as zero. */
static __global__ void pack_codes(code_packing job)
{
    follow_previous_kernel();
    const coded_matrix &w = job.into;
    code_type codes = w.format.codes;
    uint32_t row = coded_row(job.gated, job.part, job.first_row + blockIdx.x);
    const char *values =
        (const char *)job.rows.values + blockIdx.x * value_row_bytes(&w.format, job.inputs);
    for (int k = 2 * (int)threadIdx.x; k < job.inputs; k += 2 * (int)blockDim.x) {
        uint32_t bits = code_in_word(codes, row, k, code_load(codes, values, k));
        if (k + 1 < job.inputs)
            bits |= code_in_word(codes, row, k + 1, code_load(codes, values, k + 1));
        atomicAdd(code_word(&w, row, k), bits);
    }
    for (int unit = (int)threadIdx.x; unit < w.units; unit += (int)blockDim.x)
        pack_record(job, row, unit);
    if (threadIdx.x == 0 && scales_have_factor(w.format.scales))
        *factor_at(&w, row) = job.rows.factor;
}

static void pack_map(device *d, const coded_matrix &w, const int32_t *group_of, int inputs)
{
    auto *map = (uint32_t *)mem_new(w.end - w.map, 1);
    for (int k = 0; k < inputs; k++)
        map[index_in_map(k)] = group_of[k] * SCALINGS_BYTES;
    d->ops->upload(d, w.packed + w.map, map, w.end - w.map);
    free(map);
}

/* Through the scratch memory, as many rows at a time as it holds. */
void cuda_pack_codes(kernel_table *t, const pack_args *a)
{
    const cuda_table *own = (cuda_table *)t;
    const matrix *m = a->into;
    const weight_format *f = &m->format;
    coded_matrix w = coded_matrix_of(m);
    size_t values = value_row_bytes(f, m->inputs), scales = f->groups * scale_size(f->scales);
    size_t zeros = f->zeros ? f->groups : 0, most = own->scratch_bytes / (values + scales + zeros);
    assert(most > 0);
    for (size_t done = 0; done < (size_t)a->n_rows; done += most) {
        size_t n = MIN(most, a->n_rows - done);
        char *next = (char *)own->scratch;
        auto staged = [&](const void *rows, size_t row_bytes) {
            if (row_bytes)
                t->device->ops->upload(t->device, next, (const char *)rows + done * row_bytes,
                                       n * row_bytes);
            next += n * row_bytes;
            return (const uint8_t *)next - n * row_bytes;
        };
        weight_rows rows = {staged(a->rows.values, values), staged(a->rows.scales, scales),
                            staged(a->rows.zeros, zeros), a->rows.factor, nullptr};
        launch(t, "pack_weights", pack_codes, {dim3(n), m->inputs > 1024 ? CODE_THREADS : WARP},
               {w, rows, m->gated, m->inputs, a->part, a->first_row + (int)done});
    }
    if (format_is_mapped(f))
        pack_map(t->device, w, a->rows.group_of, m->inputs);
}

/* ---- Embedding ---- */

struct code_embedding {
    embed_args a;
    coded_matrix table;
    int width;
    bool rounded;
};

static __global__ void embed_codes(code_embedding job)
{
    follow_previous_kernel();
    int k = (int)(blockIdx.y * blockDim.x + threadIdx.x);
    int token = embedded_row(&job.a, blockIdx.x, k == 0);
    if (k >= job.width)
        return;
    float w = coded_weight(&job.table, token, k);
    store_embedded(job.a, (size_t)blockIdx.x * job.width + k,
                   job.rounded ? bf16_value(bf16_round(w)) : w);
}

void cuda_embed_codes(kernel_table *t, const embed_args *a)
{
    int width = a->table->inputs;
    launch(t, "embed", embed_codes, {dim3(a->n_rows, CEIL_DIV(width, CODE_THREADS)), CODE_THREADS},
           {*a, coded_matrix_of(a->table), width, uses_tiles(t)});
}

/* ---- Widening a whole matrix ---- */

struct widening {
    coded_matrix from;
    matrix into;
    const expert_group *groups; /* one for each member of `into`; NULL for a single matrix */
    size_t stride;              /* of `from` */
};

/* Narrows the job to member blockIdx.z of `into`, and returns whether that is wanted. */
DEVICE bool enter_member(widening &job)
{
    if (!job.groups)
        return true;
    expert_group group = job.groups[blockIdx.z];
    job.from.packed += group.rows ? group.member * job.stride : 0;
    job.into = matrix_member(&job.into, (int)blockIdx.z);
    return group.rows;
}

DEVICE void widen_any_step(code_type codes, uint32_t (&fragment)[4], const uint32_t *words,
                           const scaling (&s)[4])
{
    if (codes == CODES_INT4)
        widen_step<integer_rule<CODES_INT4>>(fragment, words, s);
    else if (codes == CODES_INT8)
        widen_step<integer_rule<CODES_INT8>>(fragment, words, s);
    else if (codes == CODES_E2M1)
        widen_step<float_rule<CODES_E2M1>>(fragment, words, s);
    else
        widen_step<float_rule<CODES_E4M3>>(fragment, words, s);
}

/* One block a tile, and one warp a strip. The tile is put together in shared memory, so that it
 * leaves in whole lines. */
static __global__ void __launch_bounds__(CODE_THREADS) widen_to_tiles(widening job)
{
    static_assert(CODE_THREADS == TILE / STRIP * WARP);
    follow_previous_kernel();
    if (!enter_member(job))
        return;
    const coded_matrix &w = job.from;
    int line = warp() * STRIP + lane() / 4, row = (int)(blockIdx.x / w.k_tiles) * TILE + line;
    int first = (int)(blockIdx.x % w.k_tiles) * TILE + lane() % 4 * 2;
    auto scaling_at = [&](int k) {
        return scaling_from(w, record_at(&w, row / STRIP, unit_of(&w, k)), row, false);
    };
    scaling s[4] = {};
    UNROLL_BY(1)
    for (int k = first; k < first + TILE; k += STEP) {
        uint32_t words[2] = {*code_word(&w, row, k), *code_word(&w, row + 8, k)}, fragment[4];
        if (format_is_mapped(&w.format)) {
            UNROLL
            for (int i = 0; i < 4; i++)
                s[i] = scaling_at(k + i / 2 * 8 + i % 2);
        } else if (k == first || k >> w.unit_shift != (k - STEP) >> w.unit_shift) {
            s[0] = s[1] = s[2] = s[3] = scaling_at(k);
        }
        widen_any_step(w.format.codes, fragment, words, s);
        UNROLL
        for (int i = 0; i < 4; i++)
            ((uint32_t *)
                 shared_memory())[index_in_tile(line + i % 2 * 8, k % TILE + i / 2 * 8) / 2] =
                fragment[i];
    }
    __syncthreads();
    auto *to = (uint4 *)((char *)job.into.packed + (size_t)blockIdx.x * TILE_BYTES);
    UNROLL
    for (int i = 0; i < TILE_BYTES / 16; i += CODE_THREADS)
        to[i + threadIdx.x] = ((const uint4 *)shared_memory())[i + threadIdx.x];
}

/* Grid: panels, tiles of k. A thread has one column of the panel. */
static __global__ void __launch_bounds__(PANEL) widen_to_panels(widening job)
{
    follow_previous_kernel();
    if (!enter_member(job))
        return;
    const matrix &m = job.into;
    uint32_t column = blockIdx.x * PANEL + threadIdx.x;
    uint32_t part = m.gated ? column % 2 : 0, output = m.gated ? column / 2 : column;
    for (int k = (int)blockIdx.y * TILE; k < min((int)(blockIdx.y + 1) * TILE, m.inputs); k++)
        ((float *)m.packed)[weight_index(&m, false, part, output, k)] =
            coded_weight(&job.from, coded_row(m.gated, part, output), k);
}

/* The matmul that follows may prefetch these weights while they are being written. That is safe:
 * a prefetch only fills L2, which the writes go through, and it reads nothing before its wait. */
matrix cuda_widen_groups(cuda_table *t, const matrix *m, const expert_group *groups, int32_t most)
{
    bool tiled = uses_tiles(&t->base);
    widening job = {coded_matrix_of(m), *m, groups, m->stride};
    job.into.format = {};
    job.into.format.type = tiled ? DTYPE_BF16 : DTYPE_F32;
    job.into.stride = t->base.packed_bytes(&job.into);
    int count = (int)MIN((size_t)most, t->scratch_bytes / job.into.stride);
    assert(count > 0);
    job.into.count = groups ? count : 0;
    job.into.packed =
        (char *)t->scratch + (t->scratch_bytes - count * job.into.stride) / LINE_BYTES * LINE_BYTES;
    int down = packed_rows(m) / TILE, across = job.from.k_tiles;
    if (tiled)
        launch(&t->base, "widening", widen_to_tiles,
               {dim3(down * across, 1, count), CODE_THREADS, TILE_BYTES}, job);
    else
        launch(&t->base, "widening", widen_to_panels, {dim3(down, across, count), PANEL}, job);
    return job.into;
}

matrix cuda_widen(cuda_table *t, const matrix *m)
{
    return cuda_widen_groups(t, m, nullptr, 1);
}
