#include "library/flags/service_flags.h"

#include "base/env.h"
#include "base/file.h"
#include "base/utf8.h"
#include "library/flags/engine_flags.h"
#include "library/flags/model_sources.h"
#include "library/flags/selection_flags.h"

enum { LEAST_REQUEST_MEMORY = 16 << 20, TEMPLATE_FILE_MAX_BYTES = 1 << 20 };

#define MODEL_HELP "a folder, or org/name[@revision] on the Hugging Face hub; an adapter too"
#define NAME_HELP "the model's name in the API (default: its hub name, or its folder's)"
#define POLICIES_HELP "sampling policies, and the routes to them"

const flag model_flags[] = {
    {.name = "model", .letter = 'm', .value = "MODEL", .help = MODEL_HELP},
    {.name = "policies", .value = "FILE", .help = POLICIES_HELP},
    {0},
};

const flag model_name_flags[] = {
    {.name = "served-model-name", .value = "NAME", .help = NAME_HELP},
    {0},
};

const flag several_models_flags[] = {
    {"model", "MODEL", MODEL_HELP "; may be repeated", .letter = 'm', .repeats = true},
    {"served-model-name", "NAME", NAME_HELP "; once for each model, in order, or several for one",
     .repeats = true},
    {.name = "policies", .value = "FILE", .help = POLICIES_HELP},
    {0},
};

const flag adapter_flags[] = {
    {"lora-modules", "NAME=MODEL",
     "an adapter, which a request's `model` chooses by NAME; may be repeated", .repeats = true},
    {0},
};

const flag template_flags[] = {
    {.name = "chat-template",
     .value = "FILE",
     .help = "a Jinja template, or its text, to use in place of the model's"},
    {0},
};

const flag recorder_flags[] = {
    {.name = "signing-key",
     .value = "FILE",
     .help = "an Ed25519 private key in PEM (default: one that the store makes)"},
    {.name = "root-key",
     .value = "URI",
     .help = "a P-256 key that vouches for the log's: a PEM file, or pkcs11:..."},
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
    {.name = "max-model-len",
     .value = "N",
     .help = "tokens in a prompt and its output (default: the model's, if the KV cache holds it)"},
    {.name = "max-tokens", .value = "N", .help = "a ceiling on each choice (default: none)"},
    {.name = "default-seed",
     .value = "N",
     .help = "for tests: the seed of requests that have none (default: drawn for each)"},
    {.name = "template-date",
     .value = "DATE",
     .help = "for tests: the day that templates see, unless a policy says (default: now)"},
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
    TRY(args_int(a, "max-model-len", 1, INT32_MAX, &config->engine.max_context, err));
    config->fixed.has_seed = args_has(a, "default-seed");
    TRY(args_int(a, "default-seed", 0, INT32_MAX, &config->fixed.seed, err));
    TRY(args_time(a, "template-date", &config->fixed.date_ms, err));
    return args_int(a, "max-tokens", 1, INT32_MAX, &config->max_tokens, err);
}

/* As vLLM does, it takes what is no file for a template if it has a brace or a line break. */
static status read_template(const char *given, buf *text, diag *err)
{
    if (!is_file(given) && strpbrk(given, "{}\n"))
        buf_add_text(text, given);
    else
        TRY(file_read(given, TEMPLATE_FILE_MAX_BYTES, text, err));
    span source = buf_span(text);
    TRY(utf8_check("it", source, err));
    if (!span_trim(skip_byte_order_mark(source), " \t\r\n").n || strlen(source.at) < source.n)
        return diag_set(err, ERR_BAD_INPUT, "it is empty, or has a NUL");
    return chat_template_check(source, err);
}

status chat_template_from_args(const args *a, char **out, diag *err)
{
    buf text = {0};
    const char *given = args_text(a, "chat-template");
    status s = given ? read_template(given, &text, err) : OK;
    *out = given && s == OK ? buf_release(&text) : NULL;
    buf_free(&text);
    return s == OK ? OK : diag_prefix(err, "--chat-template");
}

static status read_flags(const args *a, service_config *config, diag *err)
{
    engine_config callers = config->engine;
    TRY(engine_config_from_args(a, &config->engine, err));
    config->engine.max_context = callers.max_context;
    config->engine.sweep = callers.sweep;
    config->engine.gpu_share = callers.gpu_share;
    TRY(container_from_args(a, &config->container, err));
    TRY(args_size(a, "max-request-memory", LEAST_REQUEST_MEMORY, &config->request_memory, err));
    config->signing_key = args_text(a, "signing-key");
    TRY(key_options_from_args(a, &config->content_keys, err));
    config->root_key = args_text(a, "root-key");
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
    char *store = NULL, *template = NULL;
    model_sources models;
    *out = NULL;
    status s = model_sources_read(a, &models, err);
    if (s == OK)
        s = read_flags(a, &config, err);
    if (s == OK)
        s = chat_template_from_args(a, &template, err);
    if (s == OK)
        s = store_folder_from_args(a, &store, err);
    if (s == OK)
        s = model_sources_locate(a, &models, &(known_models){store, config.policies, NULL},
                                 config.progress, err);
    if (s == OK) {
        vec_foreach (model_source, each, &models.list)
            each->chat_template = template;
        config.models = models.list.at;
        config.n_models = models.list.n;
        config.store = store;
        s = service_open(&config, out, err);
    }
    policy_file_release(config.policies);
    model_sources_free(&models);
    free(store);
    free(template);
    return s;
}
