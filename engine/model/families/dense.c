#include "engine/model/families/dense.h"

#include "base/mem.h"

static const char *const rope_names[] = {
    [ROPE_DEFAULT] = "default",
    [ROPE_LINEAR] = "linear",
    [ROPE_LLAMA3] = "llama3",
    [ROPE_YARN] = "yarn",
};

static status read_rope_kind(const json_t *settings, rope_kind *out, diag *err)
{
    const char *name = rope_names[ROPE_DEFAULT];
    TRY(config_text(settings, "type", &name, err));
    TRY(config_text(settings, "rope_type", &name, err));
    for (*out = 0; *out < COUNT_OF(rope_names); (*out)++)
        if (strcmp(name, rope_names[*out]) == 0)
            return OK;
    return diag_set(err, ERR_BAD_MODEL,
                    "the RoPE kind \"%s\" is not supported; these are: default, linear, llama3, "
                    "yarn",
                    name);
}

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

static status read_yarn(const json_t *settings, int32_t *positions, rope_spec *r, diag *err)
{
    r->factor = (double)*positions / MAX(r->original_positions, 1);
    r->beta_fast = 32;
    r->beta_slow = 1;
    r->truncate = true;
    TRY(config_real(settings, "factor", &r->factor, err));
    TRY(config_real(settings, "beta_fast", &r->beta_fast, err));
    TRY(config_real(settings, "beta_slow", &r->beta_slow, err));
    TRY(config_switch(settings, "truncate", &r->truncate, err));
    TRY(config_real(settings, "attention_factor", &r->attention_factor, err));
    if (json_member(settings, "attention_factor")) {
        if (r->attention_factor == 0)
            return diag_set(err, ERR_BAD_MODEL, "attention_factor must be above 0");
    } else if (json_number_value(json_member(settings, "mscale")) != 0 &&
               json_number_value(json_member(settings, "mscale_all_dim")) != 0) {
        return diag_set(err, ERR_BAD_MODEL, "YaRN with mscale_all_dim is not supported");
    }
    /* Qwen's recipe for long contexts adds YaRN and leaves max_position_embeddings as it was. */
    double reach = MIN(r->factor * r->original_positions, (double)ARCH_MAX_POSITIONS);
    if (reach > *positions)
        *positions = (int32_t)reach;
    return OK;
}

/* Scaling may raise the positions. */
static status rope_read(const json_t *config, dense *d, diag *err)
{
    int32_t *positions = &d->max_positions;
    rope_spec *r = &d->attention.rope;
    json_t *settings = json_member(config, "rope_scaling");
    if (!settings || (json_is_object(settings) && !json_object_size(settings)))
        settings = json_member(config, "rope_parameters");
    TRY(refuse_rope_variants(settings, err));
    TRY(read_turned(config, settings, d, err));

    TRY(read_rope_kind(settings, &r->kind, err));
    TRY(config_real(config, "rope_theta", &r->theta, err));
    TRY(config_real(settings, "rope_theta", &r->theta, err));
    if (r->kind == ROPE_LLAMA3 || r->kind == ROPE_YARN) {
        /* For this one the top level wins. */
        r->original_positions = *positions;
        TRY(config_size(settings, "original_max_position_embeddings", &r->original_positions, err));
        TRY(config_size(config, "original_max_position_embeddings", &r->original_positions, err));
    }
    if (r->kind == ROPE_LINEAR || r->kind == ROPE_LLAMA3)
        TRY(config_require_real(settings, "factor", &r->factor, err));
    if (r->kind == ROPE_LLAMA3) {
        TRY(config_require_real(settings, "low_freq_factor", &r->low_freq_factor, err));
        TRY(config_require_real(settings, "high_freq_factor", &r->high_freq_factor, err));
    }
    return r->kind == ROPE_YARN ? read_yarn(settings, positions, r, err) : OK;
}

static status read_heads(const json_t *config, int32_t hidden, attention_spec *a, diag *err)
{
    TRY(config_require_size(config, "num_attention_heads", &a->heads, err));
    /* Null means one for each query head, even where absence means the family's default. */
    if (!a->kv_heads || json_object_get(config, "num_key_value_heads"))
        a->kv_heads = a->heads;
    TRY(config_size(config, "num_key_value_heads", &a->kv_heads, err));
    if (!a->heads)
        return diag_set(err, ERR_BAD_MODEL, "num_attention_heads must be at least 1");
    a->head_dim = a->head_dim ? a->head_dim : hidden / a->heads;
    return config_size(config, "head_dim", &a->head_dim, err);
}

status dense_read(const json_t *config, dense *d, diag *err)
{
    rope_spec *rope = &d->attention.rope;
    d->max_positions = d->max_positions ? d->max_positions : 2048;
    d->eps = d->eps ? d->eps : 1e-6;
    rope->theta = rope->theta ? rope->theta : 10000;
    d->embedding_gain = d->block_gain = d->logit_gain = 1;
    TRY(config_require_size(config, "num_hidden_layers", &d->layers, err));
    TRY(arch_check_layers(d->layers, err));
    TRY(config_require_size(config, "hidden_size", &d->hidden, err));
    if (!d->experts.count)
        TRY(config_require(config, "intermediate_size", err));
    TRY(config_size(config, "intermediate_size", &d->mlp.width, err));
    TRY(config_require_size(config, "vocab_size", &d->vocab, err));
    TRY(read_heads(config, d->hidden, &d->attention, err));
    TRY(config_size(config, "max_position_embeddings", &d->max_positions, err));
    TRY(config_real(config, "rms_norm_eps", &d->eps, err));
    TRY(config_switch(config, "tie_word_embeddings", &d->tied, err));
    return rope_read(config, d, err);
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

static status read_layer_types(const json_t *types, dense *d, diag *err)
{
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
    if (json_member(config, "layer_types"))
        TRY(read_layer_types(json_member(config, "layer_types"), d, err));
    norm_spec norm = {.eps = (float)d->eps, .plus_one = d->plus_one};
    *out = (arch){d->hidden, d->vocab, d->max_positions, (float)d->embedding_gain,
                  .head = {HEAD_LOGITS, norm, (float)d->logit_gain, .tied = d->tied}};
    block_spec mlp = {BLOCK_MLP, norm, (float)d->block_gain, .mlp = d->mlp};
    block_spec experts = {BLOCK_EXPERTS, norm, mlp.gain, .experts = d->experts};
    block_spec delta_net = {BLOCK_DELTA_NET, norm, mlp.gain, .delta = d->delta};
    for (int32_t layer = 0; layer < d->layers; layer++) {
        block_spec first = {BLOCK_ATTENTION, norm, mlp.gain, .attention = d->attention};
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
