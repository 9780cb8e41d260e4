#include "engine/job/arch_version1.h"

#include "base/json_write.h"
#include "engine/job/arch_encoding.h"
#include "engine/job/job.h"

enum { VERSION_1_MAX_HEAD_DIM = 256 };

status arch_lift(const arch_version1 *old, arch *out, diag *err)
{
    TRY(arch_check_layers(old->layers, err));
    norm_spec norm = {.eps = old->norm_eps};
    *out = (arch){old->hidden, old->vocab, old->max_positions, .embedding_gain = 1,
                  .head = {HEAD_LOGITS, norm, .gain = 1, .tied = old->tied}};
    block_spec attention = {BLOCK_ATTENTION, norm, .gain = 1,
                            .attention = {old->heads, old->kv_heads, old->head_dim, old->qkv_bias,
                                          old->out_bias, old->qk_norm, .rope = old->rope}};
    block_spec mlp = {BLOCK_MLP, norm, .gain = 1, .mlp = {old->mlp, old->mlp_bias, MLP_GATED_SILU}};
    for (int32_t layer = 0; layer < old->layers; layer++) {
        attention.attention.window = old->slides[layer] ? old->window : 0;
        TRY(arch_add(out, &attention, err));
        TRY(arch_add(out, &mlp, err));
    }
    return OK;
}

bool arch_lower(const arch *a, arch_version1 *out)
{
    const block_spec *first = arch_first(a, BLOCK_ATTENTION), *mlp = arch_first(a, BLOCK_MLP);
    if (!first || !mlp || first->attention.rope.kind == ROPE_NONE)
        return false;
    const attention_spec *at = &first->attention;
    if (at->rope.still_pairs || at->head_dim > VERSION_1_MAX_HEAD_DIM)
        return false;
    *out = (arch_version1){.layers = (int32_t)a->blocks.n / 2,
                           .hidden = a->hidden,
                           .mlp = mlp->mlp.width,
                           .vocab = a->vocab,
                           .max_positions = a->max_positions,
                           .heads = at->heads,
                           .kv_heads = at->kv_heads,
                           .head_dim = at->head_dim,
                           .norm_eps = first->norm.eps,
                           .tied = a->head.tied,
                           .qkv_bias = at->qkv_bias,
                           .out_bias = at->out_bias,
                           .mlp_bias = mlp->mlp.bias,
                           .qk_norm = at->qk_norm,
                           .rope = at->rope};
    for (int32_t layer = 0; layer < out->layers; layer++) {
        const block_spec *b = arch_block(a, 2 * (size_t)layer);
        if ((out->slides[layer] = b->type == BLOCK_ATTENTION && b->attention.window))
            out->window = b->attention.window;
    }
    arch again;
    diag ignored;
    return arch_lift(out, &again, &ignored) == OK && arch_equal(a, &again);
}

/* A flag for each layer, written as the numbers of the layers that have it. */
static void layers_write(const codec *self, const void *value, buf *out)
{
    (void)self;
    jw_array(out, NULL);
    for (int layer = 0; layer < ARCH_MAX_LAYERS; layer++)
        if (((const bool *)value)[layer])
            jw_int(out, NULL, layer);
    jw_array_end(out);
}

static status layers_read(const codec *self, const json_t *json, void *value, diag *err)
{
    (void)self;
    token_list layers = {0};
    status s = tokens_codec.read(&tokens_codec, json, &layers, err);
    for (size_t i = 0; s == OK && i < layers.n; i++) {
        if (layers.at[i] >= 0 && layers.at[i] < ARCH_MAX_LAYERS)
            ((bool *)value)[layers.at[i]] = true;
        else
            s = diag_set(err, ERR_BAD_INPUT, "there is no layer %d", layers.at[i]);
    }
    vec_free(&layers);
    return s;
}

static const codec layers_codec = {.write = layers_write, .read = layers_read};

static const codec_member members[] = {
    {"layers", offsetof(arch_version1, layers), &int32_codec},
    {"hidden", offsetof(arch_version1, hidden), &int32_codec},
    {"mlp", offsetof(arch_version1, mlp), &int32_codec},
    {"vocab", offsetof(arch_version1, vocab), &int32_codec},
    {"max_positions", offsetof(arch_version1, max_positions), &int32_codec},
    {"heads", offsetof(arch_version1, heads), &int32_codec},
    {"kv_heads", offsetof(arch_version1, kv_heads), &int32_codec},
    {"head_dim", offsetof(arch_version1, head_dim), &int32_codec},
    {"norm_eps", offsetof(arch_version1, norm_eps), &f32_codec},
    {"tied", offsetof(arch_version1, tied), &bool_codec},
    {"qkv_bias", offsetof(arch_version1, qkv_bias), &bool_codec},
    {"out_bias", offsetof(arch_version1, out_bias), &bool_codec},
    {"mlp_bias", offsetof(arch_version1, mlp_bias), &bool_codec},
    {"qk_norm", offsetof(arch_version1, qk_norm), &bool_codec},
    {"rope", offsetof(arch_version1, rope), &rope_version1_codec},
    {"window", offsetof(arch_version1, window), &int32_codec},
    {"sliding_layers", offsetof(arch_version1, slides), &layers_codec},
    {0},
};
const codec arch_version1_codec = STRUCT_CODEC(members);

static void lifted_write(const codec *self, const void *value, buf *out)
{
    (void)self;
    arch_version1 old = {0};
    arch_lower(value, &old);
    struct_write(&arch_version1_codec, &old, out);
}

static status lifted_read(const codec *self, const json_t *json, void *value, diag *err)
{
    (void)self;
    arch_version1 old = {0};
    TRY(struct_read(&arch_version1_codec, json, &old, err));
    if (old.rope.kind == ROPE_NONE)
        return diag_set(err, ERR_BAD_INPUT, "version 1 has no rope of the kind \"none\"");
    if (old.head_dim > VERSION_1_MAX_HEAD_DIM)
        return diag_set(err, ERR_BAD_INPUT, "head_dim is %d, but version 1 has none above %d",
                        old.head_dim, VERSION_1_MAX_HEAD_DIM);
    if (arch_lift(&old, value, err) == OK)
        return OK;
    return err->code = ERR_BAD_INPUT;
}

const codec lifted_arch_codec = {.write = lifted_write, .read = lifted_read};
