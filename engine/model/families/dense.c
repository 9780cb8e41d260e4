#include "engine/model/families/dense.h"

#include "base/mem.h"
#include "engine/model/families/rope_settings.h"

static status read_turned(const json_t *config, const json_t *settings, dense *d, diag *err)
{
    double share = d->turned && !json_object_get(config, "partial_rotary_factor") ? d->turned : 1;
    TRY(config_real(config, "partial_rotary_factor", &share, err));
    TRY(config_real(settings, "partial_rotary_factor", &share, err));
    if (d->turned ? share <= 0 || share > 1 : share != 1)
        return diag_set(err, ERR_BAD_MODEL, "partial_rotary_factor %g is not supported", share);
    d->attention.unturned = d->attention.head_dim - (int32_t)(d->attention.head_dim * share);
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

json_t *dense_rope_settings(const json_t *config)
{
    json_t *settings = json_member(config, "rope_scaling");
    if (!settings || (json_is_object(settings) && !json_object_size(settings)))
        return json_member(config, "rope_parameters");
    return settings;
}

status dense_read_rope(const json_t *config, json_t *settings, dense *d, diag *err)
{
    TRY(refuse_rope_variants(settings, err));
    TRY(read_turned(config, settings, d, err));
    TRY(config_real(config, "rope_theta", &d->attention.rope.theta, err));
    return rope_settings_read(config, settings, &d->max_positions, &d->attention.rope, err);
}

/* It is required, unless the family has given it a default. */
static status read_size(const json_t *config, const char *key, int32_t *out, diag *err)
{
    return (*out ? config_size : config_require_size)(config, key, out, err);
}

static status check_activation(const json_t *config, const char *key, const dense *d, diag *err)
{
    const char *only = d->mlp.activation == MLP_GATED_GELU ? "gelu_pytorch_tanh" : "silu";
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

status dense_read_shape(const json_t *config, dense *d, diag *err)
{
    rope_spec *rope = &d->attention.rope;
    d->max_positions = d->max_positions ? d->max_positions : 2048;
    d->eps = d->eps ? d->eps : 1e-6;
    rope->theta = rope->theta ? rope->theta : 10000;
    d->embedding_gain = d->block_gain = d->logit_gain = 1;
    TRY(check_activation(
        config, d->mlp.activation == MLP_GATED_GELU ? "hidden_activation" : "hidden_act", d, err));
    TRY(read_size(config, "num_hidden_layers", &d->layers, err));
    TRY(arch_check_layers(d->layers, err));
    TRY(read_size(config, "hidden_size", &d->hidden, err));
    if (!d->experts.count && !d->mlp.width)
        TRY(config_require(config, "intermediate_size", err));
    TRY(config_size(config, "intermediate_size", &d->mlp.width, err));
    TRY(read_size(config, "vocab_size", &d->vocab, err));
    TRY(read_heads(config, d->hidden, &d->attention, err));
    TRY(config_size(config, "max_position_embeddings", &d->max_positions, err));
    TRY(config_real(config, "rms_norm_eps", &d->eps, err));
    return config_switch(config, "tie_word_embeddings", &d->tied, err);
}

status dense_read(const json_t *config, dense *d, diag *err)
{
    json_t *settings = dense_rope_settings(config);
    TRY(dense_read_shape(config, d, err));
    TRY(dense_read_rope(config, settings, d, err));
    return rope_settings_refuse_ratio(settings, &d->attention.rope, err);
}

status dense_read_attention_bias(const json_t *config, dense *d, diag *err)
{
    TRY(config_switch(config, "attention_bias", &d->attention.out_bias, err));
    d->attention.qkv_bias = d->attention.out_bias;
    return OK;
}

status dense_read_window(const json_t *config, int32_t first, dense *d, diag *err)
{
    const json_t *given = json_object_get(config, "sliding_window");
    if (json_is_null(given))
        d->window = 0;
    for (int32_t layer = first; layer < d->layers; layer++)
        d->slides[layer] = given ? !json_is_null(given) : d->window;
    return config_size(config, "sliding_window", &d->window, err);
}

void dense_slide_all_but(dense *d, int32_t period)
{
    for (int32_t layer = 0; layer < d->layers; layer++)
        d->slides[layer] = (layer + 1) % period;
}

status dense_read_late_window(const json_t *config, dense *d, diag *err)
{
    bool on = false;
    int32_t first = 28;
    TRY(config_switch(config, "use_sliding_window", &on, err));
    TRY(config_size(config, "max_window_layers", &first, err));
    d->window = on ? 4096 : 0;
    return on ? dense_read_window(config, first, d, err) : OK;
}

status dense_read_experts(const json_t *config, dense *d, diag *err)
{
    experts_spec *e = &d->experts;
    TRY(config_size(config, "num_experts", &e->count, err));
    int32_t stated = e->count;
    TRY(config_size(config, "num_local_experts", &e->count, err));
    if (json_member(config, "num_experts") && stated != e->count)
        return diag_set(err, ERR_BAD_MODEL, "num_experts and num_local_experts differ");
    for (int32_t layer = 0; layer < d->layers; layer++)
        d->sparse[layer] = true;
    return config_size(config, "num_experts_per_tok", &e->chosen, err);
}

status dense_read_layer_types(const json_t *config, dense *d, diag *err)
{
    const json_t *types = json_member(config, "layer_types");
    if (!types)
        return OK;
    if (json_array_size(types) != (size_t)d->layers)
        return diag_set(err, ERR_BAD_MODEL, "layer_types must list each of the %d layers",
                        d->layers);
    for (int32_t layer = 0; layer < d->layers; layer++) {
        span type = json_span(json_array_get(types, (size_t)layer));
        d->slides[layer] = span_is(type, "sliding_attention");
        d->recurrent[layer] = d->may_recur && span_is(type, "linear_attention");
        if (!d->slides[layer] && !d->recurrent[layer] && !span_is(type, "full_attention"))
            return diag_set(err, ERR_BAD_MODEL, "layer_types: \"%s\" is not supported", type.at);
    }
    return OK;
}

status dense_stack(const json_t *config, dense *d, arch *out, diag *err)
{
    TRY(dense_read_layer_types(config, d, err));
    norm_spec norm = {.eps = (float)d->eps, .plus_one = d->plus_one};
    *out = (arch){d->hidden, d->vocab, d->max_positions, (float)d->embedding_gain,
                  .head = {HEAD_LOGITS, norm, (float)d->logit_gain, d->tied, .cap = (float)d->cap}};
    float gain = (float)d->block_gain;
    block_spec mlp = {
        BLOCK_MLP,    norm, gain, .normed_after = d->normed_after, .rescaled = d->rescaled,
        .mlp = d->mlp};
    block_spec experts = {
        BLOCK_EXPERTS,        norm, gain, .normed_after = d->normed_after, .rescaled = d->rescaled,
        .experts = d->experts};
    block_spec delta_net = {BLOCK_DELTA_NET, norm, gain, .delta = d->delta};
    for (int32_t layer = 0; layer < d->layers; layer++) {
        bool is_apart = d->slides[layer] && d->sliding.heads;
        block_spec first = {BLOCK_ATTENTION, norm, gain, .normed_after = d->normed_after,
                            .attention = is_apart ? d->sliding : d->attention};
        if (d->slides[layer] && !(first.attention.window = d->window))
            return diag_set(err, ERR_BAD_MODEL,
                            "some layers slide, but no sliding_window is in force");
        if (d->without_rope[layer])
            first.attention.rope = (rope_spec){.kind = ROPE_NONE};
        TRY(arch_add(out, d->recurrent[layer] ? &delta_net : &first, err));
        TRY(arch_add(out, d->sparse[layer] ? &experts : &mlp, err));
    }
    return OK;
}
