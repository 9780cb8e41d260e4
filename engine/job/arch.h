/* A model's architecture, as resolved from its config: all that the forward pass needs to know. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/diag.h"

/* A recorded job must pass these in every later release, so they may only rise. */
enum {
    ARCH_MAX_LAYERS = 256,
    ARCH_MAX_HEAD_DIM = 256,
    ARCH_MAX_WIDTH = 1 << 17, /* hidden, mlp, and heads x head_dim */
    ARCH_MAX_VOCAB = 1 << 20,
    ARCH_MAX_POSITIONS = 1 << 22,
};

typedef enum { ROPE_DEFAULT, ROPE_LINEAR, ROPE_LLAMA3, ROPE_YARN } rope_kind;

/* Fields that the kind does not use are zero. */
typedef struct {
    rope_kind kind;
    double theta;
    double factor;                            /* all but default */
    int32_t original_positions;               /* llama3, yarn */
    double low_freq_factor, high_freq_factor; /* llama3 */
    double beta_fast, beta_slow;              /* yarn */
    double attention_factor;                  /* yarn; 0 means 1 + 0.1 ln(factor) */
    bool truncate;                            /* yarn */
} rope_spec;

typedef struct {
    int32_t layers, hidden, mlp, vocab, max_positions;
    int32_t heads, kv_heads, head_dim;
    float norm_eps;
    bool tied; /* the output projection is the embedding */
    bool qkv_bias, out_bias, mlp_bias;
    bool qk_norm; /* an RMS norm on each head of q and k, before RoPE */
    rope_spec rope;
    int32_t window; /* a sliding layer sees keys above position - window; 0 if none slides */
    bool slides[ARCH_MAX_LAYERS];
} arch;

/* ERR_BAD_MODEL unless the engine can run this shape. */
status arch_check(const arch *a, diag *err);
bool arch_equal(const arch *a, const arch *b);
