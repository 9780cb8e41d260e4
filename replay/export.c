#include "replay/export.h"

#include "audit/record/record.h"
#include "audit/store/partial_folder.h"
#include "audit/verify/export.h"
#include "engine/model/copy.h"
#include "service/known_models.h"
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

static status copy_model(const export_options *o, const audit_receipt *receipt, const char *bundle,
                         bool is_only, diag *err)
{
    char *given = NULL, *found = NULL;
    if (o->model)
        TRY(known_models_resolve(NULL, o->model, o->progress, &given, err));
    model_places places = {(const char *const *)&given, given ? 1 : 0, o->model_archive};
    model_files files = {0};
    status s = receipt_model_find(receipt, &places, &files, &found, err);
    if (s == OK) {
        digest d = {0};
        digest_parse(span_of(model_of(receipt)), &d);
        char *to = is_only ? str_format("%s/model", bundle)
                           : str_format("%s/model/%s", bundle, digest_hex(d).text);
        s = model_copy(found, &files, to, (copy_options){.progress = o->progress}, err);
        free(to);
    }
    vec_free(&files);
    free(found);
    free(given);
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
    for (size_t i = 0; o->with_model && i < e->by_model.n; i++)
        TRY(copy_model(o, e->by_model.at[i], folder, e->by_model.n == 1, err));
    return OK;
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
