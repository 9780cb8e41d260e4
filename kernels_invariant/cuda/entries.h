/* What the CUDA table's own files share: its state, and the launchers in the .cu files. */
#pragma once

#include <math.h> /* in C++ these have templates, so they cannot be included below */
#include <stdlib.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "base/device/cuda_stream.h"
#include "kernels_invariant/cuda/kernels.h"
#include "kernels_invariant/cuda/layout.h"

enum {
    /* Each of both has a bit of cuda_device.unfit_variants. */
    MAX_MATMUL_VARIANTS = 48,
    MAX_CODED_VARIANTS = 16,
    /* Decode attention leaves, for each head and segment, the output, its peak and its sum. */
    PARTIAL_EXTRA = 2,
    ROW_PART = 2048, /* logits that one thread block takes */
    MAX_ROW_PARTS = MAX_LOGITS / ROW_PART,
    SAMPLE_LEVELS = 512,
};

/* What the sampler's kernels leave for one another, for one row. */
typedef struct {
    uint64_t best_keys[MAX_ROW_PARTS], sure_weights[MAX_ROW_PARTS];
    unsigned long long levels[SAMPLE_LEVELS]; /* the type that atomicAdd takes */
    int32_t n_doubtful;
} sample_notes;

/* The scratch memory that one row of logits needs. The sampler needs the most. */
static inline size_t logit_row_bytes(const kernel_limits *limits)
{
    return sizeof(sample_notes) + (size_t)limits->vocab * (sizeof(float) + sizeof(int32_t));
}

typedef struct {
    kernel_table base;
    cuda_device *gpu;
    /* Any entry may use this, and none may expect to find it as it left it. */
    void *scratch;
    size_t scratch_bytes;
    bool with_wgmma;
} cuda_table;

static inline bool uses_tiles(const kernel_table *t)
{
    return t->profile->block != 0;
}

/* What decode attention leaves for one segment of one sequence. */
static inline size_t partial_bytes(int32_t heads, int32_t head_dim)
{
    return (size_t)heads * (size_t)(head_dim + PARTIAL_EXTRA) * sizeof(float);
}

/* The scratch memory that one decoding sequence may need. */
static inline size_t partials_bytes(const kernel_limits *limits)
{
    int32_t segments = CEIL_DIV(MAX(limits->max_positions, 1), SEGMENT_PAGES * PAGE_TOKENS);
    return (size_t)segments * partial_bytes(limits->heads, limits->head_dim);
}

/* One way to do a tensor profile's matmul. All give the same bits. */
typedef struct matmul_variant matmul_variant;
struct matmul_variant {
    char name[32];
    int32_t weight_rows, token_rows; /* of a thread block's tile */
    int32_t inputs_in_flight;        /* what its stages hold in all */
    int32_t shared_bytes;
    int32_t cluster; /* blocks that share one tile of tokens */
    bool wgmma;
    void (*launch)(cuda_table *t, const matmul_variant *v, const matmul_args *a);
    bool candidate;        /* for the sweep alone: dispatch never picks it */
    int32_t stages, warps; /* only of those that stream codes */
};

extern const matmul_variant matmul_variants[];
extern const size_t n_matmul_variants;

/* Whether it fits the table's GPU, and has not been ruled out there. */
bool variant_is_usable(const cuda_table *t, const matmul_variant *v);
/* Leaves it unused on that GPU, unless dispatch would then have none. */
void rule_out_variant(cuda_table *t, const matmul_variant *v);

/* An estimate of what the busiest multiprocessor spends on each 64 of k. */
int64_t variant_cycles(const matmul_variant *v, const matmul_args *a, int multiprocessors);

/* The usable variant that should be fastest. */
const matmul_variant *choose_variant(const cuda_table *t, const matmul_args *a);

/* The same for quantised matrices. Most stream the codes, and take the common formats. One widens
 * the matrix and uses a variant above; it takes any, and is never ruled out. */
extern const matmul_variant coded_variants[];
extern const size_t n_coded_variants;

static inline bool variant_widens(const matmul_variant *v)
{
    return !v->stages;
}

bool coded_variant_is_ruled_out(const cuda_table *t, const matmul_variant *v);
bool coded_variant_is_usable(const cuda_table *t, const matmul_variant *v, const matrix *m);
void rule_out_coded_variant(cuda_table *t, const matmul_variant *v);
/* For one that streams. */
int64_t coded_variant_cycles(const matmul_variant *v, const matmul_args *a, int multiprocessors);
const matmul_variant *choose_coded_variant(const cuda_table *t, const matmul_args *a);

/* Queues the writing of a quantised matrix's plain weights, at the end of the scratch memory. */
matrix cuda_widen(cuda_table *t, const matrix *m);

/* One mma instruction's operands, and room for its result. */
typedef struct {
    uint16_t a[16][16], b[8][16];
    float c[16][8], d[16][8];
} step_case;

void cuda_run_steps(cuda_table *t, step_case *cases, int count);

void cuda_pack_weights(kernel_table *t, const pack_args *a);
void cuda_pack_codes(kernel_table *t, const pack_args *a);
void cuda_embed_codes(kernel_table *t, const embed_args *a);
void cuda_embed(kernel_table *t, const embed_args *a);
void cuda_norm(kernel_table *t, const norm_args *a);
void cuda_activate(kernel_table *t, const activate_args *a);
void cuda_pool(kernel_table *t, const pool_args *a);
void cuda_adapt(kernel_table *t, const adapt_args *a);
void cuda_scale(kernel_table *t, const scale_args *a);
void cuda_rope_store_kv(kernel_table *t, const rope_args *a);
void cuda_tensor_attention(kernel_table *t, const attention_args *a);
void cuda_portable_matmul(kernel_table *t, const matmul_args *a);
void cuda_portable_attention(kernel_table *t, const attention_args *a);
size_t cuda_delta_cell_bytes(const kernel_table *t, delta_shape shape);
size_t cuda_delta_work_bytes(const kernel_table *t, delta_shape shape);
void cuda_delta_net(kernel_table *t, const delta_args *a);
size_t cuda_adapt_work_bytes(const kernel_table *t, const adaptation *with);
size_t cuda_experts_work_bytes(const kernel_table *t, experts_shape shape);
void cuda_route(kernel_table *t, const route_args *a);
void cuda_experts(kernel_table *t, const experts_args *a);
void cuda_mix(kernel_table *t, const mix_args *a);
void cuda_hash_rows(kernel_table *t, const logit_args *a);
void cuda_sample(kernel_table *t, const logit_args *a);
void cuda_logprobs(kernel_table *t, const logit_args *a);

#ifdef __cplusplus
}
#endif
