#include "service/model_set.h"

#include <sys/stat.h>

#include "base/file.h"
#include "base/utf8.h"
#include "request/dialect/dialect.h"
#include "request/policy/field.h"
#include "service/hub/cache.h"

/* ---- Opening ---- */

/* A model that pools is done with a text after one pass, so it needs far less of a cache. */
enum { CACHE_PARTS_TO_GENERATE = 8, CACHE_PARTS_TO_POOL = 1 };

/* What is known of a model before its weights are read. */
typedef struct {
    const char *label; /* for messages */
    char *name, *folder;
    size_t bytes;
    int32_t positions, cache_parts;
} preview;

static size_t bytes_of_files(const model *m)
{
    size_t bytes = 0;
    struct stat info;
    for (size_t i = 0; i < m->files.n; i++)
        if (stat(path_format("%s/%s", m->folder, m->files.at[i].name).text, &info) == 0)
            bytes += (size_t)info.st_size;
    return bytes;
}

static status look_at(const model_source *source, preview *out, diag *err)
{
    loaded_model begun = {0};
    out->label = source->alias ? source->alias : source->folder;
    if (model_begin(source->folder, NULL, &begun.model, err) != OK)
        return diag_prefix(err, "cannot load %s", out->label);
    const model *m = begun.model;
    cache_identify(m->folder, &begun.hub_name, &begun.hub_commit);
    out->name = str_copy(source->name ? source->name : loaded_model_name(&begun));
    out->folder = str_copy(m->folder);
    out->bytes = bytes_of_files(m);
    out->positions = m->arch.max_positions;
    out->cache_parts = arch_pools(&m->arch) ? CACHE_PARTS_TO_POOL : CACHE_PARTS_TO_GENERATE;
    loaded_model_close(&begun);
    return OK;
}

static status refuse_twins(const preview *a, const preview *b, diag *err)
{
    return diag_set(err, ERR_BAD_INPUT, "%s and %s are the same model; give it once", a->label,
                    b->label);
}

static status check_distinct(const preview *a, const preview *b, diag *err)
{
    if (strcmp(a->folder, b->folder) == 0)
        return refuse_twins(a, b, err);
    if (strcmp(a->name, b->name) == 0)
        return diag_set(err, ERR_BAD_INPUT,
                        "%s and %s would both be called \"%s\"; give each model its own "
                        "--served-model-name",
                        a->label, b->label, a->name);
    return OK;
}

/* A GPU's free memory already lacks what the earlier engines took. A CPU's engine counts only its
 * own. */
static engine_config config_among(const preview *all, size_t n, const model_set *opened,
                                  engine_config config)
{
    size_t own = opened->n;
    bool on_gpu = own && engine_backend(opened->at[0].loaded.engine)->device->kind == DEVICE_CUDA;
    int32_t parts = 0;
    for (size_t i = on_gpu ? own : 0; i < n; i++) {
        parts += all[i].cache_parts;
        config.others_bytes += i == own ? 0 : all[i].bytes;
    }
    if (own) { /* the share is of all the models together */
        config.gpu_share = 0;
        config.spared_bytes = engine_settings(opened->at[0].loaded.engine)->spared_bytes;
    }
    config.others_share = 1 - (double)all[own].cache_parts / parts;
    config.max_context = MIN(config.max_context, all[own].positions);
    return config;
}

/* What can be refused at once is, before the first model loads. */
static status open_several(const model_source *sources, size_t n, const engine_config *config,
                           container_image container, preview *all, model_set *out, diag *err)
{
    for (size_t i = 0; i < n; i++) {
        TRY(look_at(&sources[i], &all[i], err));
        for (size_t k = 0; k < i; k++)
            TRY(check_distinct(&all[k], &all[i], err));
    }
    for (size_t i = 0; i < n; i++) {
        engine_config own = config_among(all, n, out, *config);
        if (served_model_open(&sources[i], &own, container, &out->at[out->n++], err) != OK)
            return diag_prefix(err, "cannot load %s", all[i].label);
        for (size_t k = 0; k < i; k++)
            if (strcmp(out->at[k].digest.text, out->at[i].digest.text) == 0)
                return refuse_twins(&all[k], &all[i], err);
    }
    return OK;
}

status model_set_open(const model_source *sources, size_t n, const engine_config *config,
                      container_image container, model_set *out, diag *err)
{
    out->n = 0;
    if (n == 1)
        return served_model_open(sources, config, container, &out->at[out->n++], err);
    preview all[SERVICE_MAX_MODELS] = {0};
    status s = open_several(sources, n, config, container, all, out, err);
    for (size_t i = 0; i < n; i++) {
        free(all[i].name);
        free(all[i].folder);
    }
    return s;
}

void model_set_close(model_set *set)
{
    while (set->n)
        served_model_close(&set->at[--set->n]);
}

/* ---- Choosing ---- */

static status refuse_choice(const model_set *set, const char *why, diag *err)
{
    buf names = {0};
    for (size_t i = 0; i < set->n; i++)
        buf_printf(&names, "%s\"%s\"", i ? ", " : "", set->at[i].name);
    diag_field(err, "model", "%s; this server has %s", why, names.at);
    buf_free(&names);
    return err->code;
}

status model_set_find(const model_set *set, const char *name, const served_model **out, diag *err)
{
    for (size_t i = 0; i < 2 * set->n; i++) {
        const served_model *m = &set->at[i % set->n];
        if (i < set->n ? served_model_is_called(m, name) : strcmp(name, m->alias) == 0) {
            *out = m;
            return OK;
        }
    }
    buf why = {0};
    buf_add_text(&why, "there is no model \"");
    utf8_add_lossy(&why, (span){name, strnlen(name, 200)}, true);
    buf_add_char(&why, '"');
    refuse_choice(set, why.at, err);
    buf_free(&why);
    return diag_because(err, REASON_UNKNOWN_MODEL);
}

static bool could_answer(const served_model *m, const api_dialect *dialect)
{
    return m->loaded.model->arch.head.type == (dialect ? dialect->head : HEAD_LOGITS);
}

status model_set_choose(const model_set *set, const json_t *body, const api_dialect *dialect,
                        const served_model **out, diag *err)
{
    const char *name = NULL;
    TRY(field_text(body, "model", API_MAX_REFERENCE_BYTES, &name, err));
    if (name)
        return model_set_find(set, name, out, err);
    const served_model *only = NULL;
    for (size_t i = 0; i < set->n; i++) {
        if (set->n > 1 && !could_answer(&set->at[i], dialect))
            continue;
        if (only)
            return refuse_choice(set, "the request must name its model", err);
        only = &set->at[i];
    }
    if (!only)
        return refuse_choice(set, "no model here can answer such a request", err);
    *out = only;
    return OK;
}
