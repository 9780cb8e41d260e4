/* A model's architecture: an embedding, a list of blocks, and a head. It is signed with the job,
 * and is all that the forward pass knows of the model. A plain value, with no pointers. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/diag.h"

/* A recorded job must pass these in every later release, so they may only rise. */
enum {
    ARCH_MAX_LAYERS = 256,
    ARCH_MAX_BLOCKS = 512,
    ARCH_MAX_KINDS = 16, /* blocks that differ in more than their weights */
    ARCH_MAX_HEAD_DIM = 256,
    ARCH_MAX_WIDTH = 1 << 17, /* hidden, mlp, and heads x head_dim */
    ARCH_MAX_VOCAB = 1 << 20,
    ARCH_MAX_POSITIONS = 1 << 22,
    ARCH_MAX_GATED_HEADS = 256, /* each is declared as tensors of its own */
    ARCH_MAX_DELTA_HEADS = 256,
    ARCH_MAX_EXPERTS = 1024,
    ARCH_MAX_CHOSEN_EXPERTS = 32,
};

typedef enum { ROPE_DEFAULT, ROPE_LINEAR, ROPE_LLAMA3, ROPE_YARN, ROPE_NONE } rope_kind;

/* Fields that the kind does not use are zero. */
typedef struct {
    rope_kind kind;
    double theta;                             /* all but none */
    double factor;                            /* linear, llama3, yarn */
    int32_t original_positions;               /* llama3, yarn */
    double low_freq_factor, high_freq_factor; /* llama3 */
    double beta_fast, beta_slow;              /* yarn */
    double attention_factor;                  /* yarn; 0 means 1 + 0.1 ln(factor) */
    bool truncate;                            /* yarn */
} rope_spec;

typedef struct {
    float eps;     /* of an RMS norm */
    bool plus_one; /* its weights are 1 + those that are stored */
} norm_spec;

typedef struct {
    int32_t heads, kv_heads, head_dim;
    bool qkv_bias, out_bias;
    bool qk_norm; /* the block's norm again, on each head of q and k, before RoPE */
    rope_spec rope;
    int32_t window;   /* a query sees keys above position - window; 0 for all */
    double scale;     /* of the scores; 0 means 1 / sqrt(head_dim) */
    int32_t unturned; /* the elements at a head's end that RoPE leaves alone */
    bool gated;       /* the result is multiplied by the sigmoid of one more projection */
} attention_spec;

typedef struct {
    int32_t width;
    bool bias;
} mlp_spec;

typedef struct {
    int32_t key_heads, value_heads, key_dim, value_dim;
} delta_spec;

typedef struct {
    int32_t count, chosen, width;
    bool renormalise;     /* the weights of the chosen add up to 1 */
    int32_t shared_width; /* of one more expert, which takes every row; 0 for none */
} experts_spec;

typedef enum { BLOCK_ATTENTION, BLOCK_MLP, BLOCK_DELTA_NET, BLOCK_EXPERTS, BLOCK_TYPES } block_type;

/* x += gain * f(norm(x)) */
typedef struct {
    block_type type;
    norm_spec norm;
    float gain;
    union {
        attention_spec attention;
        mlp_spec mlp;
        delta_spec delta;
        experts_spec experts;
    };
} block_spec;

typedef enum { HEAD_LOGITS } head_type;

/* logits = gain * W norm(x) */
typedef struct {
    head_type type;
    norm_spec norm;
    float gain;
    bool tied; /* W is the embedding */
} head_spec;

typedef struct {
    int32_t hidden, vocab, max_positions;
    float embedding_gain;
    struct {
        size_t n;
        block_spec at[ARCH_MAX_KINDS];
    } kinds; /* none twice, in the order of their first use */
    struct {
        size_t n;
        int32_t at[ARCH_MAX_BLOCKS];
    } blocks; /* each one's kind */
    head_spec head;
} arch;

static inline const block_spec *arch_block(const arch *a, size_t index)
{
    return &a->kinds.at[a->blocks.at[index]];
}

/* Appends a block. ERR_BAD_MODEL if there is no room. */
status arch_add(arch *a, const block_spec *b, diag *err);

/* The first block of that type, or NULL. */
const block_spec *arch_first(const arch *a, block_type type);

/* ERR_BAD_MODEL unless the engine can run this shape. Messages use the names of config.json. */
status arch_check(const arch *a, diag *err);
status arch_check_layers(int32_t layers, diag *err);

bool arch_equal(const arch *a, const arch *b);
