#include "library/flags/model_sources.h"

#include "base/json_field.h"
#include "base/utf8.h"
#include "library/flags/expectation_flags.h"
#include "service/model_set.h"

static status read_models(const args *a, model_sources *out, diag *err)
{
    size_t n = args_count(a, "model"), names = args_count(a, "served-model-name");
    if (!n)
        return diag_set(err, ERR_BAD_INPUT, "name a model with -m: a folder, or org/name");
    if (n > SERVICE_MAX_MODELS)
        return diag_set(err, ERR_BAD_INPUT, "there are %zu models; the limit is %d", n,
                        SERVICE_MAX_MODELS);
    if (names && names != n && n > 1)
        return diag_set(err, ERR_BAD_INPUT,
                        "give --served-model-name once for each model, or not at all: %zu for %zu",
                        names, n);
    out->names = mem_new(names + 1, sizeof *out->names);
    for (size_t i = 0; i < names; i++)
        if (!*(out->names[i] = args_nth(a, "served-model-name", i)))
            return diag_set(err, ERR_BAD_INPUT, "--served-model-name is empty");
    for (size_t i = 0; i < n; i++)
        vec_push(&out->list, (model_source){.name = args_nth(a, "served-model-name", i),
                                            .alias = args_nth(a, "model", i),
                                            .more_names = n == 1 ? out->names : NULL});
    return OK;
}

static status add_module(span name, span model_name, model_sources *out, diag *err)
{
    if (!name.n || !model_name.n || memchr(name.at, 0, name.n) ||
        memchr(model_name.at, 0, model_name.n))
        return diag_set(err, ERR_BAD_INPUT,
                        "write NAME=MODEL, or {\"name\": NAME, \"path\": MODEL}");
    TRY(utf8_check("the name", name, err));
    vec_push(&out->texts, mem_copy(name.at, name.n));
    vec_push(&out->texts, mem_copy(model_name.at, model_name.n));
    char *const *added = out->texts.at + out->texts.n - 2;
    vec_push(&out->list, (model_source){.name = added[0], .alias = added[1], .only_by_name = true});
    return OK;
}

/* vLLM's other spelling, where base_model_name is only a label. */
static status add_described_module(const char *given, model_sources *out, diag *err)
{
    json_t *module;
    TRY(json_parse(span_of(given), 0, &module, err));
    status s = fields_only(module, "name, path, base_model_name", err);
    if (s == OK)
        s = add_module(json_span(json_member(module, "name")),
                       json_span(json_member(module, "path")), out, err);
    json_decref(module);
    return s;
}

status model_sources_read(const args *a, model_sources *out, diag *err)
{
    *out = (model_sources){0};
    TRY(read_models(a, out, err));
    size_t n = args_count(a, "lora-modules");
    if (n > SERVICE_MAX_ADAPTERS)
        return diag_set(err, ERR_BAD_INPUT, "there are %zu adapters; the limit is %d", n,
                        SERVICE_MAX_ADAPTERS);
    for (size_t i = 0; i < n; i++) {
        const char *given = args_nth(a, "lora-modules", i);
        size_t name = strcspn(given, "=");
        status s = *given == '{' ? add_described_module(given, out, err)
                                 : add_module((span){given, name},
                                              span_of(given + name + (given[name] != 0)), out, err);
        if (s != OK)
            return diag_prefix(err, "--lora-modules %.100s", given);
    }
    return OK;
}

/* The base that the models of -m share, or NULL. */
static const char *only_base(const model_sources *sources)
{
    vec_foreach (const model_source, each, &sources->list)
        if (!each->only_by_name && strcmp(each->at.folder, sources->list.at[0].at.folder) != 0)
            return NULL;
    return sources->list.at[0].at.folder;
}

status model_sources_locate(const args *a, model_sources *sources, const known_models *known,
                            const model_progress *progress, diag *err)
{
    vec_foreach (model_source, each, &sources->list) {
        model_lookup how = {known, progress,
                            .base = each->only_by_name ? only_base(sources) : NULL};
        TRY(model_locate(each->alias, &how, &each->at, err));
        if (each->only_by_name && !each->at.adapter)
            return diag_set(
                err, ERR_BAD_INPUT,
                "--lora-modules %s: %s is a whole model, and no adapter; give it with -m",
                each->name, each->alias);
        if (!how.base || strcmp(how.base, each->at.folder) != 0)
            TRY(expectations_check(a, each->at.folder, err));
    }
    return OK;
}

void model_sources_free(model_sources *sources)
{
    vec_foreach (model_source, each, &sources->list)
        model_location_free(&each->at);
    vec_free(&sources->list);
    str_list_free(&sources->texts);
    free(sources->names);
}
