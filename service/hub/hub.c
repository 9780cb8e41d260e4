#include "service/hub/hub.h"

#include "base/file.h"
#include "engine/model/folder.h"
#include "engine/model/model.h"
#include "engine/model/unsupported.h"
#include "service/hub/fetch.h"
#include "service/hub/snapshot.h"

static status check_linked_blobs(const cached_repo *repo, const char *folder, diag *err)
{
    model_files files = {0};
    model_folder f = {folder, &files, false, NULL};
    status s = folder_list(&f, err);
    for (extra_file which = 0; which < N_EXTRA_FILES; which++)
        if (folder_has(&f, extra_files[which]))
            files_add(&files, extra_files[which]);
    for (pooling_file which = 0; which < N_POOLING_FILES; which++)
        if (folder_has(&f, pooling_files[which]))
            files_add(&files, pooling_files[which]);
    for (size_t i = 0; s == OK && i < files.n; i++) {
        const char *name = files.at[i].name;
        path_text path = path_format("%s/%s", folder, name);
        char *blob_digest = cache_linked_digest(folder, name);
        if (!blob_digest)
            cache_note(repo, "%s is not checked: the cache has no digest for it", name);
        else if (!cache_blob_matches(repo, path.text, blob_digest, name))
            s = diag_set(err, ERR_CHECK_FAILED,
                         "%s is damaged; pull the model again when the hub is in reach", path.text);
        free(blob_digest);
    }
    vec_free(&files);
    return s;
}

/* `err` says why the hub could not be asked. */
static status refuse_partial(const cached_repo *repo, const snapshot *cached, diag *err)
{
    diag cause = *err;
    if (cached->state == SNAPSHOT_NONE)
        return diag_prefix(err, "%s@%s is neither a folder nor in the cache", repo->name,
                           repo->revision);
    return diag_set(err, ERR_UNAVAILABLE,
                    "the cached %s has no %s, %s; run `verbatim pull %s@%s` with the hub in reach "
                    "(now %s)",
                    repo->name, cached->file,
                    cached->state == SNAPSHOT_LACKING
                        ? "which is one of its files"
                        : "nothing says that the hub has none, and no store, policy or golden at "
                          "hand names the digest without it",
                    repo->name, cached->commit, cause.message);
}

static status pull_from_cache(const cached_repo *repo, const snapshot *cached, char **folder,
                              diag *err)
{
    if (cached->state < SNAPSHOT_UNSURE)
        return refuse_partial(repo, cached, err);
    cache_note(repo, "using the cached model, since %s", err->message);
    if (cached->state == SNAPSHOT_UNSURE)
        cache_note(repo,
                   "it may not be whole: it has no %s, and nothing says that the hub has none",
                   cached->file);
    *folder = snapshot_folder(repo, cached->commit);
    return check_linked_blobs(repo, *folder, err);
}

/* Moves to the revision's present commit. */
static status pull(const cached_repo *repo, const snapshot *cached, bool refuses, char **folder,
                   diag *err)
{
    remote hub;
    status s = remote_open(repo, cached->state >= SNAPSHOT_UNSURE, &hub, err);
    if (s == OK) {
        *folder = snapshot_folder(repo, hub.commit);
        s = fetch_snapshot(&hub, (fetch_options){.repairs = true, .refuses = refuses}, err);
    } else if (!hub.revision_is_gone) {
        s = pull_from_cache(repo, cached, folder, err);
    }
    remote_close(&hub);
    return s;
}

/* `err` says why the hub could not be asked. */
static status ask_witness(const cached_repo *repo, const snapshot *cached, const char *folder,
                          const hub_witness *witness, diag *err)
{
    digest found;
    if (cached->state == SNAPSHOT_UNSURE) {
        if (!folder_is_adapter(folder))
            TRY(unsupported_in_folder(&(model_folder){.path = folder}, err));
        /* A model that pools may have no digest, for want of that very file. */
        diag cause = *err;
        if (snapshot_digest(folder, repo->progress, &found, err) != OK) {
            if (!model_may_pool(folder))
                return err->code;
            *err = cause;
        } else if (witness->names(witness->user, digest_label(found).text)) {
            return OK;
        }
    }
    return refuse_partial(repo, cached, err);
}

/* Stays on the cached commit, since only `pull` refreshes a model. */
static status make_whole(const cached_repo *repo, snapshot *cached, const char *folder,
                         const hub_witness *witness, diag *err)
{
    cached_repo pinned = *repo;
    pinned.revision = cached->commit;
    remote hub;
    status s = remote_open(&pinned, cached->state == SNAPSHOT_UNSURE, &hub, err) == OK
                   ? fetch_snapshot(&hub, (fetch_options){.refuses = true}, err)
                   : ask_witness(repo, cached, folder, witness, err);
    remote_close(&hub);
    return s;
}

static status locate_folder(const char *name, const model_progress *progress,
                            const hub_witness *witness, char **folder, diag *err)
{
    cached_repo repo = {0};
    status s = OK;
    *folder = str_copy(name);
    if (witness && cache_open_snapshot(name, progress, &repo)) { /* it is signed under that name */
        snapshot cached = snapshot_examine(&repo);
        if (cached.state == SNAPSHOT_LACKING || cached.state == SNAPSHOT_UNSURE)
            s = make_whole(&repo, &cached, name, witness, err);
    }
    cache_close(&repo);
    return s;
}

static status locate_cached(const cached_repo *repo, bool refresh, const hub_witness *witness,
                            char **folder, diag *err)
{
    snapshot cached = snapshot_examine(repo);
    if (refresh || cached.state == SNAPSHOT_NONE)
        return pull(repo, &cached, refresh || witness, folder, err);
    *folder = snapshot_folder(repo, cached.commit);
    if (!witness || cached.state == SNAPSHOT_WHOLE)
        return OK;
    return make_whole(repo, &cached, *folder, witness, err);
}

static status locate(const char *name, bool refresh, const model_progress *progress,
                     const hub_witness *witness, char **folder, diag *err)
{
    *folder = NULL;
    if (is_file(name))
        return diag_set(err, ERR_BAD_INPUT,
                        "%s is a file; a model is a folder with " FILE_CONFIG " and safetensors",
                        name);
    cached_repo repo = {0};
    status s;
    if (is_folder(name))
        s = locate_folder(name, progress, witness, folder, err);
    else if ((s = cache_open(name, progress, &repo, err)) == OK)
        s = locate_cached(&repo, refresh, witness, folder, err);
    cache_close(&repo);
    if (s != OK) {
        free(*folder);
        *folder = NULL;
    }
    return s;
}

status hub_resolve(const char *name, const model_progress *progress, const hub_witness *witness,
                   char **folder, diag *err)
{
    status s = locate(name, false, progress, witness, folder, err);
    /* A bad download is not the finding of the check that wanted the model. */
    return s == ERR_CHECK_FAILED ? (err->code = ERR_UNAVAILABLE) : s;
}

status hub_pull(const char *name, const model_progress *progress, char **folder, diag *err)
{
    return locate(name, true, progress, NULL, folder, err);
}

static bool weights_match(model_folder *f, const model_file *file)
{
    char *blob_digest = cache_linked_digest(f->path, file->name);
    path_text path = path_format("%s/%s", f->path, file->name);
    digest named;
    diag differs;
    bool match = blob_digest && digest_parse(span_of(blob_digest), &named)
                     ? digest_equal(named, file->sha256) && is_file(path.text)
                     : folder_hash(f, file->name, &differs) == OK;
    free(blob_digest);
    return match;
}

static bool snapshot_has(const char *folder, model_files wanted)
{
    model_folder f = {folder, &wanted, true, NULL};
    diag differs;
    if (folder_hash_all(&f, false, &differs) != OK)
        return false;
    for (size_t i = 0; i < wanted.n; i++)
        if (is_weights_name(wanted.at[i].name) && !weights_match(&f, &wanted.at[i]))
            return false;
    return true;
}

status hub_find(const model_files *files, char **folder, diag *err)
{
    str_list snapshots = {0};
    *folder = NULL;
    TRY(cache_list_snapshots(&snapshots, err));
    for (size_t i = 0; !*folder && i < snapshots.n; i++)
        if (snapshot_has(snapshots.at[i], *files))
            *folder = str_copy(snapshots.at[i]);
    str_list_free(&snapshots);
    if (*folder)
        return OK;
    return diag_set(err, ERR_UNAVAILABLE, "the model %s is not in the Hugging Face cache",
                    digest_label(model_files_digest(files)).text);
}
