#include "engine/model/config.h"

#include "base/mem.h"

static const model_family *const families[] = {
    &llama_family,   &mistral_family,        &mixtral_family,    &qwen2_family,
    &qwen3_family,   &qwen3_moe_family,      &qwen3_5_family,    &qwen3_5_moe_family,
    &smollm3_family, &granite_family,        &phi3_family,       &gemma3_family,
    &gemma4_family,  &gemma4_unified_family, &gpt_oss_family,    &ministral3_family,
    &bert_family,    &roberta_family,        &xlm_roberta_family};

static bool is_outer(const json_t *config, const model_family *f)
{
    return f->outer_type && json_member_is(config, "model_type", f->outer_type);
}

/* What a family's classes have before "Model" or "For". */
static int stem_length(const model_family *f)
{
    return (int)(strstr(f->class_name, "For") - f->class_name);
}

/* The head of the family's class of that name; HEAD_TYPES if it has none. The first Llama
 * checkpoints spell it LLaMAForCausalLM. */
static head_type head_of_class(const model_family *f, const char *name)
{
    if (!name || strcasecmp(name, f->class_name) == 0 ||
        (f->outer_class && strcasecmp(name, f->outer_class) == 0))
        return f->encoder_root ? HEAD_VECTOR : HEAD_LOGITS;
    if (f->only_generates || strncmp(name, f->class_name, (size_t)stem_length(f)) != 0)
        return HEAD_TYPES;
    const char *task = name + stem_length(f);
    if (strcmp(task, "Model") == 0 || (f->encoder_root && strcmp(task, "ForPreTraining") == 0))
        return HEAD_VECTOR;
    return strcmp(task, "ForSequenceClassification") == 0 ? HEAD_SCORE : HEAD_TYPES;
}

static const char *class_of(const json_t *config)
{
    return json_string_value(json_array_get(json_member(config, "architectures"), 0));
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

static const char *inner_type_of(const json_t *config, const model_family *f)
{
    if (!f->usual_inner_type)
        return f->model_type;
    const char *type = json_member_text(json_member(config, "text_config"), "model_type");
    return type ? type : f->usual_inner_type;
}

static bool is_of_family(const json_t *config, const model_family *f)
{
    head_type head = head_of_class(f, class_of(config));
    if (is_outer(config, f))
        return head == HEAD_LOGITS && strcmp(inner_type_of(config, f), f->model_type) == 0;
    return head != HEAD_TYPES && json_member_is(config, "model_type", f->model_type);
}

static status find_family(const json_t *config, const model_family **out, diag *err)
{
    const char *type = "", *inner = NULL;
    TRY(config_require(config, "model_type", err));
    TRY(config_text(config, "model_type", &type, err));
    const char *name = class_of(config);
    buf known = {0};
    *out = NULL;
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        const model_family *f = families[i];
        if (is_of_family(config, f))
            *out = f;
        if (is_outer(config, f) && f->usual_inner_type)
            inner = inner_type_of(config, f);
        buf_printf(&known, "%s%.*s", known.n ? ", " : "", stem_length(f), f->class_name);
    }
    status s = *out ? OK
                    : diag_set(err, ERR_BAD_MODEL,
                               "the architecture %s (model_type %s%s%s) is not supported; these "
                               "families are: %s",
                               name ? name : "of this model", type, inner ? " around " : "",
                               inner ? inner : "", known.at);
    buf_free(&known);
    return s;
}

static status refuse_variants(const json_t *config, diag *err)
{
    if (json_member(config, "dual_chunk_attention_config"))
        return diag_set(err, ERR_BAD_MODEL, "dual_chunk_attention_config is not supported");
    if (json_is_false(json_member(config, "is_causal")))
        return diag_set(err, ERR_BAD_MODEL,
                        "is_causal is false, so this model cannot generate, and a decoder that "
                        "looks both ways is not supported");
    return OK;
}

static status check_labels(const json_t *config, diag *err)
{
    const json_t *names = json_member(config, "id2label");
    int32_t labels = names ? (int32_t)json_object_size(names) : 2;
    TRY(config_size(config, "num_labels", &labels, err));
    if (labels == 1)
        return OK;
    return diag_set(err, ERR_BAD_MODEL,
                    "a classifier of %d labels (id2label) is not supported, only one of a single "
                    "score",
                    labels);
}

static status read_head(const json_t *config, const model_family *f, head_spec *head, diag *err)
{
    head_type type = head_of_class(f, class_of(config));
    if (type == HEAD_LOGITS) { /* each of transformers' two classes reads this in its own place */
        bool tied = false;
        TRY(config_switch(config, "tie_word_embeddings", &tied, err));
        head->tied |= tied;
        return OK;
    }
    *head = (head_spec){type, head->norm, .pooling = POOL_MEAN};
    if (type == HEAD_VECTOR)
        return OK;
    head->pooling = f->encoder_root ? POOL_FIRST : POOL_LAST;
    head->pooler = head->bias = f->encoder_root != NULL;
    return check_labels(config, err);
}

status config_resolve(const json_t *config, const model_family **f, arch *out, diag *err)
{
    TRY(find_family(config, f, err));
    const json_t *text = config_of_text(config);
    if (!json_is_object(text))
        return diag_set(err, ERR_BAD_MODEL, "text_config must be an object");
    TRY(config_quantisation(config, &(quantisation){0}, err));
    if (!(*f)->encoder_root)
        TRY(refuse_variants(text, err));
    TRY((*f)->read(text, out, err));
    TRY(read_head(config, *f, &out->head, err));
    return arch_check(out, err);
}
