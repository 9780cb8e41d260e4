#include "app/eval/shapes.h"

#include <math.h>

#include "base/buf.h"

typedef enum { LIKE_LLAMA, LIKE_GEMMA_3, LIKE_GEMMA_4, LIKE_GPT_OSS, LIKE_MINISTRAL } shape_family;

typedef struct {
    const char *name;
    int32_t layers, hidden, mlp, vocab, heads, kv_heads, head_dim;
    bool tied, qkv_bias;
    delta_spec delta;     /* if it has any, its layers are Qwen3.5's */
    experts_spec experts; /* in place of the MLP */
    shape_family family;
    int32_t window; /* of the layers that slide */
} shape;

static const shape shapes[] = {
    {"tiny", 2, 128, 256, 512, 2, 1, 64, .tied = true},
    {"smollm2-135m", 30, 576, 1536, 49152, 9, 3, 64, .tied = true},
    {"smollm2-360m", 32, 960, 2560, 49152, 15, 5, 64, .tied = true},
    {"smollm2-1.7b", 24, 2048, 8192, 49152, 32, 32, 64, .tied = true},
    {"llama-3.2-1b", 16, 2048, 8192, 128256, 32, 8, 64, .tied = true},
    {"llama-3.1-8b", 32, 4096, 14336, 128256, 32, 8, 128, .tied = false},
    {"llama-3.3-70b", 80, 8192, 28672, 128256, 64, 8, .head_dim = 128},
    {"qwen2.5-7b", 28, 3584, 18944, 152064, 28, 4, 128, .qkv_bias = true},
    {"qwen3.6-27b", 64, 5120, 17408, 248320, 24, 4, 256, .delta = {16, 48, 128, 128}},
    {"qwen3.6-35b-a3b", 40, 2048, 0, 248320, 16, 2, 256, .delta = {16, 32, 128, 128},
     .experts = {256, 8, 512, true, .shared_width = 512}},
    {"gemma-3-270m", 18, 640, 2048, 262144, 4, 1, 256, true, .family = LIKE_GEMMA_3, .window = 512},
    {"gemma-3-27b", 62, 5376, 21504, 262208, 32, 16, 128, true, .family = LIKE_GEMMA_3,
     .window = 1024},
    {"gemma-4-31b", 60, 5376, 21504, 262144, 32, 16, 256, true, .family = LIKE_GEMMA_4,
     .window = 1024},
    {"gemma-4-26b-a4b", 30, 2816, 0, 262144, 16, 8, 256, true, .family = LIKE_GEMMA_4,
     .window = 1024,
     .experts = {128, 8, 704, true, .activation = MLP_GATED_GELU, .expert_gains = true,
                 .beside_width = 2112}},
    {"gpt-oss-20b", 24, 2880, 0, 201088, 64, 8, 64, .qkv_bias = true, .family = LIKE_GPT_OSS,
     .window = 128,
     .experts = {32, 4, 2880, true, .activation = MLP_GATED_CLAMPED, .limit = 7, .slope = 1.702f,
                 .bias = true}},
    {"ministral-3-8b", 34, 4096, 14336, 131072, 32, 8, 128, .family = LIKE_MINISTRAL},
};

/* Five layers in six slide. */
static void make_gemma(int32_t window, int32_t layer, arch *a, block_spec *mixer, block_spec *mlp)
{
    a->embedding_gain = sqrtf((float)a->hidden);
    mixer->normed_after = mlp->normed_after = mixer->attention.qk_norm = true;
    mixer->attention.window = layer % 6 ? window : 0;
    if (mlp->type == BLOCK_MLP)
        mlp->mlp.activation = MLP_GATED_GELU;
}

/* After make_gemma. A layer that does not slide has fewer and larger heads of keys. */
static void make_gemma_4(arch *a, attention_spec *at, block_spec *mlp)
{
    a->head.cap = 30;
    mlp->rescaled = at->v_norm = true;
    if (mlp->type == BLOCK_EXPERTS)
        mlp->experts.router_gain = 1 / a->embedding_gain;
    at->scale = 1;
    if (at->window)
        return;
    at->kv_heads /= 4;
    at->head_dim *= 2;
    at->values_from_keys = true;
    at->rope.still_pairs = at->head_dim / 8 * 3;
}

static void make_layer(const shape *s, int32_t layer, arch *a, block_spec *mixer, block_spec *mlp)
{
    attention_spec *at = &mixer->attention;
    if (s->family == LIKE_GEMMA_3 || s->family == LIKE_GEMMA_4)
        make_gemma(s->window, layer, a, mixer, mlp);
    if (s->family == LIKE_GEMMA_4)
        make_gemma_4(a, at, mlp);
    if (s->family == LIKE_GPT_OSS) {
        at->out_bias = at->sinks = true;
        at->window = layer % 2 ? s->window : 0;
    }
    if (s->family == LIKE_MINISTRAL) {
        at->growth = 0.1;
        at->growth_span = 16384;
    }
}

static status stack(const shape *s, arch *out, diag *err)
{
    enum { ATTENTION_EVERY = 4 };
    bool hybrid = s->delta.key_heads;
    norm_spec norm = {1e-5f, .plus_one = hybrid};
    *out = (arch){s->hidden, s->vocab, 1 << 16, 1, .head = {HEAD_LOGITS, norm, 1, .tied = s->tied}};
    block_spec attention = {BLOCK_ATTENTION, norm, 1,
                            .attention = {s->heads, s->kv_heads, s->head_dim, s->qkv_bias,
                                          .qk_norm = hybrid, .rope = {.theta = 1e6},
                                          .unturned = hybrid ? s->head_dim / 4 * 3 : 0,
                                          .gated = hybrid}};
    block_spec delta = {BLOCK_DELTA_NET, norm, 1, .delta = s->delta};
    block_spec mlp = {BLOCK_MLP, norm, 1, .mlp.width = s->mlp};
    block_spec experts = {BLOCK_EXPERTS, norm, 1, .experts = s->experts};
    for (int32_t layer = 1; layer <= s->layers; layer++) {
        block_spec first = hybrid && layer % ATTENTION_EVERY ? delta : attention;
        block_spec second = s->experts.count ? experts : mlp;
        make_layer(s, layer, out, &first, &second);
        TRY(arch_add(out, &first, err));
        TRY(arch_add(out, &second, err));
    }
    return OK;
}

status named_shape(const char *name, arch *out, diag *err)
{
    for (size_t i = 0; i < COUNT_OF(shapes); i++)
        if (strcmp(shapes[i].name, name) == 0)
            return stack(&shapes[i], out, err);
    buf names = {0};
    for (size_t i = 0; i < COUNT_OF(shapes); i++)
        buf_printf(&names, "%s%s", i ? ", " : "", shapes[i].name);
    diag_set(err, ERR_BAD_INPUT, "unknown shape \"%s\"; use one of %s", name, names.at);
    buf_free(&names);
    return err->code;
}

status shape_cut(arch *a, int32_t layers, diag *err)
{
    const arch whole = *a;
    size_t blocks = 2 * (size_t)layers;
    if (blocks > whole.blocks.n)
        return diag_set(err, ERR_BAD_INPUT, "--layers is %d, and the shape has only %zu", layers,
                        whole.blocks.n / 2);
    a->vocab = (int32_t)((size_t)whole.vocab * blocks / whole.blocks.n);
    a->blocks.n = a->kinds.n = 0;
    for (size_t i = 0; i < blocks; i++)
        TRY(arch_add(a, arch_block(&whole, i), err));
    return OK;
}

status named_format(const char *name, weight_format *out, diag *err)
{
    static const struct {
        const char *name;
        weight_format format;
    } formats[] = {
        {"bf16", {.codes = CODES_NONE}},
        {"fp8", {CODES_E4M3, .scales = SCALES_F32, .group = 128, .banded = true}},
        {"int8", {CODES_INT8, .scales = SCALES_BF16, .group = 32, .zero = 128}},
        {"int4", {CODES_INT4, .scales = SCALES_BF16, .group = 32, .zero = 8}},
        {"mxfp4", {CODES_E2M1, .scales = SCALES_E8M0, .group = 32}},
    };
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (strcmp(formats[i].name, name) == 0) {
            *out = formats[i].format;
            return OK;
        }
    return diag_set(err, ERR_BAD_INPUT,
                    "unknown weights \"%s\"; use bf16, fp8, int8, int4 or mxfp4", name);
}
