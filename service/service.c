/* Opening and closing a service, and changing its policies. */
#include "service/service.h"

#include <limits.h>

#include "audit/store/store.h"
#include "service/hub/cache.h"
#include "service/state.h"

enum { LARGE_FINISHERS = 4, THREADS_BYTES = 4 << 20 };

static status open_recorder(service *p, const service_config *config, diag *err)
{
    buf manifests[SERVICE_MAX_SERVED] = {0};
    audit_model models[SERVICE_MAX_SERVED];
    for (size_t i = 0; i < p->models.n; i++) {
        const model_labels *digests = &p->models.at[i].digests;
        manifest_write(&manifests[i], &p->models.at[i].loaded, config->container);
        models[i] = (audit_model){digests->whole.text, buf_span(&manifests[i]), digests->base.text,
                                  digests->adapter.text};
    }
    audit_options options = {.folder = config->store,
                             .signing_key = config->signing_key,
                             .root_key = config->root_key,
                             .models = models,
                             .n_models = p->models.n,
                             .keys = &config->content_keys};
    status s = audit_writer_open(&options, &p->recorder, err);
    for (size_t i = 0; i < p->models.n; i++)
        buf_free(&manifests[i]);
    return s == OK ? audit_lookup_open(config->store, &config->content_keys, &p->lookup, err) : s;
}

/* A folder elsewhere may be laid out as a snapshot is, but no replay searches there. */
static bool is_in_hub_cache(const char *folder)
{
    str_list snapshots = {0};
    diag no_cache;
    if (strstr(folder, "/snapshots/"))
        cache_list_snapshots(&snapshots, &no_cache);
    bool found = false;
    char real[PATH_MAX];
    for (size_t i = 0; !found && i < snapshots.n; i++)
        found = realpath(snapshots.at[i], real) && strcmp(real, folder) == 0;
    str_list_free(&snapshots);
    return found;
}

/* NULL where no copy is wanted. */
static kept_model *copy_of(const char *folder, const model_files *files,
                           const service_config *config)
{
    bool keeps =
        config->model_archive || (config->store && config->keeps != KEEP_NO_MODEL &&
                                  (config->keeps == KEEP_EVERY_MODEL || !is_in_hub_cache(folder)));
    return keeps ? kept_model_new(folder, files, config->model_archive, config->store) : NULL;
}

static status keep_models(const service *p, const service_config *config, diag *err)
{
    vec_foreach (const served_model, m, &p->models)
        for (size_t i = 0; i < KEPT_PARTS; i++)
            if (m->kept[i] && kept_model_save(m->kept[i], config->progress, err) != OK)
                return diag_prefix(err, "cannot keep the model for replay (--model-archive names "
                                        "another place, and --no-model-archive does without)");
    return OK;
}

static status open_models(service *p, const service_config *config, diag *err)
{
    engine_config settings = config->engine;
    settings.callers_memory += THREADS_BYTES + (config->store ? AUDIT_WRITER_CACHE_BYTES : 0);
    TRY(model_set_open(config->models, config->n_models, &settings, config->container, &p->models,
                       err));
    vec_foreach (served_model, m, &p->models) {
        const loaded_adapter *a = m->loaded.adapter;
        if (m->leads)
            m->kept[KEPT_BASE] = copy_of(m->loaded.model->folder, &m->loaded.model->files, config);
        if (a)
            m->kept[KEPT_ADAPTER] = copy_of(a->source.folder, &a->source.files, config);
    }
    return OK;
}

static status check_requirements(const service *p, const policy_file *file, diag *err)
{
    policy_runtime runtimes[SERVICE_MAX_SERVED];
    for (size_t i = 0; i < p->models.n; i++)
        runtimes[i] = p->models.at[i].runtime;
    return policy_file_check_runtimes(file, runtimes, p->models.n, err);
}

static status open_parts(service *p, const service_config *config, diag *err)
{
    p->max_tokens = config->max_tokens;
    p->fixed = config->fixed;
    p->has_seed = config->seed != NULL;
    p->seed = config->seed ? *config->seed : 0;
    TRY(open_models(p, config, err));
    /* A migration shuts the older release out, so what may fail comes before it. */
    if (config->policies)
        TRY(check_requirements(p, config->policies, err));
    if (config->store && store_awaits_migration(config->store))
        TRY(keep_models(p, config, err));
    if (config->store)
        TRY(open_recorder(p, config, err));
    TRY(keep_models(p, config, err)); /* only now can no expiry drop them */
    if (config->policies)
        TRY(service_set_policies(p, config->policies, "given at start", err));
    p->memory = request_memory_new(&p->models, config->request_memory);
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
    vec_foreach (const loaded_model, base, &p->models.bases)
        engine_hold(base->engine, false);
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
    model_set_close(&p->models);
    request_memory_free(&p->memory);
    policy_file_release(p->policies);
    pthread_cond_destroy(&p->emptied);
    pthread_mutex_destroy(&p->lock);
    pthread_mutex_destroy(&p->changing_policies);
    free(p);
}

const model_set *service_models(const service *p)
{
    return &p->models;
}

const loaded_model *service_model(const service *p)
{
    return &p->models.at[0].loaded;
}

const char *service_model_name(const service *p)
{
    return p->models.at[0].name;
}

audit_writer *service_recorder(const service *p)
{
    return p->recorder;
}

audit_lookup *service_lookup(const service *p)
{
    return p->lookup;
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
    TRY(check_requirements(p, file, err));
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

api_fixtures service_fixtures(const service *p)
{
    return p->fixed;
}

policy_file *service_policies(service *p)
{
    pthread_mutex_lock(&p->lock);
    policy_file *file = p->policies ? policy_file_retain(p->policies) : NULL;
    pthread_mutex_unlock(&p->lock);
    return file;
}
