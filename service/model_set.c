#include "service/model_set.h"

#include <sys/stat.h>

#include "base/file.h"
#include "base/json_field.h"
#include "base/utf8.h"
#include "engine/model/folder.h"
#include "request/dialect/dialect.h"
#include "service/hub/cache.h"

/* ---- Opening ---- */

/* A model that pools is done with a text after one pass, so it needs far less of a cache. */
enum { CACHE_PARTS_TO_GENERATE = 8, CACHE_PARTS_TO_POOL = 1 };

/* A base with all that runs on it, and what is known before its weights are read. */
typedef struct {
    const char *label; /* for messages */
    char *folder;
    VEC(model_location) users;
    size_t bytes;
    int32_t positions, cache_parts;
} preview;

/* One source, likewise. */
typedef struct {
    const char *label;
    char *name;
    size_t base, adapter; /* its place among the bases, and among that one's adapters */
} placing;

typedef struct {
    const model_source *sources;
    placing *placed;
    size_t n, n_bases, n_adapters;
    preview bases[SERVICE_MAX_MODELS];
} layout;

static size_t bytes_of_file(const char *folder, const char *name)
{
    struct stat info;
    return stat(path_format("%s/%s", folder, name).text, &info) == 0 ? (size_t)info.st_size : 0;
}

static status look_at(preview *p, diag *err)
{
    model *m;
    if (model_begin(p->folder, NULL, &m, err) != OK)
        return diag_prefix(err, "cannot load %s", p->label);
    vec_foreach (const model_file, file, &m->files)
        p->bytes += bytes_of_file(m->folder, file->name);
    vec_foreach (const model_location, user, &p->users)
        p->bytes += user->adapter ? bytes_of_file(user->adapter, FILE_ADAPTER_WEIGHTS) : 0;
    p->positions = m->arch.max_positions;
    p->cache_parts = arch_pools(&m->arch) ? CACHE_PARTS_TO_POOL : CACHE_PARTS_TO_GENERATE;
    model_close(m);
    return OK;
}

/* One that is missing stays as it is, for loading to report. */
static char *absolute_path(const char *folder)
{
    char *real = realpath(folder, NULL);
    return real ? real : str_copy(folder);
}

static char *name_of(const model_source *source)
{
    if (source->name)
        return str_copy(source->name);
    char *real = absolute_path(source->at.adapter ? source->at.adapter : source->at.folder);
    char *name = NULL, *commit = NULL;
    if (*real == '/')
        cache_identify(real, &name, &commit);
    name = name ? name : str_copy(last_name(real));
    free(commit);
    free(real);
    return name;
}

static status refuse_twins(const placing *a, const placing *b, diag *err)
{
    return diag_set(err, ERR_BAD_INPUT, "%s and %s are the same model; give it once", a->label,
                    b->label);
}

static status check_distinct(const placing *a, const placing *b, diag *err)
{
    if (a->base == b->base && a->adapter == b->adapter)
        return refuse_twins(a, b, err);
    if (strcmp(a->name, b->name) == 0)
        return diag_set(err, ERR_BAD_INPUT,
                        "%s and %s would both be called \"%s\"; give each model its own "
                        "--served-model-name, or NAME in --lora-modules",
                        a->label, b->label, a->name);
    return OK;
}

static status find_base(layout *l, const char *folder, placing *p, diag *err)
{
    char *real = absolute_path(folder);
    while (p->base < l->n_bases && strcmp(l->bases[p->base].folder, real) != 0)
        p->base++;
    if (p->base == l->n_bases && p->base < SERVICE_MAX_MODELS)
        l->bases[l->n_bases++] = (preview){p->label, .folder = real};
    else
        free(real);
    if (p->base == SERVICE_MAX_MODELS)
        return diag_set(err, ERR_BAD_INPUT, "there are more than %d models, which is the limit",
                        SERVICE_MAX_MODELS);
    return OK;
}

static status place(layout *l, size_t i, diag *err)
{
    const model_source *source = &l->sources[i];
    placing *p = &l->placed[i];
    *p = (placing){source->alias ? source->alias : source->at.folder, name_of(source),
                   .adapter = BASE_ALONE};
    TRY(find_base(l, source->at.folder, p, err));
    preview *base = &l->bases[p->base];
    if (source->at.adapter) {
        if (++l->n_adapters > SERVICE_MAX_ADAPTERS)
            return diag_set(err, ERR_BAD_INPUT,
                            "there are more than %d adapters, which is the limit",
                            SERVICE_MAX_ADAPTERS);
        p->adapter = 0;
        vec_foreach (const model_location, user, &base->users)
            p->adapter += user->adapter != NULL;
    }
    vec_push(&base->users, source->at);
    for (size_t k = 0; k < i; k++)
        TRY(check_distinct(&l->placed[k], p, err));
    return OK;
}

/* A GPU's free memory already lacks what the earlier engines took. A CPU's engine counts only its
 * own. */
static engine_config config_among(const preview *all, size_t n, const model_set *opened,
                                  engine_config config)
{
    size_t own = opened->bases.n;
    bool on_gpu = own && engine_backend(opened->bases.at[0].engine)->device->kind == DEVICE_CUDA;
    int32_t parts = 0;
    for (size_t i = on_gpu ? own : 0; i < n; i++) {
        parts += all[i].cache_parts;
        config.others_bytes += i == own ? 0 : all[i].bytes;
    }
    if (own) { /* the share is of all the models together */
        config.gpu_share = 0;
        config.spared_bytes = engine_settings(opened->bases.at[0].engine)->spared_bytes;
    }
    config.sweep = SWEEP_NEVER; /* a caller fills the sweeps of only one engine */
    config.others_share = 1 - (double)all[own].cache_parts / parts;
    config.max_context = MIN(config.max_context, all[own].positions);
    return config;
}

static status open_bases(layout *l, const engine_config *config, model_set *out, diag *err)
{
    bool is_alone = l->n_bases == 1;
    if (!is_alone && config->max_memory)
        return diag_set(err, ERR_BAD_INPUT,
                        "--max-memory is for one base, and these adapters have several");
    for (size_t i = 0; !is_alone && i < l->n_bases; i++)
        TRY(look_at(&l->bases[i], err));
    for (const preview *p = l->bases; p < l->bases + l->n_bases; p++) {
        engine_config own = is_alone ? *config : config_among(l->bases, l->n_bases, out, *config);
        if (loaded_model_open_base(p->users.at, p->users.n, &own, &out->bases.at[out->bases.n++],
                                   err) != OK)
            return is_alone ? err->code : diag_prefix(err, "cannot load %s", p->label);
    }
    return OK;
}

static status serve(const layout *l, size_t i, container_image container, model_set *out, diag *err)
{
    const placing *p = &l->placed[i];
    loaded_model view = loaded_model_view(&out->bases.at[p->base], p->adapter);
    served_model *m = &out->at[out->n++];
    TRY(served_model_open(&l->sources[i], &view, container, m, err));
    m->leads = true;
    for (size_t k = 0; k < i; k++) {
        m->leads &= l->placed[k].base != p->base;
        if (strcmp(out->at[k].digests.whole.text, m->digests.whole.text) == 0)
            return refuse_twins(&l->placed[k], p, err);
        if (served_model_is_called(&out->at[k], m->name))
            return diag_set(err, ERR_BAD_INPUT, "%s and %s would both be called \"%s\"",
                            l->placed[k].label, p->label, m->name);
    }
    return OK;
}

/* What can be refused at once is, before the first model loads. */
static status open_all(layout *l, const engine_config *config, container_image container,
                       model_set *out, diag *err)
{
    for (size_t i = 0; i < l->n; i++)
        TRY(place(l, i, err));
    TRY(open_bases(l, config, out, err));
    for (size_t i = 0; i < l->n; i++)
        TRY(serve(l, i, container, out, err));
    return OK;
}

status model_set_open(const model_source *sources, size_t n, const engine_config *config,
                      container_image container, model_set *out, diag *err)
{
    *out = (model_set){.at = mem_new(n, sizeof *out->at)};
    layout l = {sources, mem_new(n, sizeof *l.placed), .n = n};
    status s = open_all(&l, config, container, out, err);
    for (size_t i = 0; i < n; i++)
        free(l.placed[i].name);
    for (size_t i = 0; i < l.n_bases; i++) {
        free(l.bases[i].folder);
        vec_free(&l.bases[i].users);
    }
    free(l.placed);
    return s;
}

void model_set_close(model_set *set)
{
    while (set->n)
        served_model_close(&set->at[--set->n]);
    while (set->bases.n)
        loaded_model_close(&set->bases.at[--set->bases.n]);
    free(set->at);
    set->at = NULL;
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
        if (set->at[i].only_by_name || (set->bases.n > 1 && !could_answer(&set->at[i], dialect)))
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
