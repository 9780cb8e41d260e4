#include "service/adapter/peft_config.h"

#include <math.h>

#include "engine/model/config_values.h"
#include "kernels_invariant/table.h"
#include "text/grammar/regex.h"

enum { DEFAULT_RANK = 8, DEFAULT_ALPHA = 8 };

/* ---- What is refused ---- */

static const struct {
    const char *key, *what;
} unbuilt[] = {
    {"use_dora", "DoRA"},
    {"lora_bias", "biases of the adapter's own"},
    {"modules_to_save", "whole modules in place of the base's"},
    {"trainable_token_indices", "trained rows of the embedding"},
    {"alora_invocation_tokens", "Activated LoRA (aLoRA)"},
    {"target_parameters", "adapters on parameters, such as routed experts"},
    {"layer_replication", "repeated layers"},
    {"use_qalora", "QALoRA's pooled inputs"},
    {"megatron_config", "Megatron's layers"},
};

/* The first are read here or in finding the base. The others act only in training, on options that
 * are refused, or on modules that no base here has. */
static const char *const known_keys[] = {
    "peft_type",
    "task_type",
    "r",
    "lora_alpha",
    "use_rslora",
    "rank_pattern",
    "alpha_pattern",
    "target_modules",
    "exclude_modules",
    "layers_to_transform",
    "layers_pattern",
    "bias",
    "init_lora_weights",
    "base_model_name_or_path",
    "revision",
    "peft_version",
    "auto_mapping",
    "inference_mode",
    "lora_dropout",
    "runtime_config",
    "fan_in_fan_out",
    "megatron_core",
    "qalora_group_size",
    "ensure_weight_tying",
    "loftq_config",
    "eva_config",
    "corda_config",
    "astra_config",
    "lora_ga_config",
};

static bool is_among(const char *word, const char *const *words, size_t n)
{
    for (size_t i = 0; i < n; i++)
        if (strcmp(word, words[i]) == 0)
            return true;
    return false;
}

/* PEFT runs the initialisation again when it loads an adapter, and the others change the base. */
static status check_initialisation(const json_t *config, diag *err)
{
    static const char *const harmless[] = {"gaussian", "eva", "orthogonal", "mica", "nora"};
    const char *name = harmless[0];
    if (!json_is_boolean(json_member(config, "init_lora_weights")))
        TRY(config_text(config, "init_lora_weights", &name, err));
    if (is_among(name, harmless, COUNT_OF(harmless)))
        return OK;
    return diag_set(err, ERR_BAD_MODEL,
                    "init_lora_weights \"%.60s\" is not supported: such an adapter needs a changed "
                    "base; save it as plain LoRA, with path_initial_model_for_weight_conversion",
                    name);
}

/* PEFT takes {} for an option's config with all its defaults. */
static bool is_switched_on(const json_t *config, const char *key)
{
    return config_is_set(config, key) || json_is_object(json_member(config, key));
}

status peft_config_check(const json_t *config, diag *err)
{
    TRY(config_require(config, "peft_type", err));
    TRY(config_expect_text(config, "peft_type", "LORA", err));
    TRY(config_expect_text(config, "task_type", "CAUSAL_LM", err));
    TRY(config_expect_text(config, "bias", "none", err));
    TRY(check_initialisation(config, err));
    for (size_t i = 0; i < COUNT_OF(unbuilt); i++)
        if (is_switched_on(config, unbuilt[i].key))
            return diag_set(err, ERR_BAD_MODEL,
                            "%s is not supported: it asks for %s; merge the adapter into its base, "
                            "as PEFT's merge_and_unload does",
                            unbuilt[i].key, unbuilt[i].what);
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)config, key, value)
        if (is_switched_on(config, key) && !is_among(key, known_keys, COUNT_OF(known_keys)))
            return diag_set(
                err, ERR_BAD_MODEL,
                "%.100s is not supported: it is switched on, and is no part of plain LoRA", key);
    return OK;
}

/* ---- Which modules ---- */

/* Sets matches[i] for each module whose whole path the regex matches. */
static status match_regex(span regex, const peft_module *modules, size_t n, bool *matches,
                          diag *err)
{
    grammar_builder *b = grammar_builder_new();
    const dfa *whole = regex_whole(b, regex_parse(b, regex));
    status s = builder_status(b, err);
    for (size_t i = 0; i < n; i++)
        matches[i] = s == OK && dfa_matches(whole, span_of(modules[i].path));
    grammar_builder_free(b);
    return s;
}

static bool lists_ending_of(const json_t *names, const char *path)
{
    for (const char *dot = path; (dot = strchr(dot, '.'));)
        if (json_lists(names, ++dot))
            return true;
    return false;
}

static bool is_in_layers(const json_t *layers, int32_t layer)
{
    size_t i;
    const json_t *each;
    json_array_foreach (layers, i, each)
        if (json_number_value(each) == layer)
            return true;
    return json_is_number(layers) ? json_number_value(layers) == layer : !json_array_size(layers);
}

/* Whether it can tell which modules `names` stands for: a list of endings, or a regex. */
static bool match_names(const json_t *names, const json_t *layers, const peft_module *modules,
                        size_t n, bool *matches)
{
    diag unreadable;
    if (json_is_string(names))
        return !span_is(json_span(names), "all-linear") &&
               match_regex(json_span(names), modules, n, matches, &unreadable) == OK;
    for (size_t i = 0; i < n; i++)
        matches[i] =
            json_lists(names, modules[i].path) ||
            (lists_ending_of(names, modules[i].path) && is_in_layers(layers, modules[i].layer));
    return true;
}

static status check_one_or_list(const json_t *config, const char *key, json_type type,
                                const char *what, diag *err)
{
    const json_t *value = json_member(config, key), *each;
    bool is_sound = !value || json_is_array(value) || json_typeof(value) == type;
    size_t i;
    json_array_foreach (value, i, each)
        is_sound &= json_typeof(each) == type;
    return is_sound ? OK
                    : diag_set(err, ERR_BAD_MODEL, "%s must be %s, or a list of them", key, what);
}

static status find_targets(const json_t *config, peft_module *modules, size_t n, diag *err)
{
    TRY(config_require(config, "target_modules", err));
    TRY(check_one_or_list(config, "target_modules", JSON_STRING, "a string", err));
    TRY(check_one_or_list(config, "exclude_modules", JSON_STRING, "a string", err));
    TRY(check_one_or_list(config, "layers_to_transform", JSON_REAL, "a number", err));
    bool *named = mem_new(2 * n + 1, sizeof *named), *excluded = named + n;
    bool knows_named = match_names(json_member(config, "target_modules"),
                                   json_member(config, "layers_to_transform"), modules, n, named);
    bool knows_excluded =
        match_names(json_member(config, "exclude_modules"), NULL, modules, n, excluded);
    for (size_t i = 0; i < n; i++)
        modules[i].targeting = excluded[i] || (knows_named && !named[i]) ? NOT_TARGETED
                               : knows_named && knows_excluded           ? TARGETED
                                                                         : PERHAPS_TARGETED;
    free(named);
    return OK;
}

/* ---- Ranks and scales ---- */

/* Gives each module the value of the first of `patterns` that matches its path from some dot on. */
static status match_patterns(const json_t *patterns, const peft_module *modules, size_t n,
                             double *values, diag *err)
{
    bool *matches = mem_new(2 * n + 1, sizeof *matches), *settled = matches + n;
    status s = OK;
    const char *pattern;
    json_t *value;
    json_object_foreach ((json_t *)patterns, pattern, value) {
        char *regex = str_format("(.*\\.)?(%s)", pattern);
        s = json_is_number(value) ? match_regex(span_of(regex), modules, n, matches, err)
                                  : diag_set(err, ERR_BAD_MODEL, "it must be a number");
        free(regex);
        if (s != OK) {
            diag_prefix(err, "\"%.100s\"", pattern);
            s = err->code = ERR_BAD_MODEL;
            break;
        }
        for (size_t i = 0; i < n; i++) {
            if (matches[i] && !settled[i])
                values[i] = json_number_value(value);
            settled[i] |= matches[i];
        }
    }
    free(matches);
    return s;
}

static status read_setting(const json_t *config, const char *key, double usual,
                           const char *patterns_key, const peft_module *modules, size_t n,
                           double *values, diag *err)
{
    TRY(config_real(config, key, &usual, err));
    for (size_t i = 0; i < n; i++)
        values[i] = usual;
    const json_t *patterns = json_member(config, patterns_key);
    if (patterns && (!json_is_object(patterns) || json_object_size(patterns) > PEFT_MAX_PATTERNS))
        return diag_set(err, ERR_BAD_MODEL, "%s must be an object of at most %d members",
                        patterns_key, PEFT_MAX_PATTERNS);
    return match_patterns(patterns, modules, n, values, err) == OK
               ? OK
               : diag_prefix(err, "%s", patterns_key);
}

static status set_scale(peft_module *m, double rank, double alpha, bool is_stabilised, diag *err)
{
    if (!(rank >= 1 && rank <= MAX_RANK) || rank != floor(rank))
        return diag_set(
            err, ERR_BAD_MODEL,
            "r or rank_pattern gives %s the rank %g; it must be a whole number from 1 to %d",
            m->path, rank, MAX_RANK);
    m->rank = (int32_t)rank;
    m->scale = (float)(alpha / (is_stabilised ? sqrt(rank) : rank));
    if (!isfinite(m->scale))
        return diag_set(err, ERR_BAD_MODEL,
                        "lora_alpha or alpha_pattern gives %s a scale that is not finite", m->path);
    return OK;
}

status peft_config_apply(const json_t *config, peft_module *modules, size_t n, diag *err)
{
    bool is_stabilised = false;
    TRY(config_switch(config, "use_rslora", &is_stabilised, err));
    TRY(find_targets(config, modules, n, err));
    double *ranks = mem_new(2 * n + 1, sizeof *ranks), *alphas = ranks + n;
    status s = read_setting(config, "r", DEFAULT_RANK, "rank_pattern", modules, n, ranks, err);
    if (s == OK)
        s = read_setting(config, "lora_alpha", DEFAULT_ALPHA, "alpha_pattern", modules, n, alphas,
                         err);
    for (size_t i = 0; s == OK && i < n; i++)
        if (modules[i].targeting != NOT_TARGETED)
            s = set_scale(&modules[i], ranks[i], alphas[i], is_stabilised, err);
    free(ranks);
    return s;
}
