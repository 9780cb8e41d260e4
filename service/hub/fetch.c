#include "service/hub/fetch.h"

#include "base/file.h"
#include "engine/model/config.h"
#include "engine/model/model.h"
#include "engine/model/unsupported.h"
#include "service/adapter/peft_config.h"
#include "service/hub/download.h"
#include "service/hub/snapshot.h"

typedef struct {
    const remote *hub;
    fetch_options options;
    model_folder folder;
} fetching;

static status fetch(const fetching *f, const char *name, diag *err)
{
    bool kept = !f->options.repairs && is_file(path_format("%s/%s", f->folder.path, name).text);
    return kept ? OK : download_file(f->hub, f->folder.path, name, err);
}

static status fetch_optional_files(const fetching *f, diag *err)
{
    const char *name;
    for (size_t i = 0; (name = snapshot_optional_file(i)); i++) {
        if (!remote_has(f->hub, name))
            snapshot_note_absent(f->hub->repo, f->hub->commit, name);
        else if (snapshot_wants(f->folder.path, name))
            TRY(fetch(f, name, err));
    }
    return OK;
}

/* A model that generates is whole without a record of these. */
static status fetch_pooling_files(const fetching *f, diag *err)
{
    bool has_modules = remote_has(f->hub, pooling_files[POOLING_MODULES]);
    if (!has_modules && model_may_pool(f->folder.path))
        snapshot_note_absent(f->hub->repo, f->hub->commit, pooling_files[POOLING_MODULES]);
    for (size_t i = 0; has_modules && i < N_POOLING_FILES; i++)
        if (remote_has(f->hub, pooling_files[i]))
            TRY(fetch(f, pooling_files[i], err));
        else
            snapshot_note_absent(f->hub->repo, f->hub->commit, pooling_files[i]);
    return OK;
}

/* Old tools for GPTQ and AWQ wrote their settings only to a file of their own. */
static status check_settings_apart(const fetching *f, const json_t *config, diag *err)
{
    static const char *const files[] = {"quantize_config.json", "quant_config.json"};
    for (size_t i = 0; i < COUNT_OF(files); i++)
        if (remote_has(f->hub, files[i]) && !json_member(config, "quantization_config") &&
            !json_member(config_of_text(config), "quantization_config"))
            return diag_set(err, ERR_BAD_MODEL,
                            "quantization_config is missing, and %s is not read; in a folder of "
                            "your own, copy its settings there, with a quant_method",
                            files[i]);
    return OK;
}

static status check_config(fetching *f, diag *err)
{
    json_t *config;
    arch shape;
    const model_family *kin;
    TRY(folder_read_json(&f->folder, FILE_CONFIG, JSON_DECODE_INT_AS_REAL, &config, err));
    status s = config_resolve(config, &kin, &shape, err);
    if (s == OK && f->options.refuses &&
        (s = unsupported_in_config(config, kin, &shape, err)) == OK)
        s = check_settings_apart(f, config, err);
    json_decref(config);
    return s == OK ? OK : folder_blame(&f->folder, FILE_CONFIG, err);
}

static status check_tokenizer_config(fetching *f, diag *err)
{
    json_t *config;
    if (!f->options.refuses || !folder_has(&f->folder, FILE_TOKENIZER_CONFIG))
        return OK;
    TRY(folder_read_json(&f->folder, FILE_TOKENIZER_CONFIG, JSON_DECODE_INT_AS_REAL, &config, err));
    status s = unsupported_in_tokenizer_config(config, err);
    json_decref(config);
    return s == OK ? OK : folder_blame(&f->folder, FILE_TOKENIZER_CONFIG, err);
}

/* A snapshot is whole without this file, so no record is kept of its absence. */
static status check_modelopt_file(const fetching *f, diag *err)
{
    if (!f->options.refuses || !remote_has(f->hub, FILE_MODELOPT))
        return OK;
    TRY(fetch(f, FILE_MODELOPT, err));
    return unsupported_in_modelopt_file(&f->folder, err);
}

static status fetch_weights(fetching *f, diag *err)
{
    if (remote_has(f->hub, FILE_WEIGHTS))
        return fetch(f, FILE_WEIGHTS, err);
    if (!remote_has(f->hub, FILE_INDEX))
        return diag_set(err, ERR_BAD_MODEL,
                        "%s has no " FILE_WEIGHTS "; only safetensors weights can be read",
                        f->hub->repo->name);
    snapshot_note_absent(f->hub->repo, f->hub->commit, FILE_WEIGHTS);
    TRY(fetch(f, FILE_INDEX, err));
    TRY(folder_add_weights(&f->folder, err));
    const model_files *files = f->folder.files;
    for (size_t i = 0; i < files->n; i++)
        if (is_weights_name(files->at[i].name))
            TRY(fetch(f, files->at[i].name, err));
    return OK;
}

static bool is_on_hub(const void *hub, const char *name)
{
    return remote_has(hub, name);
}

static status fetch_model(fetching *f, diag *err)
{
    TRY(unsupported_in_listing(is_on_hub, f->hub, f->hub->repo->name, err));
    if (f->options.refuses)
        TRY(unsupported_in_folder(&f->folder, err));
    TRY(fetch(f, FILE_CONFIG, err));
    TRY(check_config(f, err));
    TRY(fetch_pooling_files(f, err));
    TRY(check_modelopt_file(f, err));
    TRY(check_tokenizer_config(f, err));
    TRY(fetch(f, FILE_TOKENIZER, err));
    return fetch_weights(f, err);
}

static status check_adapter_config(fetching *f, diag *err)
{
    json_t *config;
    TRY(folder_read_json(&f->folder, FILE_ADAPTER, JSON_DECODE_INT_AS_REAL, &config, err));
    status s = f->options.refuses ? peft_config_check(config, err) : OK;
    json_decref(config);
    return s == OK ? OK : folder_blame(&f->folder, FILE_ADAPTER, err);
}

static status fetch_adapter(fetching *f, diag *err)
{
    TRY(check_adapter_config(f, err));
    if (!remote_has(f->hub, FILE_ADAPTER_WEIGHTS))
        return diag_set(err, ERR_BAD_MODEL,
                        "%s has no " FILE_ADAPTER_WEIGHTS
                        "; only safetensors weights can be read, and never a pickle",
                        f->hub->repo->name);
    snapshot_note_absent(f->hub->repo, f->hub->commit, FILE_WEIGHTS);
    if (remote_has(f->hub, FILE_TOKENIZER))
        TRY(fetch(f, FILE_TOKENIZER, err));
    else
        snapshot_note_absent(f->hub->repo, f->hub->commit, FILE_TOKENIZER);
    return fetch(f, FILE_ADAPTER_WEIGHTS, err);
}

/* The optional files come first, so that a download never looks complete before it is. An
 * adapter's config is among them, so that one beside a whole model is refused with no network too.
 */
static status fetch_files(fetching *f, diag *err)
{
    TRY(fetch_optional_files(f, err));
    bool is_adapter = remote_has(f->hub, FILE_ADAPTER) && !remote_has(f->hub, FILE_WEIGHTS) &&
                      !remote_has(f->hub, FILE_INDEX);
    TRY(is_adapter ? fetch_adapter(f, err) : fetch_model(f, err));
    /* Last, so that a failed update leaves the revision on its old, complete snapshot. */
    return cache_set_ref(f->hub->repo, f->hub->commit, err);
}

status fetch_snapshot(const remote *hub, fetch_options options, diag *err)
{
    model_files files = {0};
    char *folder = snapshot_folder(hub->repo, hub->commit);
    status s = fetch_files(&(fetching){hub, options, {folder, &files, false, NULL}}, err);
    vec_free(&files);
    free(folder);
    return s;
}
