/* The kernels that work on one row at a time, for every profile: packing, embedding, norms,
 * activations, pooling, scaling and RoPE. */
#include "kernels_invariant/cuda/launch.cuh"
#include "kernels_invariant/math/layer.h"

constexpr int ROW_THREADS = 256;

/* By a whole block: value(i) for each column of a row, into an operand. */
template <bool TILED, class Value> DEVICE void store_row(void *out, int width, int row, Value value)
{
    int threads = (int)blockDim.x;
    auto pair = [&](int i) {
        return bf16_pair(i < width ? value(i) : 0.0f, i + 1 < width ? value(i + 1) : 0.0f);
    };
    if (!TILED)
        for (int i = (int)threadIdx.x; i < width; i += threads)
            ((float *)out)[(size_t)row * width + i] = value(i);
    else
        for (int i = 8 * (int)threadIdx.x; i < ROUND_UP(width, TILE); i += 8 * threads)
            *(uint4 *)((uint16_t *)out + tiled_index(width, row, i)) = {pair(i), pair(i + 2),
                                                                        pair(i + 4), pair(i + 6)};
}

/* ---- Packing ---- */

struct pack_job {
    matrix into;
    bool tiled;
    int part;
    size_t first, count; /* values, counted along the part's rows */
    const void *values;
};

template <class Value> static __global__ void pack(pack_job job)
{
    follow_previous_kernel();
    for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < job.count;
         i += gridDim.x * blockDim.x) {
        size_t row = (job.first + i) / job.into.inputs, k = (job.first + i) % job.into.inputs;
        ((Value *)job.into.packed)[weight_index(&job.into, job.tiled, job.part, row, k)] =
            ((const Value *)job.values)[i];
    }
}

void cuda_pack_weights(kernel_table *t, const pack_args *a)
{
    const cuda_table *own = (cuda_table *)t;
    size_t size = dtype_size(a->into->format.type), inputs = a->into->inputs;
    size_t total = a->n_rows * inputs, piece = own->scratch_bytes / size;
    for (size_t done = 0; done < total; done += piece) {
        size_t count = MIN(piece, total - done);
        t->device->ops->upload(t->device, own->scratch, (const char *)a->rows.values + done * size,
                               count * size);
        launch(
            t, "pack_weights", size == 4 ? pack<uint32_t> : pack<uint16_t>,
            {dim3(CEIL_DIV(count, 32 * ROW_THREADS)), ROW_THREADS},
            {*a->into, uses_tiles(t), a->part, a->first_row * inputs + done, count, own->scratch});
    }
}

/* ---- Embedding ---- */

struct embed_job {
    embed_args a;
    matrix table;
    bool tiled;
};

static __global__ void embed(embed_job job)
{
    follow_previous_kernel();
    int k = (int)(blockIdx.y * blockDim.x + threadIdx.x);
    int token = embedded_row(&job.a, blockIdx.x, k == 0);
    if (k < job.table.inputs)
        store_embedded(job.a, (size_t)blockIdx.x * job.table.inputs + k,
                       dtype_load(job.table.format.type, job.table.packed,
                                  weight_index(&job.table, job.tiled, 0, token, k)));
}

void cuda_embed(kernel_table *t, const embed_args *a)
{
    int width = a->table->inputs, threads = threads_for(width, 1, ROW_THREADS);
    launch(t, "embed", embed, {dim3(a->n_rows, CEIL_DIV(width, threads)), threads},
           {*a, *a->table, uses_tiles(t)});
}

/* ---- Norms ---- */

static_assert(SUM_LANES == WARP);

/* Both by a whole warp, whose lanes are the contract's. */
DEVICE float mean_of(const float *x, int width)
{
    float sum = 0.0f;
    UNROLL_BY(8)
    for (int i = lane(); i < width; i += WARP)
        sum += x[i];
    return warp_sum(sum) / (float)width;
}

DEVICE float norm_factor(const float *x, int width, float eps, float mean = 0.0f)
{
    float sum = 0.0f;
    UNROLL_BY(8)
    for (int i = lane(); i < width; i += WARP)
        sum = fmaf(x[i] - mean, x[i] - mean, sum);
    return rms_factor(warp_sum(sum), width, eps);
}

/* By a whole block. Loads come a batch ahead of stores, or each would wait for the store before it.
 */
template <class Value> DEVICE void add_to_row(const norm_args &a, int row, Value value)
{
    constexpr int BATCH = 8;
    int threads = (int)blockDim.x;
    float *plain = a.plain + (size_t)row * a.width, rescale = a.rescale ? *a.rescale : 1.0f;
    for (int first = (int)threadIdx.x; first < a.width; first += BATCH * threads) {
        float sums[BATCH];
        UNROLL
        for (int j = 0; j < BATCH; j++) {
            int i = first + j * threads < a.width ? first + j * threads : first;
            sums[j] = plain[i] + value(i);
        }
        UNROLL
        for (int j = 0; j < BATCH; j++)
            if (first + j * threads < a.width)
                plain[first + j * threads] = sums[j] * rescale;
    }
}

/* One block a row. The row is copied to shared memory with all its loads in flight at once; each
 * warp then sums it for itself, which is quicker than a second barrier. */
template <bool TILED, bool CENTRED> static __global__ void norm_rows(norm_args a)
{
    /* In this order. Otherwise the matmul after it would start as soon as the one before it has,
     * and the weights that it prefetches would have left L2 again by the time it needs them. */
    wait_for_previous_kernel();
    let_next_kernel_start();
    float *x = (float *)shared_memory();
    int row = (int)blockIdx.x, threads = (int)blockDim.x;
    const float *in = a.in + (size_t)(a.pick ? a.pick[row] : row) * a.width;
    if (row == 0 && threadIdx.x == 0 && a.width >= 4)
        prefetch_to_l2(a.weight, a.width / 4 * 16);
    for (int i = (int)threadIdx.x; i < a.width; i += threads)
        copy_word_async(shared_address(x + i), in + i);
    copy_commit();
    copy_wait<0>();
    __syncthreads();
    float mean = CENTRED ? mean_of(x, a.width) : 0.0f;
    float factor = norm_factor(x, a.width, a.eps, mean);
    auto normed = [&](int i) {
        float y = (x[i] - mean) * factor * a.weight[i];
        return CENTRED ? y + a.bias[i] : y;
    };
    if (a.accumulate)
        add_to_row(a, row, normed);
    else if (a.plain)
        store_row<false>(a.plain, a.width, row, normed);
    if (a.out)
        store_row<TILED>(a.out, a.width, row, normed);
}

void cuda_norm(kernel_table *t, const norm_args *a)
{
    auto tiled = a->bias ? norm_rows<true, true> : norm_rows<true, false>;
    auto plain = a->bias ? norm_rows<false, true> : norm_rows<false, false>;
    launch(t, "norm", uses_tiles(t) ? tiled : plain,
           {dim3(a->n_rows), threads_for(a->width, 8, ROW_THREADS), a->width * (int)sizeof(float)},
           *a);
}

/* ---- Activations and pooling ---- */

/* One block a row. */
template <bool TILED> static __global__ void activate_rows(activate_args a)
{
    follow_previous_kernel();
    bool gates = a.function == ACTIVATION_GATE;
    const float *x = a.in + (size_t)blockIdx.x * (gates ? 2 : 1) * a.width;
    store_row<TILED>(a.out, a.width, (int)blockIdx.x, [&](int i) {
        return gates                           ? gate_value(a.rule, x[i], x[a.width + i])
               : a.function == ACTIVATION_GELU ? gelu(x[i])
               : a.function == ACTIVATION_TANH ? tanh_f32(x[i])
                                               : x[i];
    });
}

void cuda_activate(kernel_table *t, const activate_args *a)
{
    launch(t, "activate", uses_tiles(t) ? activate_rows<true> : activate_rows<false>,
           {dim3(a->n_rows), threads_for(a->width, 8, ROW_THREADS)}, *a);
}

/* Grid: ranges, columns. */
static __global__ void pool_rows(pool_args a)
{
    follow_previous_kernel();
    int column = (int)(blockIdx.y * blockDim.x + threadIdx.x);
    if (column >= a.width)
        return;
    row_range range = a.ranges[blockIdx.x];
    const float *x = a.in + (size_t)range.first * a.width + column;
    float sum = x[0];
    UNROLL_BY(8)
    for (int row = 1; row < range.n; row++)
        sum += x[(size_t)row * a.width];
    a.out[(size_t)blockIdx.x * a.width + column] = sum / (float)range.n;
}

void cuda_pool(kernel_table *t, const pool_args *a)
{
    launch(t, "pool", pool_rows, {dim3(a->n_ranges, CEIL_DIV(a->width, 2 * WARP)), 2 * WARP}, *a);
}

/* ---- Scaling ---- */

static __global__ void scale_rows(scale_args a)
{
    follow_previous_kernel();
    int column = (int)(blockIdx.y * blockDim.x + threadIdx.x);
    if (column >= a.width)
        return;
    size_t at = (size_t)blockIdx.x * a.width + column;
    float y = a.in[at] * a.gain;
    if (a.cap != 0)
        y = a.cap * tanh_f32(y / a.cap);
    a.out[at] = a.accumulate ? a.out[at] + y : y;
}

void cuda_scale(kernel_table *t, const scale_args *a)
{
    int threads = threads_for(a->width, 1, ROW_THREADS);
    launch(t, "scale", scale_rows, {dim3(a->n_rows, CEIL_DIV(a->width, threads)), threads}, *a);
}

/* ---- RoPE and the cache ---- */

constexpr int ROPE_WARPS = 4;

struct rope_job {
    rope_args a;
    float limit;
};

/* A query stays in `qkv`, and attention rounds it. */
template <bool TILED>
DEVICE void store_head_value(const rope_job &job, int head, float *x, int d, float value)
{
    int row = (int)blockIdx.x, kv = head - job.a.shape.heads;
    if (value != value)
        job.a.faults[row] = 1;
    value = saturate_to(value, job.limit);
    if (kv < 0) {
        x[d] = value;
        return;
    }
    unsigned slot = job.a.rows.slots[row];
    bool is_value = kv >= job.a.shape.kv_heads;
    dtype_store(TILED ? DTYPE_BF16 : DTYPE_F16,
                (char *)job.a.cache.base + slot / PAGE_TOKENS * job.a.cache.stride,
                kv_index(TILED, job.a.shape.head_dim, is_value ? kv - job.a.shape.kv_heads : kv,
                         is_value, slot % PAGE_TOKENS, d),
                value);
}

/* One warp for each head of each row. */
template <bool TILED> static __global__ void rope_store_kv(rope_job job)
{
    follow_previous_kernel();
    const rope_args &a = job.a;
    int head = (int)blockIdx.y * ROPE_WARPS + warp(),
        all_heads = a.shape.heads + 2 * a.shape.kv_heads;
    if (head >= all_heads)
        return;
    int half = (a.shape.head_dim - a.unturned) / 2;
    float *x = a.qkv + ((size_t)blockIdx.x * all_heads + head) * a.shape.head_dim;
    bool turned = head < a.shape.heads + a.shape.kv_heads;
    const float *weight = head < a.shape.heads ? a.q_norm : turned ? a.k_norm : nullptr;
    int position = a.rows.positions[blockIdx.x];
    const float *turn = a.rotations + (size_t)position * 2 * half;
    bool normed = turned ? weight != nullptr : a.v_norm;
    float gain = head < a.shape.heads && a.query_gains ? a.query_gains[position] : 1.0f;
    float factor = normed ? norm_factor(x, a.shape.head_dim, a.eps) : 1.0f;
    auto element = [&](int d) { return x[d] * factor * (weight ? weight[d] : 1.0f); };
    for (int d = lane(); d < half; d += WARP) {
        float low = element(d), high = element(half + d);
        if (turned)
            rotate_pair(&low, &high, turn[d], turn[half + d]);
        store_head_value<TILED>(job, head, x, d, low * gain);
        store_head_value<TILED>(job, head, x, half + d, high * gain);
    }
    for (int d = 2 * half + lane(); d < a.shape.head_dim; d += WARP)
        store_head_value<TILED>(job, head, x, d, element(d) * gain);
}

void cuda_rope_store_kv(kernel_table *t, const rope_args *a)
{
    const head_shape &shape = a->shape;
    dim3 grid(a->rows.n_rows, CEIL_DIV(shape.heads + 2 * shape.kv_heads, ROPE_WARPS));
    launch(t, "rope_store_kv", uses_tiles(t) ? rope_store_kv<true> : rope_store_kv<false>,
           {grid, ROPE_WARPS * WARP}, {*a, t->profile->limit});
}
