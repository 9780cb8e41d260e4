#include "engine/model/families/stack.h"

#include "engine/model/families/rope_settings.h"

static status read_turned(const json_t *config, const json_t *settings, stack *s, diag *err)
{
    double share = s->turned && !json_object_get(config, "partial_rotary_factor") ? s->turned : 1;
    TRY(config_real(config, "partial_rotary_factor", &share, err));
    TRY(config_real(settings, "partial_rotary_factor", &share, err));
    if (s->turned ? share <= 0 || share > 1 : share != 1)
        return diag_set(err, ERR_BAD_MODEL, "partial_rotary_factor %g is not supported", share);
    s->attention.unturned = s->attention.head_dim - (int32_t)(s->attention.head_dim * share);
    return OK;
}

static status refuse_rope_variants(json_t *settings, diag *err)
{
    if (settings && !json_is_object(settings))
        return diag_set(err, ERR_BAD_MODEL, "rope_scaling and rope_parameters must be objects");
    const char *key;
    json_t *value;
    json_object_foreach (settings, key, value)
        if (json_is_object(value))
            return diag_set(err, ERR_BAD_MODEL,
                            "RoPE settings for one type of layer (%s) are not supported", key);
    return OK;
}

json_t *stack_rope_settings(const json_t *config)
{
    json_t *settings = json_member(config, "rope_scaling");
    if (!settings || (json_is_object(settings) && !json_object_size(settings)))
        return json_member(config, "rope_parameters");
    return settings;
}

status stack_read_rope(const json_t *config, json_t *settings, stack *s, diag *err)
{
    TRY(refuse_rope_variants(settings, err));
    TRY(read_turned(config, settings, s, err));
    TRY(config_real(config, "rope_theta", &s->attention.rope.theta, err));
    return rope_settings_read(config, settings, &s->max_positions, &s->attention.rope, err);
}

/* It is required, unless the family has given it a default. */
static status read_size(const json_t *config, const char *key, int32_t *out, diag *err)
{
    return (*out ? config_size : config_require_size)(config, key, out, err);
}

static status check_activation(const json_t *config, const char *key, const stack *s, diag *err)
{
    const char *only = s->mlp.activation == MLP_GATED_GELU ? "gelu_pytorch_tanh" : "silu";
    const char *given = only;
    TRY(config_text(config, key, &given, err));
    if (strcmp(strcmp(given, "swish") == 0 ? "silu" : given, only) == 0)
        return OK;
    return diag_set(err, ERR_BAD_MODEL, "%s \"%s\" is not supported, only %s", key, given, only);
}

static status read_heads(const json_t *config, int32_t hidden, attention_spec *a, diag *err)
{
    TRY(read_size(config, "num_attention_heads", &a->heads, err));
    /* Null means one for each query head, even where absence means the family's default. */
    if (!a->kv_heads || json_object_get(config, "num_key_value_heads"))
        a->kv_heads = a->heads;
    TRY(config_size(config, "num_key_value_heads", &a->kv_heads, err));
    if (!a->heads)
        return diag_set(err, ERR_BAD_MODEL, "num_attention_heads must be at least 1");
    a->head_dim = a->head_dim ? a->head_dim : hidden / a->heads;
    return config_size(config, "head_dim", &a->head_dim, err);
}

status stack_read_shape(const json_t *config, stack *s, diag *err)
{
    rope_spec *rope = &s->attention.rope;
    s->max_positions = s->max_positions ? s->max_positions : 2048;
    s->eps = s->eps ? s->eps : 1e-6;
    rope->theta = rope->theta ? rope->theta : 10000;
    s->embedding_gain = s->block_gain = s->logit_gain = 1;
    TRY(check_activation(
        config, s->mlp.activation == MLP_GATED_GELU ? "hidden_activation" : "hidden_act", s, err));
    TRY(read_size(config, "num_hidden_layers", &s->layers, err));
    TRY(arch_check_layers(s->layers, err));
    TRY(read_size(config, "hidden_size", &s->hidden, err));
    if (!s->experts.count && !s->mlp.width)
        TRY(config_require(config, "intermediate_size", err));
    TRY(config_size(config, "intermediate_size", &s->mlp.width, err));
    TRY(read_size(config, "vocab_size", &s->vocab, err));
    TRY(read_heads(config, s->hidden, &s->attention, err));
    TRY(config_size(config, "max_position_embeddings", &s->max_positions, err));
    TRY(config_real(config, "rms_norm_eps", &s->eps, err));
    return config_switch(config, "tie_word_embeddings", &s->tied, err);
}

status stack_read(const json_t *config, stack *s, diag *err)
{
    json_t *settings = stack_rope_settings(config);
    TRY(stack_read_shape(config, s, err));
    TRY(stack_read_rope(config, settings, s, err));
    return rope_settings_refuse_ratio(settings, &s->attention.rope, err);
}

status stack_read_attention_bias(const json_t *config, stack *s, diag *err)
{
    TRY(config_switch(config, "attention_bias", &s->attention.out_bias, err));
    s->attention.qkv_bias = s->attention.out_bias;
    return OK;
}

status stack_read_window(const json_t *config, int32_t first, stack *s, diag *err)
{
    const json_t *given = json_object_get(config, "sliding_window");
    if (json_is_null(given))
        s->window = 0;
    for (int32_t layer = first; layer < s->layers; layer++)
        s->slides[layer] = given ? !json_is_null(given) : s->window;
    return config_size(config, "sliding_window", &s->window, err);
}

void stack_slide_all_but(stack *s, int32_t period)
{
    for (int32_t layer = 0; layer < s->layers; layer++)
        s->slides[layer] = (layer + 1) % period;
}

status stack_read_late_window(const json_t *config, stack *s, diag *err)
{
    bool on = false;
    int32_t first = 28;
    TRY(config_switch(config, "use_sliding_window", &on, err));
    TRY(config_size(config, "max_window_layers", &first, err));
    s->window = on ? 4096 : 0;
    return on ? stack_read_window(config, first, s, err) : OK;
}

status stack_read_experts(const json_t *config, stack *s, diag *err)
{
    experts_spec *e = &s->experts;
    TRY(config_size(config, "num_experts", &e->count, err));
    int32_t stated = e->count;
    TRY(config_size(config, "num_local_experts", &e->count, err));
    if (json_member(config, "num_experts") && stated != e->count)
        return diag_set(err, ERR_BAD_MODEL, "num_experts and num_local_experts differ");
    for (int32_t layer = 0; layer < s->layers; layer++)
        s->sparse[layer] = true;
    return config_size(config, "num_experts_per_tok", &e->chosen, err);
}

status stack_read_layer_types(const json_t *config, stack *s, diag *err)
{
    const json_t *types = json_member(config, "layer_types");
    if (!types)
        return OK;
    if (json_array_size(types) != (size_t)s->layers)
        return diag_set(err, ERR_BAD_MODEL, "layer_types must list each of the %d layers",
                        s->layers);
    for (int32_t layer = 0; layer < s->layers; layer++) {
        span type = json_span(json_array_get(types, (size_t)layer));
        s->slides[layer] = span_is(type, "sliding_attention");
        s->recurrent[layer] = s->may_recur && span_is(type, "linear_attention");
        if (!s->slides[layer] && !s->recurrent[layer] && !span_is(type, "full_attention"))
            return diag_set(err, ERR_BAD_MODEL, "layer_types: \"%s\" is not supported", type.at);
    }
    return OK;
}

status stack_build(const json_t *config, stack *s, arch *out, diag *err)
{
    TRY(stack_read_layer_types(config, s, err));
    norm_spec norm = {.eps = (float)s->eps, .plus_one = s->plus_one};
    *out = (arch){s->hidden, s->vocab, s->max_positions, (float)s->embedding_gain,
                  .head = {HEAD_LOGITS, norm, (float)s->logit_gain, s->tied, .cap = (float)s->cap}};
    float gain = (float)s->block_gain;
    block_spec mlp = {
        BLOCK_MLP,    norm, gain, .normed_after = s->normed_after, .rescaled = s->rescaled,
        .mlp = s->mlp};
    block_spec experts = {
        BLOCK_EXPERTS,        norm, gain, .normed_after = s->normed_after, .rescaled = s->rescaled,
        .experts = s->experts};
    block_spec delta_net = {BLOCK_DELTA_NET, norm, gain, .delta = s->delta};
    for (int32_t layer = 0; layer < s->layers; layer++) {
        bool is_apart = s->slides[layer] && s->sliding.heads;
        block_spec first = {BLOCK_ATTENTION, norm, gain, .normed_after = s->normed_after,
                            .attention = is_apart ? s->sliding : s->attention};
        if (s->slides[layer] && !(first.attention.window = s->window))
            return diag_set(err, ERR_BAD_MODEL,
                            "some layers slide, but no sliding_window is in force");
        if (s->without_rope[layer])
            first.attention.rope = (rope_spec){.kind = ROPE_NONE};
        TRY(arch_add(out, s->recurrent[layer] ? &delta_net : &first, err));
        TRY(arch_add(out, s->sparse[layer] ? &experts : &mlp, err));
    }
    return OK;
}
