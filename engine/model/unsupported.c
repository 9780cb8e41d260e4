#include "engine/model/unsupported.h"

#include "engine/model/config.h"

static status refuse_unless_one(const json_t *object, const char *key, const char *what, diag *err)
{
    const json_t *value = json_member(object, key);
    return value && json_number_value(value) != 1 ? config_refuse(key, what, err) : OK;
}

/* Phi-3's folders carry the code that transformers has since taken in, and runs in its place. */
static bool is_in_transformers(const json_t *class_name)
{
    return span_is(json_span(class_name), "configuration_phi3.Phi3Config") ||
           span_is(json_span(class_name), "modeling_phi3.Phi3ForCausalLM");
}

/* The oldest tokenizers' auto_map is a list. Code for another task changes nothing here. */
static status refuse_own_code(const json_t *config, diag *err)
{
    static const char *const loaders[] = {"AutoConfig", "AutoModel", "AutoModelForCausalLM",
                                          "AutoTokenizer"};
    const json_t *map = json_member(config, "auto_map");
    bool has_code = json_array_size(map);
    for (size_t i = 0; i < COUNT_OF(loaders); i++)
        has_code |=
            config_is_set(map, loaders[i]) && !is_in_transformers(json_member(map, loaders[i]));
    if (has_code)
        return diag_set(err, ERR_BAD_MODEL,
                        "auto_map is not supported: it asks for the model's own Python code; if "
                        "that code is the same as transformers', remove the key");
    return OK;
}

static status refuse_other_files(const json_t *config, diag *err)
{
    const json_t *weights = json_member(config, "transformers_weights");
    if (weights && !span_is(json_span(weights), FILE_WEIGHTS))
        return diag_set(err, ERR_BAD_MODEL,
                        "transformers_weights is not supported: remove the key, and name the "
                        "weights " FILE_WEIGHTS " or their index " FILE_INDEX);
    return config_refuse_if_set(config, "configuration_files", "another file in place of this one",
                                err);
}

/* vLLM reads these where transformers does not, so they pass only if they change nothing. */
static status refuse_other_parts(const json_t *config, const arch *a, diag *err)
{
    const attention_spec *at = &arch_first(a, BLOCK_ATTENTION)->attention;
    const block_spec *mlp = arch_first(a, BLOCK_MLP);
    static const char biases[] = "other biases than this model_type has";
    const struct {
        const char *key, *what;
        bool present;
    } parts[] = {
        {"bias", biases, at->qkv_bias},
        {"attention_bias", biases, at->qkv_bias},
        {"qkv_bias", biases, at->qkv_bias},
        {"mlp_bias", biases, mlp && mlp->mlp.bias},
        {"qk_norm", "norms of q and k, which this model_type lacks", at->qk_norm},
        {"ada_rms_norm_t_cond", "adaptive norms", false},
        {"per_layer_config", "layers of different shapes", false},
        {"is_encoder_decoder", "an encoder", false},
    };
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        if (!parts[i].present)
            TRY(config_refuse_if_set(config, parts[i].key, parts[i].what, err));
    if (at->out_bias && json_is_false(json_member(config, "qkv_bias")))
        return config_refuse("qkv_bias", biases, err);
    return refuse_unless_one(config, "logit_scale", "scaled logits", err);
}

/* transformers reads none of these. output_gate_type is the activation of DeltaNet's z. */
static status refuse_other_gates(const json_t *config, const arch *a, diag *err)
{
    if (!arch_first(a, BLOCK_ATTENTION)->attention.gated)
        return OK;
    if (json_is_false(json_member(config, "attn_output_gate")))
        return config_refuse("attn_output_gate", "attention with no gate", err);
    const char *gate = "silu";
    TRY(config_text(config, "output_gate_type", &gate, err));
    if (strcmp(gate, "silu") != 0 && strcmp(gate, "swish") != 0)
        return diag_set(err, ERR_BAD_MODEL,
                        "output_gate_type \"%s\" is not supported, only silu or swish", gate);
    return config_refuse_if_set(config, "layer_scale", "a factor on each block's output", err);
}

static status refuse_other_experts(const json_t *config, const arch *a, diag *err)
{
    const block_spec *b = arch_first(a, BLOCK_EXPERTS);
    if (!b)
        return OK;
    if (b->experts.renormalise && json_is_false(json_member(config, "norm_topk_prob")))
        return config_refuse("norm_topk_prob", "other weights of experts than this model_type has",
                             err);
    if (!b->experts.shared_width)
        TRY(config_refuse_if_set(config, "shared_expert_intermediate_size",
                                 "a shared expert, which this model_type lacks", err));
    return config_refuse_if_set(config, "swiglu_limit", "clamped experts", err);
}

/* transformers would pass over a recipe for long contexts that was put in the wrong place. */
static status refuse_outer_rope(const json_t *config, const json_t *text, diag *err)
{
    static const char *const keys[] = {"rope_scaling", "rope_parameters"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        const json_t *outer = json_member(config, keys[i]);
        if (config_is_set(config, keys[i]) && !json_equal(outer, json_member(text, keys[0])) &&
            !json_equal(outer, json_member(text, keys[1])))
            return diag_set(err, ERR_BAD_MODEL,
                            "%s is not supported outside text_config; put its settings in "
                            "text_config's rope_parameters",
                            keys[i]);
    }
    return OK;
}

static status refuse_other_attention(const json_t *config, const arch *a, diag *err)
{
    static const char *const patterns[] = {"attention_chunk_size", "interleaved_sliding_window",
                                           "sliding_window_pattern", "num_kv_shared_layers",
                                           "kv_sharing_modes"};
    for (size_t i = 0; i < COUNT_OF(patterns); i++)
        TRY(config_refuse_if_set(config, patterns[i], "another pattern of attention", err));
    /* transformers applies a Llama's window to new tokens alone, and vLLM to the prompt too. */
    span type = json_span(json_member(config, "model_type"));
    if ((span_is(type, "llama") || span_is(type, "granite")) &&
        config_is_set(config, "sliding_window") && !json_member(config, "layer_types") &&
        json_number_value(json_member(config, "sliding_window")) < a->max_positions)
        return diag_set(err, ERR_BAD_MODEL,
                        "sliding_window is not supported under the model_type %s; a model that "
                        "slides is a mistral, and for one that does not, remove the key",
                        type.at);
    return config_refuse_if_set(config, "llama_4_scaling", "queries scaled by their position", err);
}

static status refuse_other_rope(const json_t *rope, const attention_spec *at, diag *err)
{
    if (!at->growth_span)
        TRY(config_refuse_if_set(rope, "llama_4_scaling_beta", "queries scaled by their position",
                                 err));
    TRY(config_refuse_if_set(rope, "use_fope", "Fourier position embeddings", err));
    if (config_is_set(rope, "rope_dim") &&
        json_number_value(json_member(rope, "rope_dim")) != at->head_dim - at->unturned)
        return config_refuse("rope_dim", "RoPE on a part of each head", err);
    if (at->rope.kind != ROPE_YARN)
        return OK;
    static const char variant[] = "a variant of YaRN";
    if (json_is_false(json_member(rope, "apply_yarn_scaling")))
        return config_refuse("apply_yarn_scaling", variant, err);
    TRY(refuse_unless_one(rope, "attn_factor", variant, err));
    return refuse_unless_one(rope, "extrapolation_factor", variant, err);
}

static status refuse_in_text(const json_t *text, const arch *a, diag *err)
{
    TRY(refuse_other_parts(text, a, err));
    TRY(refuse_other_gates(text, a, err));
    TRY(refuse_other_experts(text, a, err));
    TRY(refuse_other_attention(text, a, err));
    const json_t *rope =
        json_member(text, config_is_set(text, "rope_scaling") ? "rope_scaling" : "rope_parameters");
    for (const block_spec *b = a->kinds.at; b < a->kinds.at + a->kinds.n; b++) {
        if (b->type != BLOCK_ATTENTION)
            continue;
        const json_t *own =
            json_member(rope, b->attention.window ? "sliding_attention" : "full_attention");
        TRY(refuse_other_rope(own ? own : rope, &b->attention, err));
    }
    return OK;
}

status unsupported_in_config(const json_t *config, const model_family *f, const arch *a, diag *err)
{
    TRY(refuse_own_code(config, err));
    if (a->head.type == HEAD_SCORE)
        TRY(config_refuse_if_set(json_member(config, "auto_map"),
                                 "AutoModelForSequenceClassification",
                                 "the model's own Python code", err));
    TRY(refuse_other_files(config, err));
    TRY(refuse_outer_rope(config, config_of_text(config), err));
    json_t *unread = json_copy((json_t *)config_of_text(config));
    if (f->own_key)
        json_object_del(unread, f->own_key);
    status s = refuse_in_text(unread, a, err);
    json_decref(unread);
    return s;
}

status unsupported_in_tokenizer_config(const json_t *config, diag *err)
{
    TRY(refuse_own_code(config, err));
    TRY(config_refuse_if_set(config, "fast_tokenizer_files",
                             "another file in place of " FILE_TOKENIZER, err));
    return config_refuse_if_set(config, "split_special_tokens",
                                "prompts with no special tokens, even from the chat template", err);
}

status unsupported_in_folder(const model_folder *f, diag *err)
{
    if (!folder_has(f, FILE_ADAPTER))
        return OK;
    diag_set(err, ERR_BAD_MODEL,
             "it lies beside a whole model, and nothing says whether it has been merged into those "
             "weights; keep the adapter in a folder of its own");
    return folder_blame(f, FILE_ADAPTER, err);
}

status unsupported_in_listing(bool (*has)(const void *self, const char *name), const void *self,
                              const char *label, diag *err)
{
    static const struct {
        const char *usual, *own;
    } files[] = {{FILE_CONFIG, "params.json"}, {FILE_TOKENIZER, "tekken.json"}};
    for (size_t i = 0; i < COUNT_OF(files); i++)
        if (!has(self, files[i].usual) && has(self, files[i].own))
            return diag_set(err, ERR_BAD_MODEL,
                            "%s has %s and no %s: that format is not supported; use a copy of the "
                            "model in Hugging Face's format",
                            label, files[i].own, files[i].usual);
    return OK;
}

status unsupported_in_modelopt_file(const model_folder *f, diag *err)
{
    if (!folder_has(f, FILE_MODELOPT))
        return OK;
    model_files unlisted = {0};
    json_t *file;
    status s = folder_read_json(&(model_folder){f->path, &unlisted, false, NULL}, FILE_MODELOPT,
                                JSON_DECODE_INT_AS_REAL, &file, err);
    if (s == OK && quantisation_check_modelopt(file, err) != OK)
        s = folder_blame(f, FILE_MODELOPT, err);
    json_decref(file);
    vec_free(&unlisted);
    return s;
}
