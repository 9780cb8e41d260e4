/* Opening and closing a service, and changing its policies. */
#include "service/service.h"

#include <stdio.h>

#include "audit/store/store.h"
#include "base/json_write.h"
#include "base/utf8.h"
#include "service/hub/cache.h"
#include "service/state.h"

enum { LARGE_FINISHERS = 4, THREADS_BYTES = 4 << 20 };

static void describe(service *p, const service_config *config)
{
    const loaded_model *m = &p->loaded;
    p->model_name = str_copy(config->model_name ? config->model_name : loaded_model_name(m));
    p->container_digest = str_copy(config->container.digest);
    container_image container = {p->container_digest, config->container.source};
    p->runtime = provenance_runtime(&p->loaded, container, &p->model_digest);
    jw_object(&p->provenance, NULL);
    provenance_write(&p->provenance, &p->loaded, container);
    snprintf(p->system_fingerprint, sizeof p->system_fingerprint, "%s-%.12s", p->runtime.arithmetic,
             digest_hex(m->model->digest).text);
    p->limits = (api_limits){engine_context(p->loaded.engine), config->max_tokens};
}

static status open_recorder(service *p, const service_config *config, diag *err)
{
    buf manifest = {0};
    manifest_write(&manifest, &p->loaded, config->container);
    audit_options options = {.folder = config->store,
                             .signing_key = config->signing_key,
                             .manifest = buf_span(&manifest),
                             .model = p->model_digest.text};
    status s = audit_writer_open(&options, &p->recorder, err);
    buf_free(&manifest);
    return s == OK ? audit_lookup_open(config->store, &p->lookup, err) : s;
}

/* A folder elsewhere may be laid out as a snapshot is, but no replay searches there. */
static bool is_in_hub_cache(const loaded_model *m)
{
    str_list snapshots = {0};
    diag no_cache;
    if (m->hub_name)
        cache_list_snapshots(&snapshots, &no_cache);
    bool found = false;
    char real[PATH_MAX];
    for (size_t i = 0; !found && i < snapshots.n; i++)
        found = realpath(snapshots.at[i], real) && strcmp(real, m->model->folder) == 0;
    str_list_free(&snapshots);
    return found;
}

static bool keeps_model(const loaded_model *m, const service_config *config)
{
    if (config->model_archive)
        return true;
    return config->store && config->keeps != KEEP_NO_MODEL &&
           (config->keeps == KEEP_EVERY_MODEL || !is_in_hub_cache(m));
}

static status keep_model(const service *p, const service_config *config, diag *err)
{
    if (!p->kept || kept_model_save(p->kept, config->progress, err) == OK)
        return OK;
    return diag_prefix(err,
                       "cannot keep the model for replay (--model-archive names another place, "
                       "and --no-model-archive does without)");
}

static status open_parts(service *p, const service_config *config, diag *err)
{
    engine_config settings = config->engine;
    settings.callers_memory += THREADS_BYTES + (config->store ? AUDIT_WRITER_CACHE_BYTES : 0);
    TRY(loaded_model_open(config->model_folder, &settings, &p->loaded, err));
    describe(p, config);
    if (keeps_model(&p->loaded, config))
        p->kept = kept_model_new(p->loaded.model, config->model_archive, config->store);
    /* A migration shuts the older release out, so what may fail comes before it. */
    if (config->policies)
        TRY(policy_file_check_runtime(config->policies, &p->runtime, err));
    if (p->kept && config->store && store_awaits_migration(config->store))
        TRY(keep_model(p, config, err));
    if (config->store)
        TRY(open_recorder(p, config, err));
    TRY(keep_model(p, config, err)); /* only now can no expiry drop it */
    if (config->policies)
        TRY(service_set_policies(p, config->policies, "given at start", err));
    p->memory = request_memory_new(&p->loaded, config->request_memory);
    TRY(workers_start("large-answers", 1, LARGE_FINISHERS, &p->large_finishers, err));
    return workers_start("answers", 1, 1, &p->small_finishers, err);
}

status service_open(const service_config *config, service **out, diag *err)
{
    service *p = mem_new(1, sizeof *p);
    pthread_mutex_init(&p->changing_policies, NULL);
    pthread_mutex_init(&p->lock, NULL);
    pthread_cond_init(&p->emptied, NULL);
    LIST_INIT(&p->in_flight);
    status s = open_parts(p, config, err);
    if (s != OK)
        service_close(p);
    *out = s == OK ? p : NULL;
    return s;
}

static void end_requests(service *p)
{
    service_cancel_all(p);
    engine_hold(p->loaded.engine, false);
    pthread_mutex_lock(&p->lock);
    while (!LIST_EMPTY(&p->in_flight))
        pthread_cond_wait(&p->emptied, &p->lock);
    pthread_mutex_unlock(&p->lock);
}

void service_close(service *p)
{
    if (!p)
        return;
    if (p->small_finishers)
        end_requests(p);
    workers_stop(p->small_finishers);
    workers_stop(p->large_finishers);
    audit_lookup_close(p->lookup);
    audit_writer_close(p->recorder);
    kept_model_free(p->kept);
    loaded_model_close(&p->loaded);
    request_memory_free(&p->memory);
    policy_file_release(p->policies);
    pthread_cond_destroy(&p->emptied);
    pthread_mutex_destroy(&p->lock);
    pthread_mutex_destroy(&p->changing_policies);
    buf_free(&p->provenance);
    free(p->container_digest);
    free(p->model_name);
    free(p);
}

const loaded_model *service_model(const service *p)
{
    return &p->loaded;
}

const char *service_model_name(const service *p)
{
    return p->model_name;
}

status service_check_model(const service *p, const char *name, const char *alias, diag *err)
{
    if (strcmp(name, p->model_name) == 0 || strcmp(name, alias) == 0)
        return OK;
    buf shown = {0};
    utf8_add_lossy(&shown, (span){name, strnlen(name, 200)}, true);
    diag_field(err, "model", "there is no model \"%s\"; this server has \"%s\"",
               buf_span(&shown).at, p->model_name);
    buf_free(&shown);
    return diag_because(err, REASON_UNKNOWN_MODEL);
}

audit_writer *service_recorder(const service *p)
{
    return p->recorder;
}

audit_lookup *service_lookup(const service *p)
{
    return p->lookup;
}

kept_model *service_kept_model(const service *p)
{
    return p->kept;
}

const request_memory *service_memory(const service *p)
{
    return &p->memory;
}

static status record_policies(service *p, const policy_file *file, const char *why, diag *err)
{
    VEC(audit_policy) defined = {0};
    for (size_t i = 0; i < policy_file_count(file); i++) {
        const policy *each = policy_file_at(file, i);
        vec_push(&defined, (audit_policy){policy_id(each), policy_digest(each)});
    }
    status s =
        audit_record_policies(p->recorder, policy_file_text(file), defined.at, defined.n, why, err);
    vec_free(&defined);
    return s;
}

/* Only the holder of `changing_policies` writes p->policies, so it may read that unlocked. */
static status swap_policies(service *p, policy_file *file, const char *why, diag *err)
{
    policy_file *previous = p->policies;
    TRY(policy_file_check_runtime(file, &p->runtime, err));
    if (previous)
        TRY(policy_file_check_versions(previous, file, err));
    if (p->recorder)
        TRY(record_policies(p, file, why, err));
    pthread_mutex_lock(&p->lock);
    p->policies = policy_file_retain(file);
    pthread_mutex_unlock(&p->lock);
    policy_file_release(previous);
    return OK;
}

status service_set_policies(service *p, policy_file *file, const char *why, diag *err)
{
    pthread_mutex_lock(&p->changing_policies);
    status s = swap_policies(p, file, why, err);
    pthread_mutex_unlock(&p->changing_policies);
    return s;
}

policy_file *service_policies(service *p)
{
    pthread_mutex_lock(&p->lock);
    policy_file *file = p->policies ? policy_file_retain(p->policies) : NULL;
    pthread_mutex_unlock(&p->lock);
    return file;
}
