#include "engine/model/model.h"

#include "engine/blocks/weights.h"
#include "engine/model/config.h"
#include "engine/model/text.h"
#include "engine/model/weight_files.h"

static status stream_weights(void *self, const tensor_list *wanted, weight_sink *sink,
                             void *context, diag *err)
{
    model *m = self;
    TRY(weight_files_stream(m->stored, wanted, sink, context, err));
    m->digest = model_files_digest(&m->files);
    return OK;
}

static status check_tensors(const model *m, diag *err)
{
    model_weights *declared = weights_declare(&m->arch, weight_files_matrix_type(m->stored));
    status s = weight_files_fit(m->stored, &declared->list, err);
    weights_free(declared);
    return s;
}

/* transformers leaves the two apart where the checkpoint gives the head other values. A receipt may
 * name them as tied all the same, so a listed model opens even if its head is of no use. */
static status find_own_head(model *m, diag *err)
{
    bool differs = false;
    if (m->arch.head.tied)
        TRY(weight_files_head_differs(m->stored, &differs, err));
    if (!differs)
        return OK;
    m->arch.head.tied = false;
    status s = check_tensors(m, err);
    m->arch.head.tied = s != OK;
    return m->listed ? OK : s;
}

static status load(model *m, diag *err)
{
    model_folder f = {m->folder, &m->files, m->listed, NULL};
    if (m->listed) /* this covers those that nothing below reads, such as the index */
        TRY(folder_hash_all(&f, false, err));
    TRY(text_read(m, &f, err));
    TRY(folder_add_weights(&f, err));
    TRY(weight_files_open(&f, m->family, &m->stored, err));
    TRY(check_tensors(m, err));
    TRY(find_own_head(m, err));
    m->weights = (weight_source){m, weight_files_matrix_type(m->stored), stream_weights};
    return OK;
}

/* Takes `folder` over. */
static model *model_new(char *folder)
{
    model *m = mem_new(1, sizeof *m);
    m->folder = folder;
    m->sampling_defaults = json_object();
    m->tokenizer_config = json_object();
    return m;
}

static status open_folder(const char *folder, const model_files *listed, model **out, diag *err)
{
    *out = NULL;
    TRY(folder_check(&(model_folder){.path = folder}, err));
    char *absolute = realpath(folder, NULL);
    if (!absolute)
        return diag_errno(err, ERR_UNAVAILABLE, "cannot open %s", folder);
    model *m = model_new(absolute);
    m->listed = listed != NULL;
    if (listed)
        vec_append(&m->files, listed->at, listed->n);
    status s = load(m, err);
    if (s == OK)
        *out = m;
    else
        model_close(m);
    return s;
}

status model_begin(const char *folder, const model_files *listed, model **out, diag *err)
{
    status s = open_folder(folder, listed, out, err);
    /* Weights that do not even fit are most likely other weights: say that, if it is so. */
    diag difference;
    if (listed && s == ERR_BAD_MODEL && model_files_verify(folder, listed, &difference) != OK) {
        *err = difference;
        return difference.code;
    }
    return s;
}

status model_open(const char *folder, model **out, diag *err)
{
    TRY(model_begin(folder, NULL, out, err));
    status s = model_parse_tokenizer(*out, err);
    if (s == OK)
        s = model_complete_tokenizer(*out, err);
    if (s != OK) {
        model_close(*out);
        *out = NULL;
    }
    return s;
}

/* Which extra files count shows only when they are read with the rest. An encoder reads none. */
static status list_extras(model_folder *f, diag *err)
{
    bool any = false;
    for (extra_file which = 0; which < N_EXTRA_FILES; which++)
        any |= folder_has(f, extra_files[which]);
    if (!any || config_names_encoder(f->path))
        return OK;
    model *m = model_new(str_copy(f->path));
    status s = text_read(m, &(model_folder){m->folder, &m->files, false, NULL}, err);
    for (size_t i = 0; i < m->files.n; i++)
        files_add(f->files, m->files.at[i].name);
    model_close(m);
    return s;
}

status model_files_list(const char *folder, model_files *out, diag *err)
{
    *out = (model_files){0};
    model_folder f = {folder, out, false, NULL};
    status s = folder_list(&f, err);
    if (s == OK)
        s = list_extras(&f, err);
    if (s != OK)
        vec_free(out);
    return s;
}

status model_files_hash(const char *folder, model_files *out, diag *err)
{
    model_folder f = {folder, out, false, NULL};
    TRY(model_files_list(folder, out, err));
    status s = folder_hash_all(&f, false, err);
    if (s == OK)
        s = folder_hash_all(&f, true, err);
    if (s != OK)
        vec_free(out);
    return s;
}

void model_close(model *m)
{
    if (!m)
        return;
    model_release_text(m);
    json_decref(m->sampling_defaults);
    weight_files_close(m->stored);
    vec_free(&m->files);
    free(m->folder);
    free(m);
}
