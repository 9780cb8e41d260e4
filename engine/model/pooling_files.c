#include "engine/model/pooling_files.h"

#include <math.h>

#include "engine/model/config_values.h"

typedef struct {
    arch *arch;
    pooling_usage *usage;
    bool has_activation; /* a file has named a score's */
} reading;

static bool gives_vectors(const reading *r)
{
    return r->arch->head.type == HEAD_VECTOR;
}

static status refuse_if_set(const json_t *object, const char *key, diag *err)
{
    return config_is_set(object, key) ? diag_set(err, ERR_BAD_MODEL, "%s is not supported", key)
                                      : OK;
}

/* ---- modules.json ---- */

/* The library's classes have moved between its packages, and kept their names. */
static bool is_module(const char *type, const char *name)
{
    return span_starts_with(span_of(type), span_of("sentence_transformers.")) &&
           strcmp(strrchr(type, '.') + 1, name) == 0;
}

static status check_modules(reading *r, const json_t *modules, diag *err)
{
    static const char *const chain[][2] = {
        {"Transformer", ""}, {"Pooling", FOLDER_POOLING}, {"Normalize", FOLDER_NORMALIZE}};
    const char *wanted = gives_vectors(r) ? "Transformer, then Pooling, then perhaps Normalize"
                                          : "Transformer alone, in a classifier";
    size_t n = json_array_size(modules), most = gives_vectors(r) ? COUNT_OF(chain) : 1;
    for (size_t i = 0; i < n; i++) {
        const char *type = "";
        TRY(config_require(json_array_get(modules, i), "type", err));
        TRY(config_text(json_array_get(modules, i), "type", &type, err));
        if (i >= most || !is_module(type, chain[i][0]))
            return diag_set(err, ERR_BAD_MODEL,
                            "the module %s is not supported in place %zu; only %s", type, i,
                            wanted);
        const char *path = chain[i][1];
        TRY(config_text(json_array_get(modules, i), "path", &path, err));
        if (strcmp(path, chain[i][1]) != 0)
            return diag_set(err, ERR_BAD_MODEL,
                            "the path \"%s\" is not supported for %s; move its files to \"%s\"",
                            path, chain[i][0], chain[i][1]);
    }
    if (n < MIN(most, 2))
        return diag_set(err, ERR_BAD_MODEL, "it must hold a list of modules: %s", wanted);
    r->usage->normalise = n == COUNT_OF(chain);
    return OK;
}

static status read_modules(reading *r, model_folder *f, diag *err)
{
    const char *name = pooling_files[POOLING_MODULES];
    buf text = {0};
    json_t *modules = NULL;
    status s = folder_read(f, name, &text, err);
    if (s == OK && (json_parse(buf_span(&text), 0, &modules, err) != OK ||
                    check_modules(r, modules, err) != OK))
        s = folder_blame(f, name, err);
    json_decref(modules);
    buf_free(&text);
    return s;
}

/* ---- config_sentence_transformers.json ---- */

/* The first that is named holds. */
static status read_activation(reading *r, const json_t *object, const char *key, diag *err)
{
    const char *name = NULL;
    if (!r->has_activation)
        TRY(config_text(object, key, &name, err));
    if (!name)
        return OK;
    r->has_activation = true;
    r->usage->normalise = strcmp(name, "torch.nn.modules.activation.Sigmoid") == 0 ||
                          strcmp(name, "torch.nn.Sigmoid") == 0;
    if (r->usage->normalise || strcmp(name, "torch.nn.modules.linear.Identity") == 0 ||
        strcmp(name, "torch.nn.Identity") == 0)
        return OK;
    return diag_set(err, ERR_BAD_MODEL, "%s \"%s\" is not supported, only Sigmoid or Identity", key,
                    name);
}

static status read_prompts(pooling_usage *usage, const json_t *settings, diag *err)
{
    json_t *prompts = json_member(settings, "prompts"), *value;
    const char *name;
    if (prompts && !json_is_object(prompts))
        return diag_set(err, ERR_BAD_MODEL, "prompts must be an object, from names to texts");
    json_object_foreach (prompts, name, value) {
        if (!json_is_string(value) && !json_is_null(value))
            return diag_set(err, ERR_BAD_MODEL, "the prompt \"%s\" must be a string", name);
        json_object_set_new(usage->prompts, name,
                            json_is_null(value) ? json_string("") : json_incref(value));
    }
    name = NULL;
    TRY(config_text(settings, "default_prompt_name", &name, err));
    if (name && !json_object_get(usage->prompts, name))
        return diag_set(err, ERR_BAD_MODEL, "default_prompt_name \"%s\" is not among the prompts",
                        name);
    usage->default_prompt = name ? str_copy(name) : NULL;
    return OK;
}

static status read_model(reading *r, json_t *settings, diag *err)
{
    if (!gives_vectors(r))
        TRY(config_require(settings, "model_type", err));
    TRY(config_expect_text(settings, "model_type",
                           gives_vectors(r) ? "SentenceTransformer" : "CrossEncoder", err));
    if (config_is_set(settings, "truncate_dim"))
        return diag_set(err, ERR_BAD_MODEL,
                        "truncate_dim is not supported; remove it, and ask for `dimensions`");
    TRY(read_prompts(r->usage, settings, err));
    return gives_vectors(r) ? OK : read_activation(r, settings, "activation_fn", err);
}

/* ---- sentence_bert_config.json ---- */

static status check_modalities(const reading *r, json_t *modalities, diag *err)
{
    const char *name;
    json_t *way;
    json_object_foreach (modalities, name, way) {
        if (strcmp(name, "text") != 0)
            return diag_set(err, ERR_BAD_MODEL, "the modality \"%s\" is not supported, only text",
                            name);
        TRY(config_expect_text(way, "method", "forward", err));
        TRY(config_expect_text(way, "method_output_name",
                               gives_vectors(r) ? "last_hidden_state" : "logits", err));
    }
    return OK;
}

/* Lengths are often past 64 bits, to say that there is no limit. */
static status read_length(reading *r, const json_t *object, const char *key, diag *err)
{
    double length = r->usage->max_tokens;
    TRY(config_real(object, key, &length, err));
    if (length < 1 || length != floor(length))
        return diag_set(err, ERR_BAD_MODEL, "%s must be a whole number from 1", key);
    r->usage->max_tokens = (int32_t)MIN(length, r->arch->max_positions);
    return OK;
}

static status read_transformer(reading *r, json_t *settings, diag *err)
{
    static const char *const refused[] = {
        "model_args",      "model_kwargs",      "config_args",
        "config_kwargs",   "processing_kwargs", "query_length",
        "document_length", "query_expansion",   "tokenizer_name_or_path"};
    static const char *const for_tokenizer[] = {"processor_kwargs", "tokenizer_args"};
    for (size_t i = 0; i < COUNT_OF(refused); i++)
        TRY(refuse_if_set(settings, refused[i], err));
    TRY(config_expect_text(settings, "transformer_task",
                           gives_vectors(r) ? "feature-extraction" : "sequence-classification",
                           err));
    TRY(check_modalities(r, json_member(settings, "modality_config"), err));
    TRY(config_switch(settings, "do_lower_case", &r->usage->lower_case, err));
    TRY(read_length(r, settings, "max_seq_length", err));
    for (size_t i = 0; i < COUNT_OF(for_tokenizer); i++) {
        const json_t *given = json_member(settings, for_tokenizer[i]);
        if (json_object_size(given) > (json_member(given, "model_max_length") != NULL))
            return diag_set(err, ERR_BAD_MODEL, "%s is not supported, but for model_max_length",
                            for_tokenizer[i]);
        TRY(read_length(r, given, "model_max_length", err));
    }
    return OK;
}

/* ---- The modules' own files ---- */

/* Old files have a switch for each mode, and new ones a name or a list of names. */
static status find_mode(const json_t *settings, const char **out, diag *err)
{
    static const char *const switches[][2] = {
        {"pooling_mode_cls_token", "cls"},
        {"pooling_mode_max_tokens", "max"},
        {"pooling_mode_mean_tokens", "mean"},
        {"pooling_mode_mean_sqrt_len_tokens", "mean_sqrt_len_tokens"},
        {"pooling_mode_weightedmean_tokens", "weightedmean"},
        {"pooling_mode_lasttoken", "lasttoken"},
    };
    const json_t *named = json_member(settings, "pooling_mode");
    size_t n = json_array_size(named);
    *out = named ? json_string_value(n ? json_array_get(named, 0) : named) : "mean";
    for (size_t i = 0; !named && i < COUNT_OF(switches); i++)
        if (config_is_set(settings, switches[i][0])) {
            *out = switches[i][1];
            n++;
        }
    if (n > 1)
        return diag_set(err, ERR_BAD_MODEL, "pooling in several modes at once is not supported");
    return *out ? OK : diag_set(err, ERR_BAD_MODEL, "pooling_mode must be a string");
}

static status read_mode(reading *r, json_t *settings, diag *err)
{
    static const char *const modes[] = {
        [POOL_MEAN] = "mean", [POOL_FIRST] = "cls", [POOL_LAST] = "lasttoken"};
    const char *mode;
    TRY(find_mode(settings, &mode, err));
    pooling_kind kind = 0;
    while (kind < COUNT_OF(modes) && strcmp(mode, modes[kind]) != 0)
        kind++;
    if (kind == COUNT_OF(modes))
        return diag_set(err, ERR_BAD_MODEL,
                        "%s pooling is not supported, only mean, cls or lasttoken", mode);
    bool includes_prompt = true;
    TRY(config_switch(settings, "include_prompt", &includes_prompt, err));
    if (!includes_prompt && kind == POOL_FIRST)
        return diag_set(err, ERR_BAD_MODEL, "cls pooling without include_prompt is not supported");
    r->usage->skips_prompt = !includes_prompt && kind == POOL_MEAN;
    r->arch->head.pooling = kind;
    return arch_check(r->arch, err);
}

static status read_normalize(reading *r, json_t *settings, diag *err)
{
    (void)r;
    TRY(config_expect_text(settings, "module_input_name", "sentence_embedding", err));
    return config_expect_text(settings, "module_output_name", "sentence_embedding", err);
}

/* ---- All of them ---- */

typedef status file_reader(reading *r, json_t *settings, diag *err);

static status read_file(reading *r, model_folder *f, pooling_file which, file_reader *reader,
                        bool required, diag *err)
{
    json_t *settings;
    if (!required && !folder_has(f, pooling_files[which]))
        return OK;
    TRY(folder_read_json(f, pooling_files[which], JSON_DECODE_INT_AS_REAL, &settings, err));
    status s = reader(r, settings, err);
    json_decref(settings);
    return s == OK ? OK : folder_blame(f, pooling_files[which], err);
}

static status refuse_old_names(const model_folder *f, diag *err)
{
    static const char *const names[] = {"sentence_roberta_config.json",
                                        "sentence_xlm-roberta_config.json"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (folder_has(f, names[i]) && !folder_has(f, pooling_files[POOLING_TRANSFORMER])) {
            diag_set(err, ERR_BAD_MODEL, "this name is not supported; rename the file to %s",
                     pooling_files[POOLING_TRANSFORMER]);
            return folder_blame(f, names[i], err);
        }
    return OK;
}

static status read_with_modules(reading *r, model_folder *f, diag *err)
{
    TRY(read_modules(r, f, err));
    TRY(refuse_old_names(f, err));
    TRY(read_file(r, f, POOLING_MODEL, read_model, !gives_vectors(r), err));
    TRY(read_file(r, f, POOLING_TRANSFORMER, read_transformer, false, err));
    if (!gives_vectors(r))
        return OK;
    TRY(read_file(r, f, POOLING_MODE, read_mode, true, err));
    return r->usage->normalise ? read_file(r, f, POOLING_NORMALIZE, read_normalize, false, err)
                               : OK;
}

static status check_without_modules(const reading *r, const model_folder *f,
                                    const earlier_files *earlier, diag *err)
{
    if (gives_vectors(r) && !arch_is_encoder(r->arch))
        return diag_set(
            err, ERR_BAD_MODEL,
            "%s is not supported: it is a decoder with no head, and has no %s to say how it pools",
            f->path, pooling_files[POOLING_MODULES]);
    if (earlier->has_chat_template)
        return diag_set(err, ERR_BAD_MODEL,
                        "%s is not supported: it pools, and sentence-transformers would put texts "
                        "through its chat template; if it takes plain text, remove the template",
                        f->path);
    return OK;
}

status pooling_files_read(model_folder *f, const earlier_files *earlier, arch *a,
                          pooling_usage *usage, diag *err)
{
    reading r = {a, usage, false};
    usage->max_tokens = a->max_positions;
    usage->prompts =
        gives_vectors(&r) ? json_pack("{ssss}", "query", "", "document", "") : json_object();
    if (read_length(&r, earlier->tokenizer_config, "model_max_length", err) != OK)
        return folder_blame(f, FILE_TOKENIZER_CONFIG, err);
    TRY(folder_has(f, pooling_files[POOLING_MODULES]) ? read_with_modules(&r, f, err)
                                                      : check_without_modules(&r, f, earlier, err));
    if (gives_vectors(&r))
        return OK;
    const json_t *config = earlier->config;
    if (read_activation(&r, json_member(config, "sentence_transformers"), "activation_fn", err) !=
            OK ||
        read_activation(&r, config, "sbert_ce_default_activation_function", err) != OK)
        return folder_blame(f, FILE_CONFIG, err);
    usage->normalise |= !r.has_activation;
    usage->drops_padding =
        !arch_is_encoder(a) && json_whole(json_member(config, "pad_token_id"), &usage->padding);
    return OK;
}

void pooling_usage_free(pooling_usage *usage)
{
    json_decref(usage->prompts);
    free(usage->default_prompt);
    *usage = (pooling_usage){0};
}
