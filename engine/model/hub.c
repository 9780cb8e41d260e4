#include "engine/model/hub.h"

#include "base/file.h"
#include "engine/model/config.h"
#include "engine/model/download.h"
#include "engine/model/folder.h"

static status check_config(model_folder *f, diag *err)
{
    json_t *config;
    arch shape;
    TRY(folder_read_json(f, FILE_CONFIG, JSON_DECODE_INT_AS_REAL, &config, err));
    status s = config_is_encoder(config) ? OK : config_resolve(config, &shape, err);
    json_decref(config);
    return s == OK ? OK : folder_blame(f, FILE_CONFIG, err);
}

static status download_weights(const remote *hub, model_folder *f, diag *err)
{
    if (remote_has(hub, FILE_WEIGHTS))
        return download_file(hub, f->path, FILE_WEIGHTS, err);
    if (!remote_has(hub, FILE_INDEX))
        return diag_set(err, ERR_BAD_MODEL,
                        "%s has no " FILE_WEIGHTS "; only safetensors weights can be read",
                        hub->repo->name);
    TRY(download_file(hub, f->path, FILE_INDEX, err));
    TRY(folder_add_weights(f, err));
    for (size_t i = 0; i < f->files->n; i++)
        if (is_weights_name(f->files->at[i].name))
            TRY(download_file(hub, f->path, f->files->at[i].name, err));
    return OK;
}

static status download_files(const remote *hub, model_folder *f, diag *err)
{
    for (const text_file *file = text_files; file < text_files + N_TEXT_FILES; file++) {
        if (file->required || remote_has(hub, file->name))
            TRY(download_file(hub, f->path, file->name, err));
        if (strcmp(file->name, FILE_CONFIG) == 0) /* refuse before gigabytes have come */
            TRY(check_config(f, err));
    }
    TRY(download_weights(hub, f, err));
    /* Last, so that a failed update leaves the revision on its old, complete snapshot. */
    return cache_set_ref(hub->repo, hub->commit, err);
}

static status download_snapshot(const remote *hub, char **folder, diag *err)
{
    model_files files = {0};
    *folder = str_format("%s/snapshots/%s", hub->repo->folder, hub->commit);
    status s = download_files(hub, &(model_folder){*folder, &files, false, NULL}, err);
    vec_free(&files);
    return s;
}

static status check_linked_blobs(const cached_repo *repo, const char *snapshot, diag *err)
{
    model_files files = {0};
    status s = folder_list(&(model_folder){snapshot, &files, false, NULL}, err);
    for (size_t i = 0; s == OK && i < files.n; i++) {
        const char *name = files.at[i].name;
        char *path = str_format("%s/%s", snapshot, name);
        char *blob_digest = cache_linked_digest(snapshot, name);
        if (!blob_digest)
            cache_note(repo, "%s is not checked: the cache has no digest for it", name);
        else if (!cache_blob_matches(repo, path, blob_digest, name))
            s = diag_set(err, ERR_CHECK_FAILED,
                         "%s is damaged; pull the model again when the hub is in reach", path);
        free(blob_digest);
        free(path);
    }
    vec_free(&files);
    return s;
}

/* `err` says why the hub could not be asked. */
static status pull_from_cache(const cached_repo *repo, char **folder, diag *err)
{
    *folder = cache_complete_snapshot(repo);
    if (!*folder)
        return diag_prefix(err, "%s@%s is neither a folder nor in the cache", repo->name,
                           repo->revision);
    cache_note(repo, "using the cached model, since %s", err->message);
    return check_linked_blobs(repo, *folder, err);
}

static status pull(const cached_repo *repo, char **folder, diag *err)
{
    remote hub;
    status s = remote_open(repo, &hub, err) == OK ? download_snapshot(&hub, folder, err)
                                                  : pull_from_cache(repo, folder, err);
    remote_close(&hub);
    return s;
}

static status locate(const char *name, bool refresh, const model_progress *progress, char **folder,
                     diag *err)
{
    *folder = NULL;
    if (is_folder(name)) {
        *folder = str_copy(name);
        return OK;
    }
    if (is_file(name))
        return diag_set(err, ERR_BAD_INPUT,
                        "%s is a file; a model is a folder with " FILE_CONFIG " and safetensors",
                        name);
    cached_repo repo;
    status s = cache_open(name, progress, &repo, err);
    if (s == OK && (refresh || !(*folder = cache_complete_snapshot(&repo))))
        s = pull(&repo, folder, err);
    cache_close(&repo);
    if (s != OK) {
        free(*folder);
        *folder = NULL;
    }
    return s;
}

status hub_resolve(const char *name, const model_progress *progress, char **folder, diag *err)
{
    status s = locate(name, false, progress, folder, err);
    /* A bad download is not the verdict of the check that wanted the model. */
    return s == ERR_CHECK_FAILED ? (err->code = ERR_UNAVAILABLE) : s;
}

status hub_pull(const char *name, const model_progress *progress, char **folder, diag *err)
{
    return locate(name, true, progress, folder, err);
}

typedef struct {
    model_files wanted;
    char *found;
} search;

static bool weights_match(model_folder *f, const model_file *file)
{
    char *blob_digest = cache_linked_digest(f->path, file->name);
    char *path = str_format("%s/%s", f->path, file->name);
    digest named;
    diag differs;
    bool match = blob_digest && digest_parse(span_of(blob_digest), &named)
                     ? digest_equal(named, file->sha256) && is_file(path)
                     : folder_hash(f, file->name, &differs) == OK;
    free(path);
    free(blob_digest);
    return match;
}

static bool try_snapshot(void *context, const char *folder)
{
    search *s = context;
    model_folder f = {folder, &s->wanted, true, NULL};
    diag differs;
    if (folder_hash_all(&f, false, &differs) != OK)
        return false;
    for (size_t i = 0; i < s->wanted.n; i++)
        if (is_weights_name(s->wanted.at[i].name) && !weights_match(&f, &s->wanted.at[i]))
            return false;
    s->found = str_copy(folder);
    return true;
}

status hub_find(const model_files *files, char **folder, diag *err)
{
    search s = {*files, NULL};
    *folder = NULL;
    TRY(cache_each_snapshot(try_snapshot, &s, err));
    if ((*folder = s.found))
        return OK;
    return diag_set(err, ERR_UNAVAILABLE, "the model %s is not in the Hugging Face cache",
                    digest_label(model_files_digest(files)).text);
}
