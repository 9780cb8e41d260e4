/* Gemma 3 and 4: a norm after each block too, GELU, and five layers in six that slide, with RoPE of
 * their own. In Gemma 4 the sixth has wider heads, and experts may stand beside each MLP. */
#include <math.h>

#include "engine/model/families/rope_settings.h"
#include "engine/model/families/stack.h"

enum { USUAL_PERIOD = 6 };

/* Quantisers store the experts one by one, some of them under "moe". */
static const tensor_name names[] = {
    {"attention.k_as_v", "self_attn.k_proj", STORED_AGAIN},
    {"attention.norm_after", "post_attention_layernorm", STORED_MODULE},
    {"mlp.norm", "pre_feedforward_layernorm", STORED_MODULE},
    {"mlp.norm_after", "post_feedforward_layernorm", STORED_MODULE},
    {"rescale", "layer_scalar", STORED_ALONE},
    {"experts.norm", "pre_feedforward_layernorm_2", STORED_MODULE},
    {"experts.router_norm", "router.scale", STORED_ALONE},
    {"experts.router", "router.proj", STORED_MODULE},
    {"experts.gains", "router.per_expert_scale", STORED_ALONE},
    {"experts.beside_norm_after", "post_feedforward_layernorm_1", STORED_MODULE},
    {"experts.routed_norm_after", "post_feedforward_layernorm_2", STORED_MODULE},
    {"experts.norm_after", "post_feedforward_layernorm", STORED_MODULE},
    {"experts.gate", "experts.#.gate_proj", STORED_EACH},
    {"experts.gate", "moe.experts.#.gate_proj", STORED_EACH},
    {"experts.gate", "experts.gate_up_proj", STORED_FUSED},
    {"experts.up", "experts.#.up_proj", STORED_EACH},
    {"experts.up", "moe.experts.#.up_proj", STORED_EACH},
    {"experts.up", "experts.gate_up_proj", STORED_FUSED},
    {"experts.down", "experts.#.down_proj", STORED_EACH},
    {"experts.down", "moe.experts.#.down_proj", STORED_EACH},
    {"experts.down", "experts.down_proj", STORED_FUSED},
    {0},
};

static status refuse_variants(const json_t *config, diag *err)
{
    static const char both_ways[] = "use_bidirectional_attention";
    if (config_is_set(config, both_ways) && !json_member_is(config, both_ways, "vision"))
        return config_refuse(both_ways, "a decoder that looks both ways", err);
    if (json_member(config, "attn_logit_softcapping"))
        return config_refuse("attn_logit_softcapping", "a cap on attention's scores", err);
    return OK;
}

/* All but RoPE, and which layers slide. */
static status read_common(const json_t *config, stack *s, diag *err)
{
    s->hidden = 2304;
    s->mlp = (mlp_spec){.width = 9216, .activation = MLP_GATED_GELU};
    s->attention = (attention_spec){.heads = 8, .kv_heads = 4, .head_dim = 256, .qk_norm = true};
    s->tied = s->normed_after = true;
    TRY(refuse_variants(config, err));
    TRY(stack_read_shape(config, s, err));
    TRY(stack_read_attention_bias(config, s, err));
    TRY(stack_read_window(config, 0, s, err));
    s->embedding_gain = sqrt(s->hidden);
    TRY(config_real(config, "final_logit_softcapping", &s->cap, err));
    if (json_member(config, "final_logit_softcapping") && (float)s->cap == 0)
        return diag_set(err, ERR_BAD_MODEL, "final_logit_softcapping must be above 0, or null");
    return OK;
}

/* ---- RoPE ---- */

/* The kind "proportional" has the frequencies of a whole head, and stills its last pairs. */
static status read_rope(const json_t *config, const json_t *settings, stack *s, attention_spec *a,
                        diag *err)
{
    double share = 1, factor = 1;
    TRY(config_real(settings, "partial_rotary_factor", &share, err));
    bool proportional = json_member_is(settings, "rope_type", "proportional");
    if (proportional ? share <= 0 || share > 1 : share != 1)
        return diag_set(err, ERR_BAD_MODEL, "partial_rotary_factor %g is not supported", share);
    if (!proportional) {
        TRY(rope_settings_read(config, settings, &s->max_positions, &a->rope, err));
        return rope_settings_refuse_ratio(settings, &a->rope, err);
    }
    a->rope.still_pairs = a->head_dim / 2 - (int32_t)(share * a->head_dim / 2);
    TRY(config_real(settings, "factor", &factor, err));
    if (factor != 1) {
        a->rope.kind = ROPE_LINEAR;
        a->rope.factor = factor;
    }
    return config_real(settings, "rope_theta", &a->rope.theta, err);
}

/* `scaling`, which may be NULL, overrides the settings of the layers that do not slide. */
static status read_ropes(const json_t *config, json_t *scaling, stack *s, diag *err)
{
    const json_t *types = json_member(config, "rope_parameters");
    json_t *full = json_member(types, "full_attention");
    const json_t *sliding = json_member(types, "sliding_attention");
    if ((config_is_set(config, "rope_parameters") && !full && !sliding) ||
        (full && !json_is_object(full)) || (sliding && !json_is_object(sliding)))
        return diag_set(err, ERR_BAD_MODEL,
                        "rope_parameters must have an object for full_attention, and one for "
                        "sliding_attention");
    if (scaling && !json_is_object(scaling))
        return diag_set(err, ERR_BAD_MODEL, "rope_scaling must be an object");
    TRY(read_rope(config, sliding, s, &s->sliding, err));
    json_t *merged = json_object();
    json_object_update(merged, full);
    json_object_update(merged, scaling);
    status read = read_rope(config, merged, s, &s->attention, err);
    json_decref(merged);
    return read;
}

/* ---- Gemma 3 ---- */

static status read_gemma3(const json_t *config, arch *out, diag *err)
{
    stack s = {
        .max_positions = 131072, .window = 4096, .plus_one = true, .layers = 26, .vocab = 262208};
    double scalar = 256;
    int32_t period = USUAL_PERIOD;
    TRY(read_common(config, &s, err));
    TRY(config_real(config, "query_pre_attn_scalar", &scalar, err));
    TRY(config_size(config, "sliding_window_pattern", &period, err));
    if (scalar < 1 || !period)
        return diag_set(err, ERR_BAD_MODEL, "%s must be at least 1",
                        period ? "query_pre_attn_scalar" : "sliding_window_pattern");
    stack_slide_all_but(&s, period);
    s.attention.scale = 1 / sqrt(scalar);
    s.sliding = s.attention;
    s.attention.rope.theta = 1e6;
    TRY(config_real(config, "rope_theta", &s.attention.rope.theta, err));
    TRY(config_real(config, "rope_local_base_freq", &s.sliding.rope.theta, err));
    TRY(read_ropes(config, json_member(config, "rope_scaling"), &s, err));
    return stack_build(config, &s, out, err);
}

/* ---- Gemma 4 ---- */

/* Later releases of transformers save the heads of each layer that does not slide under its number.
 */
static status read_listed_heads(json_t *listed, stack *s, diag *err)
{
    const char *number;
    json_t *layer, *first = NULL;
    bool is_listed[ARCH_MAX_LAYERS] = {0}, fits = json_is_object(listed);
    json_object_foreach (listed, number, layer) {
        char *end;
        long index = strtol(number, &end, 10);
        size_t known =
            !!json_member(layer, "head_dim") + !!json_member(layer, "num_key_value_heads");
        first = first ? first : layer;
        fits &= !*end && index >= 0 && index < s->layers && json_equal(layer, first) &&
                json_object_size(layer) == known;
        if (fits)
            is_listed[index] = true;
    }
    for (int32_t i = 0; first && i < s->layers; i++)
        fits &= is_listed[i] != s->slides[i];
    if (!fits)
        return diag_set(err, ERR_BAD_MODEL,
                        "per_layer_config is supported only where it gives every layer of "
                        "full_attention the same head_dim and num_key_value_heads, and no more");
    TRY(config_size(first, "head_dim", &s->attention.head_dim, err));
    return config_size(first, "num_key_value_heads", &s->attention.kv_heads, err);
}

static status read_full_heads(const json_t *config, stack *s, diag *err)
{
    attention_spec *a = &s->attention;
    TRY(config_switch(config, "attention_k_eq_v", &a->values_from_keys, err));
    if (json_member(config, "per_layer_config"))
        return read_listed_heads(json_member(config, "per_layer_config"), s, err);
    a->head_dim = 512;
    if (a->values_from_keys)
        TRY(config_size(config, "num_global_key_value_heads", &a->kv_heads, err));
    return config_size(config, "global_head_dim", &a->head_dim, err);
}

static status read_experts(const json_t *config, stack *s, diag *err)
{
    bool present = false;
    TRY(config_switch(config, "enable_moe_block", &present, err));
    if (!present)
        return OK;
    if (!s->mlp.width)
        return diag_set(err, ERR_BAD_MODEL, "intermediate_size must be at least 1");
    s->experts = (experts_spec){.renormalise = true,
                                .activation = MLP_GATED_GELU,
                                .expert_gains = true,
                                .router_gain = (float)(1 / sqrt(s->hidden)),
                                .beside_width = s->mlp.width};
    for (int32_t layer = 0; layer < s->layers; layer++)
        s->sparse[layer] = true;
    TRY(config_require_size(config, "num_experts", &s->experts.count, err));
    TRY(config_require_size(config, "top_k_experts", &s->experts.chosen, err));
    return config_require_size(config, "moe_intermediate_size", &s->experts.width, err);
}

static status read_gemma4_layers(const json_t *config, stack *s, diag *err)
{
    s->layers = 30;
    s->vocab = 262144;
    TRY(config_refuse_if_set(config, "num_kv_shared_layers",
                             "layers that share their keys and values", err));
    if (config_is_set(config, "rope_scaling"))
        return diag_set(err, ERR_BAD_MODEL,
                        "rope_scaling is not supported in Gemma 4; put its settings in "
                        "rope_parameters, under full_attention");
    TRY(read_common(config, s, err));
    stack_slide_all_but(s, USUAL_PERIOD);
    s->slides[s->layers - 1] = false;
    TRY(stack_read_layer_types(config, s, err));
    if (s->slides[s->layers - 1])
        return diag_set(err, ERR_BAD_MODEL, "layer_types must end with full_attention");
    s->rescaled = s->attention.v_norm = true;
    s->attention.scale = 1;
    s->sliding = s->attention;
    TRY(read_full_heads(config, s, err));
    s->attention.rope.theta = 1e6;
    if (!json_member(config, "rope_parameters"))
        s->attention.rope.still_pairs = s->attention.head_dim / 2 - s->attention.head_dim / 8;
    return read_ropes(config, NULL, s, err);
}

static status read_gemma4(const json_t *config, arch *out, diag *err)
{
    stack s = {.max_positions = 131072, .window = 512};
    static const char per_layer[] = "hidden_size_per_layer_input";
    if (!json_object_get(config, per_layer) || config_is_set(config, per_layer))
        return diag_set(err, ERR_BAD_MODEL,
                        "%s is not 0: per-layer embeddings, as the small Gemmas have them, are not "
                        "supported",
                        per_layer);
    TRY(read_gemma4_layers(config, &s, err));
    TRY(read_experts(config, &s, err));
    return stack_build(config, &s, out, err);
}

/* The same text model, beside other encoders of images and sound. */
static status read_unified(const json_t *config, arch *out, diag *err)
{
    stack s = {.max_positions = 262144, .window = 1024};
    TRY(read_gemma4_layers(config, &s, err));
    return stack_build(config, &s, out, err);
}

const model_family gemma3_family = {"gemma3_text",
                                    "Gemma3ForCausalLM",
                                    read_gemma3,
                                    names,
                                    .outer_type = "gemma3",
                                    .outer_class = "Gemma3ForConditionalGeneration",
                                    .only_generates = true,
                                    .own_key = "sliding_window_pattern"};
const model_family gemma4_family = {"gemma4_text",
                                    "Gemma4ForCausalLM",
                                    read_gemma4,
                                    names,
                                    .outer_type = "gemma4",
                                    .outer_class = "Gemma4ForConditionalGeneration",
                                    .only_generates = true,
                                    .own_key = "per_layer_config"};
const model_family gemma4_unified_family = {"gemma4_unified_text",
                                            "Gemma4UnifiedForCausalLM",
                                            read_unified,
                                            names,
                                            .outer_type = "gemma4_unified",
                                            .outer_class = "Gemma4UnifiedForConditionalGeneration",
                                            .only_generates = true,
                                            .own_key = "per_layer_config"};
