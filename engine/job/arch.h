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
    ARCH_MAX_HEAD_DIM = 512,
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
    int32_t still_pairs; /* all but none: the last so many have the frequency 0 */
} rope_spec;

typedef struct {
    float eps;
    bool plus_one; /* its weights are 1 + those that are stored */
    bool centred;  /* a layer norm, which takes the mean away and adds a bias; else an RMS norm */
} norm_spec;

typedef struct {
    int32_t heads, kv_heads, head_dim;
    bool qkv_bias, out_bias;
    bool qk_norm; /* the block's norm again, on each head of q and k, before RoPE */
    rope_spec rope;
    int32_t window;        /* a query sees keys above position - window; 0 for all */
    double scale;          /* of the scores; 0 means 1 / sqrt(head_dim) */
    int32_t unturned;      /* the elements at a head's end that RoPE leaves alone */
    bool gated;            /* the result is multiplied by the sigmoid of one more projection */
    bool both_ways;        /* a query sees every key of its prompt */
    bool v_norm;           /* the block's norm on each head of v, with weights of 1 */
    bool values_from_keys; /* v comes from k's matrix */
    bool sinks;            /* each head's softmax has one more logit, which is learned */
    /* q is multiplied by 1 + growth ln(1 + floor(position / growth_span)). Both are 0, or neither.
     */
    double growth;
    int32_t growth_span;
} attention_spec;

/* down(f(gate, up)), or for MLP_GELU, down(gelu(up)). Only experts can be clamped. */
typedef enum { MLP_GATED_SILU, MLP_GELU, MLP_GATED_GELU, MLP_GATED_CLAMPED } mlp_activation;

typedef struct {
    int32_t width;
    bool bias;
    mlp_activation activation;
} mlp_spec;

typedef struct {
    int32_t key_heads, value_heads, key_dim, value_dim;
} delta_spec;

typedef struct {
    int32_t count, chosen, width;
    bool renormalise;          /* the weights of the chosen add up to 1 */
    int32_t shared_width;      /* of one more expert, which takes every row; 0 for none */
    mlp_activation activation; /* a gated one */
    float limit, slope;        /* clamped */
    bool bias;                 /* of the router, and of the experts that it chooses among */
    bool expert_gains;         /* each expert has a learned factor on its weight */
    /* If not 0, the router has a norm of its own, and its logits are multiplied by this. */
    float router_gain;
    /* If not 0, an MLP of this width stands beside the experts, with a norm of its own before it.
     * The two results are normed apart, and added. The block is then `normed_after`, and has no
     * shared expert. */
    int32_t beside_width;
} experts_spec;

typedef enum { BLOCK_ATTENTION, BLOCK_MLP, BLOCK_DELTA_NET, BLOCK_EXPERTS, BLOCK_TYPES } block_type;

/* x += gain * f(norm(x)) */
typedef struct {
    block_type type;
    norm_spec norm;
    float gain;
    /* x becomes norm(x) before the sum. An encoder's norms, which follow its sums, are thus each
     * the next block's, and the last is the head's. */
    bool keeps_norm;
    bool normed_after; /* f's result goes through a norm of its own. The gain is then 1 */
    bool rescaled;     /* with that: the sum is multiplied by a learned number */
    union {
        attention_spec attention;
        mlp_spec mlp;
        delta_spec delta;
        experts_spec experts;
    };
} block_spec;

/* With h = norm(x):
 *   logits   gain * W h, capped, at each position
 *   vector   pool(h), for a whole prompt
 *   score    W pool(h), or W tanh(P pool(h)) with a pooler: one number for a whole prompt */
typedef enum { HEAD_LOGITS, HEAD_VECTOR, HEAD_SCORE, HEAD_TYPES } head_type;

typedef enum { POOL_MEAN, POOL_FIRST, POOL_LAST } pooling_kind;

/* Fields that the type does not use are zero. */
typedef struct {
    head_type type;
    norm_spec norm;
    float gain;           /* logits */
    bool tied;            /* logits: W is the embedding */
    pooling_kind pooling; /* vector, score */
    bool pooler, bias;    /* score; `bias` is of both W and P */
    float cap;            /* logits: if not 0, y becomes cap tanh(y / cap) */
} head_spec;

/* Tables whose rows are added to a token's embedding: its part's, and then its position's. */
typedef struct {
    int32_t parts;          /* rows of the first; 0 for no table. A pair of texts has two parts */
    int32_t positions;      /* rows of the second; 0 for no table */
    int32_t first_position; /* the row of position 0 */
} added_tables;

typedef struct {
    int32_t hidden, vocab, max_positions;
    float embedding_gain;
    added_tables added;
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

/* Whether its jobs give values for each prompt, and no tokens. */
static inline bool arch_pools(const arch *a)
{
    return a->head.type != HEAD_LOGITS;
}

/* Whether its attention goes both ways, which is so in all its blocks or in none. */
bool arch_is_encoder(const arch *a);

/* Whether a prompt's rows must all be in one step, so that none can come from a cache. */
bool arch_takes_whole_prompts(const arch *a);

/* Appends a block. ERR_BAD_MODEL if there is no room. */
status arch_add(arch *a, const block_spec *b, diag *err);

/* The first block of that type, or NULL. */
const block_spec *arch_first(const arch *a, block_type type);

/* ERR_BAD_MODEL unless the engine can run this shape. Messages use the names of config.json. */
status arch_check(const arch *a, diag *err);
status arch_check_layers(int32_t layers, diag *err);

bool arch_equal(const arch *a, const arch *b);
