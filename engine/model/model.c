#include "engine/model/model.h"

#include "base/file.h"
#include "base/json_read.h"
#include "base/utf8.h"
#include "engine/model/cache.h"
#include "engine/model/config.h"
#include "engine/model/generation.h"
#include "engine/model/shards.h"

typedef status settings_reader(model *m, json_t *settings, diag *err);

static status read_config(model *m, json_t *config, diag *err)
{
    TRY(config_resolve(config, &m->arch, err));
    return generation_add_eos(m, config, err);
}

static status read_generation_config(model *m, json_t *config, diag *err)
{
    TRY(generation_add_eos(m, config, err));
    return generation_read_defaults(m, config, err);
}

static status read_tokenizer_config(model *m, json_t *config, diag *err)
{
    (void)err;
    json_object_update(m->tokenizer_config, config);
    return OK;
}

static status read_settings(model *m, model_folder *f, const char *name, settings_reader *reader,
                            diag *err)
{
    json_t *settings;
    /* As reals, since model_max_length is often past 64 bits. */
    TRY(folder_read_json(f, name, JSON_DECODE_INT_AS_REAL, &settings, err));
    status s = reader(m, settings, err);
    json_decref(settings);
    return s == OK ? OK : folder_blame(f, name, err);
}

static status read_template_file(model *m, model_folder *f, diag *err)
{
    buf file = {0};
    status s = folder_read(f, FILE_TEMPLATE, &file, err);
    span text = skip_byte_order_mark(buf_span(&file));
    if (s == OK && utf8_check("the text", text, err) != OK)
        s = folder_blame(f, FILE_TEMPLATE, err);
    if (s == OK)
        m->template_file = str_copy(text.at);
    buf_free(&file);
    return s;
}

static status read_text_files(model *m, model_folder *f, diag *err)
{
    TRY(read_settings(m, f, FILE_CONFIG, read_config, err));
    if (folder_has(f, FILE_GENERATION))
        TRY(read_settings(m, f, FILE_GENERATION, read_generation_config, err));
    TRY(folder_read(f, FILE_TOKENIZER, &m->tokenizer_text, err));
    if (folder_has(f, FILE_TEMPLATE))
        TRY(read_template_file(m, f, err));
    if (folder_has(f, FILE_TOKENIZER_CONFIG))
        TRY(read_settings(m, f, FILE_TOKENIZER_CONFIG, read_tokenizer_config, err));
    return OK;
}

static status stream_weights(void *self, const arch *a, weight_sink *sink, void *context, diag *err)
{
    model *m = self;
    TRY(shards_stream(m->shards, a, sink, context, err));
    m->digest = model_files_digest(&m->files);
    return OK;
}

static status load(model *m, bool listed, diag *err)
{
    model_folder f = {m->folder, &m->files, listed, NULL};
    if (listed) /* this covers those that nothing below reads, such as the index */
        TRY(folder_hash_all(&f, false, err));
    TRY(read_text_files(m, &f, err));
    TRY(folder_add_weights(&f, err));
    TRY(shards_open(&f, &m->shards, err));
    TRY(shards_fit(m->shards, &m->arch, err));
    m->weights = (weight_source){m, shards_matrix_type(m->shards), stream_weights};
    return OK;
}

static status open_folder(const char *folder, const model_files *listed, model **out, diag *err)
{
    *out = NULL;
    TRY(folder_check(&(model_folder){.path = folder}, err));
    char *absolute = realpath(folder, NULL);
    if (!absolute)
        return diag_errno(err, ERR_UNAVAILABLE, "cannot open %s", folder);
    model *m = mem_new(1, sizeof *m);
    m->folder = absolute;
    m->sampling_defaults = json_object();
    m->tokenizer_config = json_object();
    cache_identify(m->folder, &m->hub_name, &m->hub_commit);
    if (listed)
        vec_append(&m->files, listed->at, listed->n);
    status s = load(m, listed != NULL, err);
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

status model_parse_tokenizer(model *m, diag *err)
{
    model_folder f = {.path = m->folder};
    status s =
        folder_parse_json(&f, FILE_TOKENIZER, buf_span(&m->tokenizer_text), 0, &m->tokenizer, err);
    buf_free(&m->tokenizer_text);
    if (s == OK && generation_add_tokenizer_eos(m, err) != OK)
        s = folder_blame(&f, FILE_TOKENIZER_CONFIG, err);
    return s;
}

status model_open(const char *folder, model **out, diag *err)
{
    TRY(model_begin(folder, NULL, out, err));
    status s = model_parse_tokenizer(*out, err);
    if (s != OK) {
        model_close(*out);
        *out = NULL;
    }
    return s;
}

void model_release_text(model *m)
{
    buf_free(&m->tokenizer_text);
    json_decref(m->tokenizer);
    json_decref(m->tokenizer_config);
    free(m->template_file);
    m->tokenizer = m->tokenizer_config = NULL;
    m->template_file = NULL;
}

void model_close(model *m)
{
    if (!m)
        return;
    model_release_text(m);
    json_decref(m->sampling_defaults);
    shards_close(m->shards);
    vec_free(&m->files);
    free(m->folder);
    free(m->hub_name);
    free(m->hub_commit);
    free(m);
}
