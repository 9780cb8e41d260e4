/* What the reference's own files share. */
#pragma once

#include "kernels_invariant/table.h"

typedef struct {
    uint64_t key, weight;
} ranked_token;

typedef struct {
    kernel_table base;
    float *logits;        /* [vocab] */
    uint64_t *weights;    /* [vocab] */
    ranked_token *ranked; /* [vocab] */
} reference_table;

/* c + the sum of x[i] y[i], as the profile's one chain in rising i. A tensor profile first rounds
 * both factors to bf16. */
float reference_chain(const profile *p, const float *x, const float *y, size_t n, float c);

/* For w = n/2, n/4, ..., 1, each lane j < w adds lane j + w. Returns lane 0. */
float reference_tree(float *lanes, int n);

float reference_sum_of_squares(const float *x, int32_t width);
/* A `weight` of NULL is all ones. */
void reference_rms_norm(const float *x, const float *weight, int32_t width, float eps, float *out);

size_t reference_packed_bytes(const matrix *m);
void reference_pack_weights(kernel_table *t, const pack_args *a);
/* n weights of a row, from the input `first`. A gated matrix's second part follows its first. */
void reference_weights(const matrix *m, size_t row, size_t first, size_t n, float *out);

size_t reference_delta_cell_bytes(const kernel_table *t, delta_shape shape);
size_t reference_delta_work_bytes(const kernel_table *t, delta_shape shape);
size_t reference_adapt_work_bytes(const kernel_table *t, const adaptation *with);
size_t reference_experts_work_bytes(const kernel_table *t, experts_shape shape);

void reference_embed(kernel_table *t, const embed_args *a);
void reference_norm(kernel_table *t, const norm_args *a);
void reference_activate(kernel_table *t, const activate_args *a);
void reference_pool(kernel_table *t, const pool_args *a);
void reference_matmul(kernel_table *t, const matmul_args *a);
void reference_adapt(kernel_table *t, const adapt_args *a);
void reference_scale(kernel_table *t, const scale_args *a);
void reference_rope_store_kv(kernel_table *t, const rope_args *a);
void reference_attention(kernel_table *t, const attention_args *a);
void reference_delta_net(kernel_table *t, const delta_args *a);
void reference_route(kernel_table *t, const route_args *a);
void reference_experts(kernel_table *t, const experts_args *a);
void reference_mix(kernel_table *t, const mix_args *a);
void reference_hash_rows(kernel_table *t, const logit_args *a);
void reference_sample(kernel_table *t, const logit_args *a);
void reference_logprobs(kernel_table *t, const logit_args *a);
