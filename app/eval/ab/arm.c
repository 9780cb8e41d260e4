#include "app/eval/ab/arm.h"

#include <unistd.h>

#include "base/file.h"
#include "base/http/client.h"
#include "base/json_read.h"
#include "base/json_write.h"
#include "kernels_fast/fast.h"

/* A template that prints the date must not change the prompt at midnight, or on resuming. */
#define TEMPLATE_DATE "2026-01-01"

/* What follows "key=" in `text`; NULL if it starts otherwise, or nothing follows. */
static const char *value_of(const char *text, const char *key)
{
    size_t n = strlen(key);
    return strncmp(text, key, n) == 0 && text[n] == '=' && text[n + 1] ? text + n + 1 : NULL;
}

static status parse_operation(const char *name, unsigned *mask, diag *err)
{
    buf known = {0};
    *mask = 0;
    for (unsigned i = 0; i < FAST_OPERATIONS; i++) {
        *mask |= strcmp(name, fast_operations[i]) == 0 ? 1u << i : 0;
        buf_printf(&known, "%s%s", i ? ", " : "", fast_operations[i]);
    }
    status s = *mask ? OK
                     : diag_set(err, ERR_BAD_INPUT, "\"%s\" is not one of the fast operations: %s",
                                name, known.at);
    buf_free(&known);
    return s;
}

static status parse_policy(const char *id, const policy_file *file, ab_arm *arm, diag *err)
{
    if (!file)
        return diag_set(err, ERR_BAD_INPUT, "the arm %s needs --policies FILE", arm->name);
    arm->rules = policy_file_find(file, id);
    if (!arm->rules)
        return diag_set(err, ERR_BAD_INPUT, "--policies has no \"%s\"; name one as NAME@VERSION",
                        id);
    return OK;
}

/* The caller frees it. */
static char *without_password(const char *name)
{
    const char *url = value_of(name, "url");
    if (!url && !strstr(name, "://"))
        return str_copy(name);
    char *shown = http_url_shown(url ? url : name);
    char *whole = str_format("%s%s", url ? "url=" : "", shown);
    free(shown);
    return whole;
}

status ab_arm_parse(const char *text, const ab_setting *setting, ab_arm *out, diag *err)
{
    size_t lead = strcspn(text, ":=");
    bool labelled = text[lead] == ':' && !is_http_url(text);
    const char *name = labelled ? text + lead + 1 : text, *value;
    *out = (ab_arm){.name = without_password(name),
                    .label = labelled ? mem_copy(text, lead) : NULL,
                    .typed = str_copy(name),
                    .engine = setting->engine};
    backend_options *kernels = &out->engine.backend;
    name = out->typed;
    if ((value = value_of(name, "fast")))
        return parse_operation(value, &kernels->fast, err);
    if ((value = value_of(name, "policy")))
        return parse_policy(value, setting->policies, out, err);
    if ((out->model = value_of(name, "model")))
        return OK;
    if (strcmp(name, "invariant") == 0)
        kernels->fast = 0;
    else if (strcmp(name, "fast") == 0)
        kernels->fast = FAST_ALL;
    else if ((value = value_of(name, "arithmetic")))
        kernels->arithmetic = value;
    else if ((out->target = value_of(name, "url")))
        out->kind = ARM_URL;
    else if ((out->target = value_of(name, "saved")))
        out->kind = ARM_SAVED;
    else
        return diag_set(err, ERR_BAD_INPUT,
                        "unknown arm \"%s\"; use invariant, fast, fast=OPERATION, arithmetic=NAME, "
                        "policy=ID, model=MODEL, url=URL or saved=DIR",
                        out->name);
    return OK;
}

/* A file that gives every request the arm's policy, or an empty one, with the date pinned. */
static status pin_policy(const policy *rules, policy_file **out, diag *err)
{
    const char *id = rules ? policy_id(rules) : "ab@1";
    json_t *entry = rules ? json_deep_copy(policy_resolved(rules)) : json_object();
    if (!json_member(entry, "template_date"))
        json_object_set_new(entry, "template_date", json_string(TEMPLATE_DATE));
    if (!json_member(entry, "owner"))
        json_object_set_new(entry, "owner", json_string("verbatim"));
    json_t *file = json_pack("{s:i,s:{s:o},s:{s:[{s:s,s:i}]}}", "format", 1, "policies", id, entry,
                             "routes", "default", "policy", id, "weight", 100);
    buf text = {0};
    jw_value(&text, NULL, file);
    status s = policy_file_parse(buf_span(&text), out, err);
    buf_free(&text);
    json_decref(file);
    return s;
}

/* Its only client is the experiment, which no limit should hold back. */
static status serve_on_loopback(ab_arm *arm, diag *err)
{
    enum { PATIENCE_SECONDS = 24 * 60 * 60 };
    server_config config = {.service = arm->service, .limits = server_default_limits};
    config.limits.http.connections = config.limits.queue = 2 * CLIENT_MAX_LOAD;
    config.limits.http.idle_seconds = config.limits.request_seconds = PATIENCE_SECONDS;
    config.limits.drain_seconds = 0;
    http_address address;
    status s = http_address_bind("http", "127.0.0.1", 0, true, &address, err);
    if (s == OK)
        s = server_start(&config, &address.fd, &arm->server, err);
    if (address.fd >= 0)
        close(address.fd);
    TRY(s);
    return client_remote(address.url, service_model_name(arm->service), &arm->client, err);
}

static status open_local(ab_arm *arm, const ab_setting *setting, diag *err)
{
    service_config config = {
        .models = &(model_source){.at = arm->location}, .n_models = 1, .engine = arm->engine};
    TRY(pin_policy(arm->rules, &config.policies, err));
    status s = service_open(&config, &arm->service, err);
    policy_file_release(config.policies);
    TRY(s);
    if (setting->over_http)
        return serve_on_loopback(arm, err);
    arm->client = client_local(arm->service);
    return OK;
}

/* Less the KV cache's size, whose default follows free memory and would forbid resuming. */
static status describe_engine(buf *out, const ab_arm *arm, diag *err)
{
    const loaded_model *loaded = service_model(arm->service);
    weight_summary weights;
    TRY(loaded_model_summarise(loaded, &weights, err));
    buf text = {0};
    json_t *manifest = NULL;
    diag never;
    manifest_write(&text, loaded, (container_image){0});
    json_parse(buf_span(&text), 0, &manifest, &never);
    json_t *configuration = json_member(manifest, "configuration");
    json_object_del(configuration, "kv_tokens");
    json_object_del(configuration, "max_context");

    jw_text(out, "mode", arm->engine.backend.fast ? "fast" : "invariant");
    jw_text(out, "model_digest", digest_label(loaded_model_digest(loaded)).text);
    if (loaded->adapter)
        jw_text(out, "adapter_digest", model_labels_of(loaded).adapter.text);
    jw_text(out, "weights", weights.format);
    static const char *const copied[] = {"arithmetic", "device",    "processor",
                                         "version",    "commit",    "compiler",
                                         "cuda",       "libraries", "configuration"};
    for (size_t i = 0; i < COUNT_OF(copied); i++)
        jw_value(out, copied[i], json_member(manifest, copied[i]));
    jw_text(out, "policy", arm->rules ? policy_id(arm->rules) : NULL);
    jw_text(out, "policy_digest", arm->rules ? digest_label(policy_digest(arm->rules)).text : NULL);
    json_decref(manifest);
    buf_free(&text);
    return OK;
}

static status start_results(ab_arm *arm, const char *path, const ab_design *d, diag *err)
{
    buf text = {0};
    jw_object(&text, NULL);
    jw_int(&text, "format", 1);
    jw_text(&text, "name", arm->name);
    jw_text(&text, "label", arm->label);
    jw_text(&text, "prompts", digest_label(ab_prompts_digest(d)).text);
    jw_ints(&text, "tiers", d->tiers.at, d->tiers.n);
    jw_int(&text, "repeats", d->repeats);
    jw_int(&text, "rounds", d->rounds);
    jw_int(&text, "filler_tokens", d->filler_tokens);
    jw_text(&text, "transport", arm->service && !arm->server ? "in-process" : "http");
    jw_text(&text, "model", client_model_name(arm->client));
    status s = arm->service ? describe_engine(&text, arm, err) : OK;
    jw_object_end(&text);
    json_t *header;
    if (s == OK)
        s = json_parse(buf_span(&text), JSON_KEEP_LONG, &header, err);
    buf_free(&text);
    return s == OK ? ab_results_start(&arm->results, header, path, d, err) : s;
}

static char *file_of(const char *folder, size_t position)
{
    return str_format("%s/%c.jsonl", folder, (int)('a' + position));
}

/* A folder gives the arm that stood in the same position, or else its first. */
static status load_saved(ab_arm *arm, size_t position, const ab_design *d, diag *err)
{
    if (!is_folder(arm->target))
        return ab_results_load(&arm->results, arm->target, d, err);
    char *same = file_of(arm->target, position), *first = file_of(arm->target, 0);
    status s = ab_results_load(&arm->results, is_file(same) ? same : first, d, err);
    free(same);
    free(first);
    return s;
}

status ab_arm_start(ab_arm *arm, const ab_setting *setting, diag *err)
{
    if (arm->kind == ARM_URL)
        return client_remote(arm->target, setting->remote_model, &arm->client, err);
    return arm->kind == ARM_LOCAL ? open_local(arm, setting, err) : OK;
}

status ab_arm_open_results(ab_arm *arm, size_t position, const ab_setting *setting, diag *err)
{
    arm->results.mode = setting->out_mode;
    if (arm->kind == ARM_SAVED)
        return load_saved(arm, position, setting->design, err);
    char *path = setting->out ? file_of(setting->out, position) : NULL;
    status s = start_results(arm, path, setting->design, err);
    free(path);
    return s;
}

void ab_arm_stop(ab_arm *arm)
{
    client_free(arm->client);
    server_stop(arm->server);
    service_close(arm->service);
    arm->client = NULL;
    arm->server = NULL;
    arm->service = NULL;
}

void ab_arm_close(ab_arm *arm)
{
    ab_arm_stop(arm);
    ab_results_free(&arm->results);
    free(arm->name);
    free(arm->label);
    free(arm->typed);
    model_location_free(&arm->location);
}

bool ab_arm_is_invariant(const ab_arm *arm)
{
    return strcmp(ab_results_fact(&arm->results, "mode"), "invariant") == 0;
}

const char *ab_arm_operation(const ab_arm *arm)
{
    return value_of(ab_results_fact(&arm->results, "name"), "fast");
}
