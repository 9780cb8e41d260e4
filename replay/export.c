#include "replay/export.h"

#include "audit/record/record.h"
#include "audit/store/partial_folder.h"
#include "audit/verify/export.h"
#include "base/file.h"
#include "engine/model/copy.h"
#include "service/model_search.h"

typedef struct {
    bundle_writer *bundle;
    export_counts counts;
    VEC(audit_receipt *) by_model; /* one receipt for each model */
} export;

static const char *model_of(const audit_receipt *r)
{
    return predicate_text(r->predicate, "model", "digest");
}

static status add_receipt(export *e, const audit_listing *listed, diag *err)
{
    audit_receipt *receipt;
    TRY(bundle_add(e->bundle, listed->place, &receipt, err));
    e->counts.all++;
    e->counts.events += receipt->is_event;
    bool adds_model = !receipt->is_event;
    for (size_t i = 0; i < e->by_model.n; i++)
        adds_model &= strcmp(model_of(e->by_model.at[i]), model_of(receipt)) != 0;
    if (adds_model)
        vec_push(&e->by_model, receipt);
    else
        audit_receipt_free(receipt);
    return OK;
}

typedef struct {
    const export_options *options;
    const char *bundle;
    bool has_one_model;
    str_list copied; /* folders in the bundle, since adapters share a base */
    diag unwritten;  /* which another source would not mend */
} model_copier;

static status copy_folder(model_copier *c, const char *from, const model_files *files, bool is_only,
                          diag *err)
{
    path_text to =
        is_only ? path_format("%s/model", c->bundle)
                : path_format("%s/model/%s", c->bundle, digest_hex(model_files_digest(files)).text);
    vec_foreach (char *const, done, &c->copied)
        if (strcmp(*done, to.text) == 0)
            return OK;
    TRY(model_files_verify(from, files, err));
    diag why;
    if (c->unwritten.code == OK &&
        model_copy(from, files, to.text, (copy_options){.progress = c->options->progress}, &why) !=
            OK)
        c->unwritten = why;
    vec_push(&c->copied, str_copy(to.text));
    return OK;
}

static status copy_model(void *context, const model_location *at, diag *err)
{
    model_copier *c = context;
    TRY(copy_folder(c, at->folder, at->listed, c->has_one_model && !at->adapter, err));
    return at->adapter ? copy_folder(c, at->adapter, at->adapter_listed, false, err) : OK;
}

static status copy_models(const export_options *o, const export *e, const char *bundle, diag *err)
{
    model_copier c = {o, bundle, .has_one_model = e->by_model.n == 1};
    str_list given = {0};
    status s =
        o->model && e->by_model.n ? model_places_add(o->model, true, o->progress, &given, err) : OK;
    model_places places = {(const char *const *)given.at, given.n, o->model_archive};
    for (size_t i = 0; s == OK && i < e->by_model.n; i++)
        if ((s = receipt_model_search(e->by_model.at[i], &places, copy_model, &c, err)) == OK &&
            c.unwritten.code != OK)
            s = (*err = c.unwritten).code;
    str_list_free(&given);
    str_list_free(&c.copied);
    return s;
}

static status fill(const export_options *o, selection *s, export *e, const char *folder, diag *err)
{
    for (const audit_listing *listed; (listed = selection_next(s, err));)
        TRY(add_receipt(e, listed, err));
    TRY(err->code);
    if (e->counts.all == 0)
        return selection_no_match(s, err);
    for (size_t i = 0; i < o->n_checkpoints; i++)
        TRY(bundle_prove_from(e->bundle, o->checkpoints[i], err));
    TRY(bundle_write(e->bundle, folder, err));
    return o->with_model ? copy_models(o, e, folder, err) : OK;
}

status selection_export(selection *s, const export_options *o, export_counts *counts, diag *err)
{
    partial_folder partial;
    TRY(partial_folder_begin(o->folder, &partial, err));
    export e = {.bundle = bundle_writer_new(s->reader)};
    status got = partial_folder_end(&partial, fill(o, s, &e, partial.path, err), err);
    *counts = e.counts;
    for (size_t i = 0; i < e.by_model.n; i++)
        audit_receipt_free(e.by_model.at[i]);
    vec_free(&e.by_model);
    bundle_writer_free(e.bundle);
    return got;
}
