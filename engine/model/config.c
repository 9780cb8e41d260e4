#include "engine/model/config.h"

#include "base/mem.h"
#include "engine/model/folder.h"

static const model_family *const families[] = {
    &llama_family,   &mistral_family,   &mixtral_family, &qwen2_family,
    &qwen3_family,   &qwen3_moe_family, &qwen3_5_family, &qwen3_5_moe_family,
    &smollm3_family, &granite_family,   &phi3_family};

static bool is_outer(const json_t *config, const model_family *f)
{
    return f->outer_type && json_member_is(config, "model_type", f->outer_type);
}

/* The first Llama checkpoints spell it LLaMAForCausalLM. */
static bool has_class(const model_family *f, const char *name)
{
    return strcasecmp(name, f->class_name) == 0 ||
           (f->outer_class && strcasecmp(name, f->outer_class) == 0);
}

const json_t *config_of_text(const json_t *config)
{
    for (size_t i = 0; i < COUNT_OF(families); i++)
        if (is_outer(config, families[i]))
            return json_member(config, "text_config");
    return config;
}

status config_quantisation(const json_t *config, quantisation *out, diag *err)
{
    TRY(quantisation_read(config, out, err));
    const json_t *text = config_of_text(config);
    return out->declared || text == config ? OK : quantisation_read(text, out, err);
}

static status find_family(const json_t *config, const model_family **out, diag *err)
{
    const char *type = "";
    TRY(config_require(config, "model_type", err));
    TRY(config_text(config, "model_type", &type, err));
    const char *name = json_string_value(json_array_get(json_member(config, "architectures"), 0));
    buf known = {0};
    *out = NULL;
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        const model_family *f = families[i];
        if ((strcmp(type, f->model_type) == 0 || is_outer(config, f)) &&
            (!name || has_class(f, name)))
            *out = f;
        buf_printf(&known, "%s%s", known.n ? ", " : "", f->class_name);
        if (f->outer_class)
            buf_printf(&known, ", %s", f->outer_class);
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
    const char *activation = "silu";
    TRY(config_text(config, "hidden_act", &activation, err));
    if (strcmp(activation, "silu") != 0 && strcmp(activation, "swish") != 0)
        return diag_set(err, ERR_BAD_MODEL, "hidden_act \"%s\" is not supported, only silu",
                        activation);
    if (json_member(config, "dual_chunk_attention_config"))
        return diag_set(err, ERR_BAD_MODEL, "dual_chunk_attention_config is not supported");
    if (json_is_false(json_member(config, "is_causal")))
        return diag_set(err, ERR_BAD_MODEL, "is_causal is false, so this model cannot generate");
    return OK;
}

status config_resolve(const json_t *config, const model_family **f, arch *out, diag *err)
{
    TRY(find_family(config, f, err));
    const json_t *text = config_of_text(config);
    if (!json_is_object(text))
        return diag_set(err, ERR_BAD_MODEL, "text_config must be an object");
    TRY(config_quantisation(config, &(quantisation){0}, err));
    TRY(refuse_variants(text, err));
    TRY((*f)->read(text, out, err));
    /* Each of transformers' two classes reads this in its own place. */
    bool tied = false;
    TRY(config_switch(config, "tie_word_embeddings", &tied, err));
    out->head.tied |= tied;
    return arch_check(out, err);
}

bool config_is_encoder(const json_t *config)
{
    return json_member_is(config, "model_type", "bert");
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
