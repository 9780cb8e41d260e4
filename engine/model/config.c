#include "engine/model/config.h"

#include <string.h>

#include "base/json_read.h"
#include "base/mem.h"
#include "engine/model/folder.h"

typedef enum {
    WINDOW_NONE,
    WINDOW_ALL_LAYERS,  /* wherever sliding_window is not null */
    WINDOW_SOME_LAYERS, /* by use_sliding_window, and max_window_layers or layer_types */
} window_rule;

/* What a model_type implies, and its defaults. A default of 0 is derived from other fields. */
typedef struct {
    const char *type, *class_name;
    int32_t kv_heads, head_dim, max_positions;
    window_rule window;
    bool qkv_bias, qk_norm;
    bool reads_attention_bias, reads_mlp_bias;
} family;

static const family families[] = {
    {"llama", "LlamaForCausalLM", .max_positions = 2048, .reads_attention_bias = true,
     .reads_mlp_bias = true},
    {"mistral", "MistralForCausalLM", .kv_heads = 8, .max_positions = 131072,
     .window = WINDOW_ALL_LAYERS},
    {"qwen2", "Qwen2ForCausalLM", .kv_heads = 32, .max_positions = 32768,
     .window = WINDOW_SOME_LAYERS, .qkv_bias = true},
    {"qwen3", "Qwen3ForCausalLM", .kv_heads = 32, .head_dim = 128, .max_positions = 32768,
     .window = WINDOW_SOME_LAYERS, .qk_norm = true, .reads_attention_bias = true},
};

static const char *const rope_names[] = {
    [ROPE_DEFAULT] = "default",
    [ROPE_LINEAR] = "linear",
    [ROPE_LLAMA3] = "llama3",
    [ROPE_YARN] = "yarn",
};

enum { DEFAULT_WINDOW = 4096, DEFAULT_FULL_LAYERS = 28, DEFAULT_THETA = 10000 };

/* The readers leave *out alone if the member is absent or null. */

static status read_size(const json_t *object, const char *key, int32_t *out, diag *err)
{
    const json_t *value = json_member(object, key);
    int64_t whole = *out;
    if (value && (!json_whole(value, &whole) || whole < 0 || whole > INT32_MAX))
        return diag_set(err, ERR_BAD_MODEL, "%s must be a whole number from 0 to %d", key,
                        INT32_MAX);
    *out = (int32_t)whole;
    return OK;
}

static status read_real(const json_t *object, const char *key, double *out, diag *err)
{
    const json_t *value = json_member(object, key);
    if (value && !json_is_number(value))
        return diag_set(err, ERR_BAD_MODEL, "%s must be a number", key);
    *out = value ? json_number_value(value) : *out;
    return OK;
}

static status read_switch(const json_t *object, const char *key, bool *out, diag *err)
{
    const json_t *value = json_member(object, key);
    if (value && !json_is_boolean(value))
        return diag_set(err, ERR_BAD_MODEL, "%s must be true or false", key);
    *out = value ? json_is_true(value) : *out;
    return OK;
}

static status read_text(const json_t *object, const char *key, const char **out, diag *err)
{
    const json_t *value = json_member(object, key);
    if (value && !json_is_string(value))
        return diag_set(err, ERR_BAD_MODEL, "%s must be a string", key);
    *out = value ? json_string_value(value) : *out;
    return OK;
}

static status require(const json_t *object, const char *key, diag *err)
{
    return json_member(object, key) ? OK : diag_set(err, ERR_BAD_MODEL, "%s is missing", key);
}

status config_require_size(const json_t *object, const char *key, int32_t *out, diag *err)
{
    TRY(require(object, key, err));
    return read_size(object, key, out, err);
}

status config_require_real(const json_t *object, const char *key, double *out, diag *err)
{
    TRY(require(object, key, err));
    return read_real(object, key, out, err);
}

static status find_family(const json_t *config, const family **out, diag *err)
{
    const char *type = "";
    TRY(require(config, "model_type", err));
    TRY(read_text(config, "model_type", &type, err));
    const char *name = json_string_value(json_array_get(json_member(config, "architectures"), 0));
    buf known = {0};
    *out = NULL;
    for (const family *f = families; f < families + COUNT_OF(families); f++) {
        /* The first Llama checkpoints spell it LLaMAForCausalLM. */
        if (strcmp(type, f->type) == 0 && (!name || strcasecmp(name, f->class_name) == 0))
            *out = f;
        buf_printf(&known, "%s%s", known.n ? ", " : "", f->class_name);
    }
    status s = *out
                   ? OK
                   : diag_set(err, ERR_BAD_MODEL,
                              "the architecture %s (model_type %s) is not supported; these are: %s",
                              name ? name : "of this model", type, known.at);
    buf_free(&known);
    return s;
}

static status refuse_variants(const json_t *config, diag *err)
{
    static const char *const quantisers[] = {"quantization_config", "compression_config",
                                             "quantization"};
    for (size_t i = 0; i < COUNT_OF(quantisers); i++) {
        const json_t *settings = json_member(config, quantisers[i]);
        const char *method = json_member_text(settings, "quant_method");
        if (settings)
            return diag_set(err, ERR_BAD_MODEL,
                            "%s: %s quantisation is not supported; use the model's bf16, f16 or "
                            "f32 weights",
                            quantisers[i], method ? method : "this");
    }
    const char *activation = "silu";
    TRY(read_text(config, "hidden_act", &activation, err));
    if (strcmp(activation, "silu") != 0 && strcmp(activation, "swish") != 0)
        return diag_set(err, ERR_BAD_MODEL, "hidden_act \"%s\" is not supported, only silu",
                        activation);
    if (json_member(config, "dual_chunk_attention_config"))
        return diag_set(err, ERR_BAD_MODEL, "dual_chunk_attention_config is not supported");
    if (json_is_false(json_member(config, "is_causal")))
        return diag_set(err, ERR_BAD_MODEL, "is_causal is false, so this model cannot generate");
    return OK;
}

static status read_shape(const json_t *config, const family *f, arch *a, diag *err)
{
    TRY(config_require_size(config, "num_hidden_layers", &a->layers, err));
    TRY(config_require_size(config, "hidden_size", &a->hidden, err));
    TRY(config_require_size(config, "intermediate_size", &a->mlp, err));
    TRY(config_require_size(config, "vocab_size", &a->vocab, err));
    TRY(config_require_size(config, "num_attention_heads", &a->heads, err));
    /* Null means one for each query head, even where absence means the family's default. */
    bool absent = !json_object_get(config, "num_key_value_heads");
    a->kv_heads = absent && f->kv_heads ? f->kv_heads : a->heads;
    TRY(read_size(config, "num_key_value_heads", &a->kv_heads, err));
    if (!a->heads)
        return diag_set(err, ERR_BAD_MODEL, "num_attention_heads must be at least 1");
    a->head_dim = f->head_dim ? f->head_dim : a->hidden / a->heads;
    TRY(read_size(config, "head_dim", &a->head_dim, err));
    a->max_positions = f->max_positions;
    return read_size(config, "max_position_embeddings", &a->max_positions, err);
}

static status read_parts(const json_t *config, const family *f, arch *a, diag *err)
{
    double eps = 1e-6;
    TRY(read_real(config, "rms_norm_eps", &eps, err));
    a->norm_eps = (float)eps;
    TRY(read_switch(config, "tie_word_embeddings", &a->tied, err));
    if (f->reads_attention_bias)
        TRY(read_switch(config, "attention_bias", &a->out_bias, err));
    if (f->reads_mlp_bias)
        TRY(read_switch(config, "mlp_bias", &a->mlp_bias, err));
    a->qkv_bias = f->qkv_bias || a->out_bias;
    a->qk_norm = f->qk_norm;
    return OK;
}

static status read_layer_types(const json_t *types, arch *a, diag *err)
{
    if (json_array_size(types) != (size_t)a->layers)
        return diag_set(err, ERR_BAD_MODEL, "layer_types must list each of the %d layers",
                        a->layers);
    for (int32_t layer = 0; layer < a->layers; layer++) {
        span type = json_span(json_array_get(types, (size_t)layer));
        a->slides[layer] = span_is(type, "sliding_attention");
        if (!a->slides[layer] && !span_is(type, "full_attention"))
            return diag_set(err, ERR_BAD_MODEL, "layer_types: \"%s\" is not supported", type.at);
    }
    return OK;
}

/* The number of layers has been checked. */
static status read_windows(const json_t *config, window_rule rule, arch *a, diag *err)
{
    bool on = rule == WINDOW_ALL_LAYERS;
    int32_t window = DEFAULT_WINDOW, full_layers = on ? 0 : DEFAULT_FULL_LAYERS;
    if (rule == WINDOW_SOME_LAYERS) {
        TRY(read_switch(config, "use_sliding_window", &on, err));
        TRY(read_size(config, "max_window_layers", &full_layers, err));
    }
    on = on && !json_is_null(json_object_get(config, "sliding_window"));
    if (on)
        TRY(read_size(config, "sliding_window", &window, err));
    for (int32_t layer = full_layers; layer < a->layers; layer++)
        a->slides[layer] = on;
    const json_t *types = json_member(config, "layer_types");
    if (types)
        TRY(read_layer_types(types, a, err));
    if (!memchr(a->slides, true, sizeof a->slides))
        return OK;
    if (!on || !window)
        return diag_set(err, ERR_BAD_MODEL, "some layers slide, but no sliding_window is in force");
    a->window = window;
    return OK;
}

static status read_rope_kind(const json_t *settings, rope_kind *out, diag *err)
{
    const char *name = rope_names[ROPE_DEFAULT];
    TRY(read_text(settings, "type", &name, err));
    TRY(read_text(settings, "rope_type", &name, err));
    for (*out = 0; *out < COUNT_OF(rope_names); (*out)++)
        if (strcmp(name, rope_names[*out]) == 0)
            return OK;
    return diag_set(err, ERR_BAD_MODEL,
                    "the RoPE kind \"%s\" is not supported; these are: default, linear, llama3, "
                    "yarn",
                    name);
}

static status refuse_rope_variants(const json_t *config, json_t *settings, diag *err)
{
    if (settings && !json_is_object(settings))
        return diag_set(err, ERR_BAD_MODEL, "rope_scaling and rope_parameters must be objects");
    double share = 1;
    TRY(read_real(config, "partial_rotary_factor", &share, err));
    TRY(read_real(settings, "partial_rotary_factor", &share, err));
    if (share != 1)
        return diag_set(err, ERR_BAD_MODEL, "partial_rotary_factor %g is not supported", share);
    const char *key;
    json_t *value;
    json_object_foreach (settings, key, value)
        if (json_is_object(value))
            return diag_set(err, ERR_BAD_MODEL,
                            "RoPE settings for one type of layer (%s) are not supported", key);
    return OK;
}

static status read_yarn(const json_t *settings, arch *a, diag *err)
{
    rope_spec *r = &a->rope;
    r->factor = (double)a->max_positions / MAX(r->original_positions, 1);
    r->beta_fast = 32;
    r->beta_slow = 1;
    r->truncate = true;
    TRY(read_real(settings, "factor", &r->factor, err));
    TRY(read_real(settings, "beta_fast", &r->beta_fast, err));
    TRY(read_real(settings, "beta_slow", &r->beta_slow, err));
    TRY(read_switch(settings, "truncate", &r->truncate, err));
    TRY(read_real(settings, "attention_factor", &r->attention_factor, err));
    if (json_member(settings, "attention_factor")) {
        if (r->attention_factor == 0)
            return diag_set(err, ERR_BAD_MODEL, "attention_factor must be above 0");
    } else if (json_number_value(json_member(settings, "mscale")) != 0 &&
               json_number_value(json_member(settings, "mscale_all_dim")) != 0) {
        return diag_set(err, ERR_BAD_MODEL, "YaRN with mscale_all_dim is not supported");
    }
    /* Qwen's recipe for long contexts adds YaRN and leaves max_position_embeddings as it was. */
    double reach = MIN(r->factor * r->original_positions, (double)ARCH_MAX_POSITIONS);
    if (reach > a->max_positions)
        a->max_positions = (int32_t)reach;
    return OK;
}

static status read_rope(const json_t *config, arch *a, diag *err)
{
    json_t *settings = json_member(config, "rope_scaling");
    if (!settings || (json_is_object(settings) && !json_object_size(settings)))
        settings = json_member(config, "rope_parameters");
    TRY(refuse_rope_variants(config, settings, err));

    rope_spec *r = &a->rope;
    TRY(read_rope_kind(settings, &r->kind, err));
    r->theta = DEFAULT_THETA;
    TRY(read_real(config, "rope_theta", &r->theta, err));
    TRY(read_real(settings, "rope_theta", &r->theta, err));
    if (r->kind == ROPE_LLAMA3 || r->kind == ROPE_YARN) {
        /* For this one the top level wins. */
        r->original_positions = a->max_positions;
        TRY(read_size(settings, "original_max_position_embeddings", &r->original_positions, err));
        TRY(read_size(config, "original_max_position_embeddings", &r->original_positions, err));
    }
    if (r->kind == ROPE_LINEAR || r->kind == ROPE_LLAMA3)
        TRY(config_require_real(settings, "factor", &r->factor, err));
    if (r->kind == ROPE_LLAMA3) {
        TRY(config_require_real(settings, "low_freq_factor", &r->low_freq_factor, err));
        TRY(config_require_real(settings, "high_freq_factor", &r->high_freq_factor, err));
    }
    return r->kind == ROPE_YARN ? read_yarn(settings, a, err) : OK;
}

status config_resolve(const json_t *config, arch *out, diag *err)
{
    const family *f;
    *out = (arch){0};
    TRY(find_family(config, &f, err));
    TRY(refuse_variants(config, err));
    TRY(read_shape(config, f, out, err));
    TRY(read_parts(config, f, out, err));
    TRY(read_rope(config, out, err));
    TRY(arch_check(out, err));
    return read_windows(config, f->window, out, err);
}

bool config_is_encoder(const json_t *config)
{
    return span_is(json_span(json_member(config, "model_type")), "bert");
}

bool config_names_encoder(const char *folder)
{
    model_files files = {0};
    json_t *config = NULL;
    diag ignored; /* opening the model reports it */
    bool found = folder_read_json(&(model_folder){folder, &files, false, NULL}, FILE_CONFIG,
                                  JSON_DECODE_INT_AS_REAL, &config, &ignored) == OK &&
                 config_is_encoder(config);
    json_decref(config);
    vec_free(&files);
    return found;
}
