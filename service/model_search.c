#include "service/model_search.h"

#include "audit/archive/fetch_file.h"
#include "audit/store/store.h"
#include "base/env.h"
#include "base/file.h"
#include "base/json_read.h"
#include "base/note.h"
#include "service/hub/hub.h"

/* The member "model" of the receipt's manifest, which the caller frees; or NULL. */
static json_t *recorded_model(const audit_receipt *receipt)
{
    json_t *manifest;
    diag ignored;
    json_parse(receipt->manifest, 0, &manifest, &ignored);
    json_t *described = json_incref(json_member(manifest, "model"));
    json_decref(manifest);
    return described;
}

static const char *signed_fact(const audit_receipt *receipt, const char *key)
{
    return json_member_text(json_member(receipt->predicate, "model"), key);
}

status receipt_model_files(const audit_receipt *receipt, model_files *out, diag *err)
{
    *out = (model_files){0};
    json_t *described = recorded_model(receipt);
    status s = model_files_read(json_member(described, "files"), out, err);
    json_decref(described);
    if (s != OK) {
        err->code = ERR_CHECK_FAILED;
        return diag_prefix(err, "the manifest's list of model files");
    }
    const char *claimed = signed_fact(receipt, "digest");
    digest_text listed = digest_label(model_files_digest(out));
    if (!claimed || strcmp(claimed, listed.text) != 0)
        return diag_set(err, ERR_CHECK_FAILED,
                        "the receipt names the model %.80s, but its manifest lists the files of %s",
                        claimed ? claimed : "null", listed.text);
    return OK;
}

static void add_if_there(str_list *list, const char *folder)
{
    if (is_folder(folder))
        vec_push(list, str_copy(folder));
}

static void add_by_digest(str_list *list, const char *parent, const model_files *files)
{
    add_if_there(list,
                 path_format("%s/%s", parent, digest_hex(model_files_digest(files)).text).text);
}

static void list_bundled(str_list *list, const audit_receipt *receipt, const model_files *files)
{
    path_text bundled = path_format("%s/model", receipt->source);
    add_by_digest(list, bundled.text, files);
    if (list->n == 0)
        add_if_there(list, bundled.text);
}

static void list_candidates(str_list *list, const audit_receipt *receipt,
                            const model_places *places, const model_files *files)
{
    for (size_t i = 0; i < places->n_folders; i++)
        vec_push(list, str_copy(places->folders[i]));
    if (list->n == 0)
        list_bundled(list, receipt, files);
    if (list->n)
        return;

    char *own = store_archive_path(receipt->source);
    add_by_digest(list, own, files);
    free(own);
    if (places->archive)
        add_by_digest(list, places->archive, files);
    char *cached;
    diag ignored;
    if (hub_find(files, &cached, &ignored) == OK)
        vec_push(list, cached);
    json_t *described = recorded_model(receipt);
    const char *recorded = json_member_text(described, "folder");
    if (recorded && (list->n == 0 || strcmp(list->at[list->n - 1], recorded) != 0))
        add_if_there(list, recorded);
    json_decref(described);
}

static status not_found(const audit_receipt *receipt, diag *err)
{
    const char *wanted = signed_fact(receipt, "digest"), *name = signed_fact(receipt, "name");
    const char *commit = signed_fact(receipt, "commit");
    if (name && commit)
        return diag_set(err, ERR_UNAVAILABLE,
                        "the model %s is not on this machine; run `verbatim pull %s@%s`, or name "
                        "its folder with -m",
                        wanted, name, commit);
    return diag_set(err, ERR_UNAVAILABLE,
                    "the model %s is not on this machine; name its folder with -m, or an archive "
                    "with --model-archive",
                    wanted);
}

static status try_each(const str_list *list, const model_files *files, model_attempt *attempt,
                       void *context, diag *err)
{
    status first = attempt(context, list->at[0], files, err);
    for (size_t i = 1; first != OK && i < list->n; i++) {
        diag later;
        if (attempt(context, list->at[i], files, &later) == OK)
            return OK;
    }
    return first;
}

static status choose_cache(const model_places *places, path_text *out, diag *err)
{
    if (!places->archive && !env_text("XDG_CACHE_HOME") && !env_text("HOME"))
        return diag_set(err, ERR_UNAVAILABLE, "name a folder for it with --model-archive");
    *out = places->archive ? path_format("%s", places->archive)
           : env_text("XDG_CACHE_HOME")
               ? path_format("%s/verbatim/models", env_text("XDG_CACHE_HOME"))
               : path_format("%s/.cache/verbatim/models", env_text("HOME"));
    return OK;
}

/* A copy from an earlier time is hashed, and mended where it differs. */
static status try_download(const char *url, const model_places *places, const model_files *files,
                           model_attempt *attempt, void *context, diag *err)
{
    archive_place place;
    path_text cache;
    digest_text hex = digest_hex(model_files_digest(files));
    TRY(archive_place_parse(url, &place, err));
    TRY(choose_cache(places, &cache, err));
    path_text folder = path_format("%s/%s", cache.text, hex.text);
    if (!is_folder(folder.text))
        note_printf("downloading the model from the archive into %s", folder.text);
    vec_foreach (const model_file, file, files)
        TRY(archive_fetch_file(&place, model_key(hex.text, file->name).text, file->sha256,
                               cache.text, err));
    return attempt(context, folder.text, files, err);
}

status receipt_model_search(const audit_receipt *receipt, const model_places *places,
                            model_attempt *attempt, void *context, diag *err)
{
    model_files files;
    str_list list = {0};
    status s = receipt_model_files(receipt, &files, err);
    bool may_download = s == OK && !places->n_folders && is_archive_url(receipt->source);
    if (s == OK) {
        list_candidates(&list, receipt, places, &files);
        s = list.n ? try_each(&list, &files, attempt, context, err) : not_found(receipt, err);
    }
    if (s != OK && may_download)
        s = try_download(receipt->source, places, &files, attempt, context, err);
    if (s != OK && (list.n || may_download))
        diag_prefix(err, "cannot use the receipt's model, %s", signed_fact(receipt, "digest"));
    str_list_free(&list);
    vec_free(&files);
    return s;
}

static status hash_folder(void *found, const char *folder, const model_files *files, diag *err)
{
    TRY(model_files_verify(folder, files, err));
    *(char **)found = str_copy(folder);
    return OK;
}

status receipt_model_find(const audit_receipt *receipt, const model_places *places,
                          model_files *files, char **folder, diag *err)
{
    *folder = NULL;
    TRY(receipt_model_files(receipt, files, err));
    return receipt_model_search(receipt, places, hash_folder, folder, err);
}
