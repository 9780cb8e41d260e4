#include <assert.h>

#include "kernels_invariant/cuda/check.h"
#include "kernels_invariant/cuda/coded_layout.h"

enum {
    /* Each slab reads the whole output matrix again, so one should hold a large batch. */
    LOGIT_ROWS = 256,
    /* Prefill attention walks all the keys with one block, which by estimate takes as long as
     * decode attention for about 40 rows. */
    SHORT_SPAN = 32,
    /* Weights are packed through the scratch memory, a piece at a time. */
    LEAST_SCRATCH = 2 << 20,
    /* More sequences than this has room for are decoded by several launches. */
    MOST_PARTIALS = 256 << 20,
};

static size_t kv_layer_bytes(const kernel_table *t, head_shape shape)
{
    return (size_t)shape.kv_heads * 2 * PAGE_TOKENS * (size_t)shape.head_dim *
           dtype_size(t->profile->cache_type);
}

static size_t tiled_matrix_bytes(const matrix *m)
{
    if (m->format.codes)
        return coded_matrix_of(m).end;
    assert(m->format.type == DTYPE_BF16);
    return (size_t)packed_rows(m) * CEIL_DIV(m->inputs, TILE) * LINE_BYTES;
}

static size_t tiled_operand_bytes(int32_t rows, int32_t columns)
{
    return (size_t)CEIL_DIV(rows, TILE) * CEIL_DIV(columns, TILE) * TILE_BYTES;
}

static size_t panel_matrix_bytes(const matrix *m)
{
    if (m->format.codes)
        return coded_matrix_of(m).end;
    return (size_t)packed_rows(m) * m->inputs * dtype_size(m->format.type);
}

static size_t plain_operand_bytes(int32_t rows, int32_t columns)
{
    return (size_t)rows * columns * sizeof(float);
}

static void pack_weights(kernel_table *t, const pack_args *a)
{
    (a->into->format.codes ? cuda_pack_codes : cuda_pack_weights)(t, a);
}

static void embed(kernel_table *t, const embed_args *a)
{
    (a->table->format.codes ? cuda_embed_codes : cuda_embed)(t, a);
}

static void tensor_matmul(kernel_table *table, const matmul_args *a)
{
    cuda_table *t = (cuda_table *)table;
    const matmul_variant *v =
        (a->weights->format.codes ? choose_coded_variant : choose_variant)(t, a);
    v->launch(t, v, a);
}

static void portable_matmul(kernel_table *t, const matmul_args *a)
{
    matrix plain = a->weights->format.codes ? cuda_widen((cuda_table *)t, a->weights) : *a->weights;
    matmul_args wide = *a;
    wide.weights = &plain;
    cuda_portable_matmul(t, &wide);
}

static void close_table(kernel_table *table)
{
    cuda_table *t = (cuda_table *)table;
    table->device->ops->release(table->device, t->scratch, t->scratch_bytes);
    free(t);
}

static size_t scratch_needed(const kernel_table *t)
{
    const kernel_limits *limits = &t->limits;
    size_t logits = (size_t)t->logit_rows * logit_row_bytes(limits);
    size_t one = uses_tiles(t) ? partials_bytes(limits) : 0;
    size_t partials = MAX(one, MIN(one * limits->max_spans, MOST_PARTIALS));
    size_t widened = limits->coded_weights * dtype_size(uses_tiles(t) ? DTYPE_BF16 : DTYPE_F32);
    return MAX(MAX(logits, partials), MAX(widened, LEAST_SCRATCH));
}

static status check_tensor_shape(const kernel_table *t, head_shape shape, diag *err)
{
    int32_t dim = shape.head_dim;
    if (dim != 64 && dim != 128 && dim != 256 && dim != 512)
        return diag_set(err, ERR_BAD_MODEL,
                        "%s attention on a GPU takes a head_dim of 64, 128, 256 or 512, and "
                        "this model's is %d; use --arithmetic portable-1 or --device cpu",
                        t->profile->name, dim);
    return OK;
}

static status open_table(const profile *p, device *d, const kernel_limits *limits, bool with_wgmma,
                         kernel_table **out, diag *err)
{
    cuda_table *t = mem_new(1, sizeof *t);
    t->gpu = (cuda_device *)d;
    t->with_wgmma = with_wgmma && d->capability == 90 && !(t->gpu->without & WITHOUT_WGMMA);
    t->base = (kernel_table){
        .profile = p,
        .device = d,
        .limits = *limits,
        .logit_rows = MIN(limits->max_rows, LOGIT_ROWS),
        .short_span = p->block ? SHORT_SPAN : 0,
        .operand_layout = {.tiled = p->block != 0},
        .check_shape = p->block ? check_tensor_shape : NULL,
        .kv_layer_bytes = kv_layer_bytes,
        .packed_bytes = p->block ? tiled_matrix_bytes : panel_matrix_bytes,
        .operand_bytes = p->block ? tiled_operand_bytes : plain_operand_bytes,
        .delta_cell_bytes = cuda_delta_cell_bytes,
        .delta_work_bytes = cuda_delta_work_bytes,
        .experts_work_bytes = cuda_experts_work_bytes,
        .adapt_work_bytes = cuda_adapt_work_bytes,
        .pack_weights = pack_weights,
        .embed = embed,
        .norm = cuda_norm,
        .activate = cuda_activate,
        .matmul = p->block ? tensor_matmul : portable_matmul,
        .adapt = cuda_adapt,
        .scale = cuda_scale,
        .rope_store_kv = cuda_rope_store_kv,
        .attention = p->block ? cuda_tensor_attention : cuda_portable_attention,
        .delta_net = cuda_delta_net,
        .route = cuda_route,
        .experts = cuda_experts,
        .mix = cuda_mix,
        .pool = cuda_pool,
        .hash_rows = cuda_hash_rows,
        .sample = cuda_sample,
        .logprobs = cuda_logprobs,
        .close = close_table,
    };
    t->scratch_bytes = scratch_needed(&t->base);
    status result = d->ops->alloc(d, t->scratch_bytes, "the kernels' scratch", &t->scratch, err);
    if (result == OK)
        *out = &t->base;
    else
        close_table(&t->base);
    return result;
}

static status open_all(const profile *p, device *d, const kernel_limits *limits, kernel_table **out,
                       diag *err)
{
    return open_table(p, d, limits, true, out, err);
}

static status open_mma(const profile *p, device *d, const kernel_limits *limits, kernel_table **out,
                       diag *err)
{
    return open_table(p, d, limits, false, out, err);
}

const kernel_set cuda_kernels = {
    .name = "cuda", .device = DEVICE_CUDA, .open = open_all, .examine = cuda_examine};
const kernel_set cuda_mma_kernels = {
    .name = "cuda-mma", .device = DEVICE_CUDA, .open = open_mma, .examine = cuda_examine};
