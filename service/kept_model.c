#include "service/kept_model.h"

#include <sys/stat.h>

#include "audit/store/store.h"
#include "base/file.h"

struct kept_model {
    const char *from;
    const model_files *files;
    char *store; /* NULL unless the archive is its own */
    char *archive, *folder;
    bool was_saved;
    digest saved; /* the copy's stamp then */
};

kept_model *kept_model_new(const char *from, const model_files *files, const char *archive,
                           const char *store)
{
    kept_model *k = mem_new(1, sizeof *k);
    k->from = from;
    k->files = files;
    k->store = archive ? NULL : str_copy(store);
    k->archive = archive ? str_copy(archive) : store_models_path(store);
    k->folder = str_format("%s/%s", k->archive, digest_hex(model_files_digest(files)).text);
    return k;
}

void kept_model_free(kept_model *k)
{
    if (!k)
        return;
    free(k->store);
    free(k->archive);
    free(k->folder);
    free(k);
}

static digest stamp_of(const char *folder, const model_files *files, bool follows_links)
{
    buf facts = {0};
    for (size_t i = 0; i < files->n; i++) {
        path_text path = path_format("%s/%s", folder, files->at[i].name);
        struct stat info;
        if ((follows_links ? stat(path.text, &info) : lstat(path.text, &info)) != 0)
            info = (struct stat){0};
        buf_printf(&facts, "%d %lld %lld.%ld\n", S_ISREG(info.st_mode), (long long)info.st_size,
                   (long long)info.st_mtim.tv_sec, info.st_mtim.tv_nsec);
    }
    digest stamp = sha256(buf_span(&facts));
    buf_free(&facts);
    return stamp;
}

static digest stamp_of_copy(const kept_model *k)
{
    return stamp_of(k->folder, k->files, false);
}

/* A file may be harmed while a later one is copied, so only a pass that changes nothing counts. */
status kept_model_save(kept_model *k, const model_progress *progress, diag *err)
{
    enum { MOST_PASSES = 4 };
    copy_options options = {
        .distrusts = !k->store && !k->was_saved, .is_shared = true, .progress = progress};
    if (k->store)
        TRY(make_folders(k->archive, 0700, err));
    for (int pass = 0; pass < MOST_PASSES; pass++) {
        digest before = stamp_of_copy(k);
        TRY(model_copy(k->from, k->files, k->folder, options, err));
        if (digest_equal(before, stamp_of_copy(k))) {
            k->saved = before;
            k->was_saved = true;
            return OK;
        }
        options.distrusts = false;
    }
    return diag_set(err, ERR_UNAVAILABLE, "something else keeps changing %s", k->folder);
}

bool kept_model_has_changed(const kept_model *k, model_stamps *now)
{
    now->copy = stamp_of_copy(k);
    if (digest_equal(now->copy, k->saved) || (k->store && !is_store(k->store)))
        return false;
    now->source = stamp_of(k->from, k->files, true);
    return true;
}
