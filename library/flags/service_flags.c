#include "library/flags/service_flags.h"

#include "base/env.h"
#include "library/flags/engine_flags.h"
#include "library/flags/selection_flags.h"

enum { LEAST_REQUEST_MEMORY = 16 << 20 };

const flag model_flags[] = {
    {.name = "model",
     .letter = 'm',
     .value = "MODEL",
     .help = "a folder, or org/name[@revision] on the Hugging Face hub"},
    {.name = "policies", .value = "FILE", .help = "sampling policies, and the routes to them"},
    {0},
};

const flag recorder_flags[] = {
    {.name = "signing-key",
     .value = "FILE",
     .help = "an Ed25519 private key in PEM (default: one that the store makes)"},
    {.name = "model-archive",
     .value = "DIR",
     .help = "keep the model there, not in the store (default: $VERBATIM_MODEL_ARCHIVE)"},
    {.name = "no-model-archive", .help = "keep no copy of the model, though a replay needs it"},
    {.name = "container-digest",
     .value = "DIGEST",
     .help = "this container's image, for receipts (default: $VERBATIM_CONTAINER_DIGEST)"},
    {0},
};

const flag memory_flags[] = {
    {.name = "max-request-memory",
     .value = "SIZE",
     .help = "for all requests in flight, such as 8G (default: up to a third of the machine's)"},
    {0},
};

const flag serving_flags[] = {
    {.name = "served-model-name",
     .value = "NAME",
     .help = "the model's name in the API (default: its hub name, or its folder's)"},
    {.name = "max-model-len",
     .value = "N",
     .help = "tokens in a prompt and its output (default: the model's, if the KV cache holds it)"},
    {.name = "max-tokens", .value = "N", .help = "a ceiling on each choice (default: none)"},
    {0},
};

/* An empty flag counts as unset, and hides the variable. */
static const char *flag_or_variable(const args *a, const char *name, const char *variable)
{
    const char *given = args_text(a, name);
    return !given ? env_text(variable) : *given ? given : NULL;
}

const char *model_archive_from_args(const args *a)
{
    return flag_or_variable(a, "model-archive", "VERBATIM_MODEL_ARCHIVE");
}

status container_from_args(const args *a, container_image *out, diag *err)
{
    *out = (container_image){0};
    const char *given = flag_or_variable(a, "container-digest", "VERBATIM_CONTAINER_DIGEST");
    if (!given)
        return OK;
    /* Runtimes report an image as NAME@sha256:HEX. */
    const char *at = strrchr(given, '@'), *text = at ? at + 1 : given;
    bool from_flag = args_has(a, "container-digest");
    digest parsed;
    if (!digest_parse(span_of(text), &parsed) || strcmp(text, digest_label(parsed).text) != 0)
        return diag_set(err, ERR_BAD_INPUT,
                        "%s is \"%s\", but must be sha256: and 64 lower-case hex digits",
                        from_flag ? "--container-digest" : "VERBATIM_CONTAINER_DIGEST", given);
    *out = (container_image){text, from_flag ? "flag" : "environment"};
    return OK;
}

status serving_from_args(const args *a, service_config *config, diag *err)
{
    config->model_name = args_text(a, "served-model-name");
    if (config->model_name && !*config->model_name)
        return diag_set(err, ERR_BAD_INPUT, "--served-model-name is empty");
    TRY(args_int(a, "max-model-len", 1, INT32_MAX, &config->engine.max_context, err));
    return args_int(a, "max-tokens", 1, INT32_MAX, &config->max_tokens, err);
}

static status read_flags(const args *a, service_config *config, diag *err)
{
    if (!args_has(a, "model"))
        return diag_set(err, ERR_BAD_INPUT, "name a model with -m: a folder, or org/name");
    engine_config callers = config->engine;
    TRY(engine_config_from_args(a, &config->engine, err));
    config->engine.max_context = callers.max_context;
    config->engine.sweep = callers.sweep;
    TRY(container_from_args(a, &config->container, err));
    TRY(args_size(a, "max-request-memory", LEAST_REQUEST_MEMORY, &config->request_memory, err));
    config->signing_key = args_text(a, "signing-key");
    if (args_has(a, "no-model-archive") && args_has(a, "model-archive"))
        return diag_set(err, ERR_BAD_INPUT, "give --model-archive or --no-model-archive, not both");
    config->keeps = args_has(a, "no-model-archive") ? KEEP_NO_MODEL
                    : config->keeps                 ? config->keeps
                                                    : KEEP_MODELS_OUTSIDE_THE_HUB_CACHE;
    config->model_archive = config->keeps ? model_archive_from_args(a) : NULL;
    const char *policies = args_text(a, "policies");
    return policies ? policy_file_read(policies, &config->policies, err) : OK;
}

status service_from_args(const args *a, service_config config, service **out, diag *err)
{
    char *folder = NULL, *store = NULL;
    *out = NULL;
    status s = read_flags(a, &config, err);
    if (s == OK)
        s = store_folder_from_args(a, &store, err);
    if (s == OK)
        s = known_models_resolve(&(known_models){store, config.policies, NULL},
                                 args_text(a, "model"), config.progress, &folder, err);
    if (s == OK) {
        config.model_folder = folder;
        config.store = store;
        s = service_open(&config, out, err);
    }
    policy_file_release(config.policies);
    free(folder);
    free(store);
    return s;
}
