#include "service/model_search.h"

#include "audit/archive/fetch_file.h"
#include "audit/record/record.h"
#include "audit/store/store.h"
#include "base/env.h"
#include "base/file.h"
#include "base/json_read.h"
#include "base/note.h"
#include "engine/model/folder.h"

status model_places_add(const char *name, bool with_base, const model_progress *downloads,
                        str_list *folders, diag *err)
{
    model_lookup how = {.progress = downloads};
    model_location at;
    diag absent; /* the search has other places */
    TRY(model_locate_named(name, &how, &at, err));
    if (at.folder || (with_base && model_locate_base(&how, &at, &absent) == OK))
        vec_push(folders, str_copy(at.folder));
    if (at.adapter)
        vec_push(folders, str_copy(at.adapter));
    model_location_free(&at);
    return OK;
}

/* ---- What a receipt wants ---- */

/* One folder. */
typedef struct {
    const audit_receipt *receipt;
    bool is_adapter;
    const char *noun;
    const json_t *claimed; /* by the receipt */
    char *ran_from;        /* or NULL */
    model_files files;
} wanted_part;

typedef struct {
    wanted_part at[2]; /* as model_parts has them */
    size_t n;
} wanted_model;

static const char *signed_fact(const wanted_part *w, const char *key)
{
    return json_member_text(w->claimed, key);
}

static status check_claim(const char *noun, const json_t *claim, digest listed, diag *err)
{
    const char *claimed = json_member_text(claim, "digest");
    if (claimed && strcmp(claimed, digest_label(listed).text) == 0)
        return OK;
    return diag_set(err, ERR_CHECK_FAILED,
                    "the receipt names the %s %.80s, but its manifest lists the files of %s", noun,
                    claimed ? claimed : "null", digest_label(listed).text);
}

static status read_part(wanted_part *w, const json_t *described, diag *err)
{
    w->ran_from = str_copy(json_member_text(described, "folder"));
    if (model_files_read(json_member(described, "files"), &w->files, err) != OK) {
        err->code = ERR_CHECK_FAILED;
        return diag_prefix(err, "the manifest's list of %s files", w->noun);
    }
    return check_claim(w->noun, w->claimed, model_files_digest(&w->files), err);
}

/* Free `out` even after a failure. */
static status wanted_read(const audit_receipt *receipt, wanted_model *out, diag *err)
{
    json_t *manifest;
    diag ignored;
    json_parse(receipt->manifest, 0, &manifest, &ignored);
    model_parts claimed = model_parts_of(receipt->predicate), described = model_parts_of(manifest);
    *out = (wanted_model){.n = claimed.n};
    status s = OK;
    for (size_t i = 0; s == OK && i < claimed.n; i++) {
        out->at[i] =
            (wanted_part){receipt, i > 0, i ? "adapter" : "model", .claimed = claimed.at[i]};
        s = read_part(&out->at[i], described.n == claimed.n ? described.at[i] : NULL, err);
    }
    json_decref(manifest);
    if (s != OK || out->n == 1)
        return s;
    digest both = adapted_digest(model_files_digest(&out->at[0].files),
                                 model_files_digest(&out->at[1].files));
    return check_claim("model", json_member(receipt->predicate, "model"), both, err);
}

static void wanted_free(wanted_model *m)
{
    vec_foreach (wanted_part, w, m) {
        free(w->ran_from);
        vec_free(&w->files);
    }
}

status receipt_model_check(const audit_receipt *receipt, diag *err)
{
    wanted_model m;
    status s = wanted_read(receipt, &m, err);
    wanted_free(&m);
    return s;
}

/* ---- Searching for one folder ---- */

typedef struct {
    status (*run)(void *context, const char *folder, diag *err);
    void *context;
} trial;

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

static void list_candidates(str_list *list, const wanted_part *w, const model_places *places)
{
    list_bundled(list, w->receipt, &w->files);
    if (list->n)
        return;

    char *own = store_models_path(w->receipt->source);
    add_by_digest(list, own, &w->files);
    free(own);
    if (places->archive)
        add_by_digest(list, places->archive, &w->files);
    char *cached;
    diag ignored;
    if (hub_find(&w->files, &cached, &ignored) == OK)
        vec_push(list, cached);
    if (w->ran_from && (list->n == 0 || strcmp(list->at[list->n - 1], w->ran_from) != 0))
        add_if_there(list, w->ran_from);
}

static status not_found(const wanted_part *w, diag *err)
{
    const char *wanted = signed_fact(w, "digest"), *name = signed_fact(w, "name");
    const char *commit = signed_fact(w, "commit");
    if (name && commit)
        return diag_set(err, ERR_UNAVAILABLE,
                        "the %s %s is not on this machine; run `verbatim pull %s@%s`, or name "
                        "its folder with -m",
                        w->noun, wanted, name, commit);
    return diag_set(err, ERR_UNAVAILABLE,
                    "the %s %s is not on this machine; name its folder with -m, or an archive "
                    "with --model-archive",
                    w->noun, wanted);
}

static status try_each(const str_list *list, trial t, diag *err)
{
    status first = t.run(t.context, list->at[0], err);
    for (size_t i = 1; first != OK && i < list->n; i++) {
        diag later;
        if (t.run(t.context, list->at[i], &later) == OK)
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
static status try_download(const wanted_part *w, const model_places *places, trial t, diag *err)
{
    const model_files *files = &w->files;
    archive_place place;
    path_text cache;
    digest_text hex = digest_hex(model_files_digest(files));
    TRY(archive_place_parse(w->receipt->source, &place, err));
    TRY(choose_cache(places, &cache, err));
    path_text folder = path_format("%s/%s", cache.text, hex.text);
    if (!is_folder(folder.text))
        note_printf("downloading the %s from the archive into %s", w->noun, folder.text);
    vec_foreach (const model_file, file, files)
        TRY(archive_fetch_file(&place, model_key(hex.text, file->name).text, file->sha256,
                               cache.text, err));
    return t.run(t.context, folder.text, err);
}

static status search(const wanted_part *w, const model_places *places, trial t, diag *err)
{
    str_list list = {0};
    for (size_t i = 0; i < places->n_folders; i++)
        if (folder_is_adapter(places->folders[i]) == w->is_adapter)
            vec_push(&list, str_copy(places->folders[i]));
    bool may_download = !list.n && is_archive_url(w->receipt->source);
    if (!list.n)
        list_candidates(&list, w, places);
    status s = list.n ? try_each(&list, t, err) : not_found(w, err);
    if (s != OK && may_download)
        s = try_download(w, places, t, err);
    if (s != OK && (list.n || may_download))
        diag_prefix(err, "cannot use the receipt's %s, %s", w->noun, signed_fact(w, "digest"));
    str_list_free(&list);
    return s;
}

/* ---- The whole model ---- */

typedef struct {
    model_location at;
    model_attempt *attempt;
    void *context;
} quest;

static status try_adapter(void *context, const char *folder, diag *err)
{
    quest *q = context;
    TRY(model_files_verify(folder, q->at.adapter_listed, err));
    q->at.adapter = str_copy(folder);
    return OK;
}

static status try_base(void *context, const char *folder, diag *err)
{
    quest *q = context;
    free(q->at.folder);
    q->at.folder = str_copy(folder);
    return q->attempt(q->context, &q->at, err);
}

status receipt_model_search(const audit_receipt *receipt, const model_places *places,
                            model_attempt *attempt, void *context, diag *err)
{
    wanted_model m;
    quest q = {{.listed = &m.at[0].files}, attempt, context};
    status s = wanted_read(receipt, &m, err);
    if (s == OK && m.n > 1) {
        q.at.adapter_listed = &m.at[1].files;
        s = search(&m.at[1], places, (trial){try_adapter, &q}, err);
    }
    if (s == OK)
        s = search(&m.at[0], places, (trial){try_base, &q}, err);
    model_location_free(&q.at);
    wanted_free(&m);
    return s;
}
