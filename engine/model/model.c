#include "engine/model/model.h"

#include "base/file.h"
#include "base/json_read.h"
#include "base/utf8.h"
#include "engine/blocks/weights.h"
#include "engine/model/config.h"
#include "engine/model/generation.h"
#include "engine/model/pooling_files.h"
#include "engine/model/stored_names.h"
#include "engine/model/tokenizer_class.h"
#include "engine/model/tokenizer_files.h"
#include "engine/model/unsupported.h"
#include "engine/model/weight_files.h"

struct model_text {
    buf tokenizer;  /* until it is parsed */
    json_t *config; /* config.json */
    json_t *extras[N_EXTRA_FILES];
};

typedef status settings_reader(model *m, json_t *settings, diag *err);

static status read_config(model *m, json_t *config, diag *err)
{
    m->text->config = json_incref(config);
    TRY(config_resolve(config, &m->family, &m->arch, err));
    if (!m->listed)
        TRY(unsupported_in_config(config, m->family, &m->arch, err));
    TRY(generation_add_eos(m, config, err));
    return generation_add_eos(m, config_of_text(config), err);
}

static status read_generation_config(model *m, json_t *config, diag *err)
{
    TRY(generation_add_eos(m, config, err));
    return generation_read_defaults(m, config, err);
}

static status read_tokenizer_config(model *m, json_t *config, diag *err)
{
    json_object_update(m->tokenizer_config, config);
    return m->listed ? OK : unsupported_in_tokenizer_config(config, err);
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

static status read_defaults(model *m, model_folder *f, diag *err)
{
    bool has_own_file = folder_has(f, FILE_GENERATION);
    m->generation.file = has_own_file ? FILE_GENERATION : FILE_CONFIG;
    if (has_own_file)
        return read_settings(m, f, FILE_GENERATION, read_generation_config, err);
    json_t *settings = json_copy((json_t *)config_of_text(m->text->config)), *value;
    const char *key;
    json_object_foreach (m->text->config, key, value)
        if (!json_is_null(value))
            json_object_set(settings, key, value);
    status s = generation_read_defaults(m, settings, err);
    json_decref(settings);
    return s == OK ? OK : folder_blame(f, FILE_CONFIG, err);
}

static status read_template(model_folder *f, const char *name, char **out, diag *err)
{
    buf file = {0};
    status s = folder_read(f, name, &file, err);
    span text = skip_byte_order_mark(buf_span(&file));
    if (s == OK && utf8_check("the text", text, err) != OK)
        s = folder_blame(f, name, err);
    *out = s == OK ? str_copy(text.at) : NULL;
    buf_free(&file);
    return s;
}

static status read_extra(model *m, model_folder *f, extra_file which, diag *err)
{
    json_t **out = &m->text->extras[which];
    if (!is_template_file(which))
        return folder_read_json(f, extra_files[which], JSON_DECODE_INT_AS_REAL, out, err);
    char *source;
    TRY(read_template(f, extra_files[which], &source, err));
    *out = json_string(source);
    free(source);
    return OK;
}

static tokenizer_files files_of(const model *m)
{
    return (tokenizer_files){m->text->config,  m->tokenizer_config, m->tokenizer,
                             m->template_file, m->arch.vocab,       m->text->extras};
}

/* An extra file is listed only if it changes something, and the list must be whole before the
 * weights stream. So where one may hold tokens, the tokenizer is parsed now. */
static status unlist_idle_extras(model *m, diag *err)
{
    json_t **extras = m->text->extras;
    if (extras[EXTRA_SPECIAL_TOKENS] || extras[EXTRA_ADDED_TOKENS])
        TRY(model_parse_tokenizer(m, err));
    tokenizer_files files = files_of(m);
    tokenizer_files_drop_idle(&files);
    for (extra_file which = 0; which < N_EXTRA_FILES; which++)
        if (!extras[which])
            files_remove(&m->files, extra_files[which]);
    return OK;
}

static status weights_are_bare(const model_folder *f, const model_family *family, bool *out,
                               diag *err)
{
    model_files names = {0};
    model_folder aside = {f->path, f->settled ? f->files : &names, f->settled, NULL};
    shards set = {0};
    status s = folder_add_weights(&aside, err);
    *out = s == OK && (s = shards_open(&aside, &set, err)) == OK && stored_is_bare(&set, family);
    shards_close(&set);
    vec_free(&names);
    return s;
}

/* Embedders such as Qwen3-Embedding name the class that generates, but hold only the model under
 * it. A folder that holds all of that class generates, whatever else lies there. */
static status read_pooling(model *m, model_folder *f, diag *err)
{
    bool bare = false;
    if (!arch_pools(&m->arch) && folder_has(f, pooling_files[POOLING_MODULES]))
        TRY(weights_are_bare(f, m->family, &bare, err));
    if (bare)
        m->arch.head = (head_spec){HEAD_VECTOR, m->arch.head.norm, .pooling = POOL_MEAN};
    earlier_files earlier = {m->text->config, m->tokenizer_config,
                             m->template_file ||
                                 config_is_set(m->tokenizer_config, "chat_template")};
    return arch_pools(&m->arch) ? pooling_files_read(f, &earlier, &m->arch, &m->usage, err) : OK;
}

static bool is_in_folder(const void *folder, const char *name)
{
    return folder_has(folder, name);
}

static model_folder *holder_of(const char *name, model_folder *f, model_folder *over)
{
    return over && folder_has(over, name) ? over : f;
}

/* Fills all that the files besides the weights decide, but the tokenizer, and lists each that
 * counts. `over` is an adapter's folder, or NULL. */
static status text_read(model *m, model_folder *f, model_folder *over, diag *err)
{
    m->text = mem_new(1, sizeof *m->text);
    TRY(unsupported_in_folder(f, err));
    TRY(unsupported_in_listing(is_in_folder, f, f->path, err));
    TRY(read_settings(m, f, FILE_CONFIG, read_config, err));
    TRY(unsupported_in_modelopt_file(f, err));
    TRY(read_defaults(m, holder_of(FILE_GENERATION, f, over), err));
    TRY(folder_read(holder_of(FILE_TOKENIZER, f, over), FILE_TOKENIZER, &m->text->tokenizer, err));
    model_folder *saved = holder_of(FILE_TOKENIZER_CONFIG, f, over);
    model_folder *from = holder_of(FILE_TEMPLATE, saved, over);
    if (folder_has(from, FILE_TEMPLATE))
        TRY(read_template(from, FILE_TEMPLATE, &m->template_file, err));
    if (folder_has(saved, FILE_TOKENIZER_CONFIG))
        TRY(read_settings(m, saved, FILE_TOKENIZER_CONFIG, read_tokenizer_config, err));
    TRY(read_pooling(m, f, err));
    for (extra_file which = 0; which < N_EXTRA_FILES; which++) {
        from = holder_of(extra_files[which], saved, over);
        if (tokenizer_files_reads(m->tokenizer_config, which) &&
            folder_has(from, extra_files[which]))
            TRY(read_extra(m, from, which, err));
    }
    return m->listed || over ? OK : unlist_idle_extras(m, err);
}

status model_parse_tokenizer(model *m, diag *err)
{
    if (m->tokenizer)
        return OK;
    model_folder f = {.path = m->folder};
    status s =
        folder_parse_json(&f, FILE_TOKENIZER, buf_span(&m->text->tokenizer), 0, &m->tokenizer, err);
    buf_free(&m->text->tokenizer);
    return s;
}

static status merge_tokenizer_files(model *m, diag *err)
{
    tokenizer_files files = files_of(m);
    tokenizer_reading merged;
    if (tokenizer_files_merge(&files, &merged, err) != OK)
        return diag_prefix(err, "%s", m->folder);
    const json_t *written = json_member(m->tokenizer, "added_tokens");
    m->tokenizer_completed =
        json_array_size(merged.added_tokens) && !json_equal(merged.added_tokens, written);
    if (m->tokenizer_completed)
        json_object_set(m->tokenizer, "added_tokens", merged.added_tokens);
    json_decref(merged.added_tokens);
    json_decref(m->tokenizer_config);
    m->tokenizer_config = merged.config;
    if (m->text->extras[EXTRA_TOOL_TEMPLATE] || m->text->extras[EXTRA_DEFAULT_TEMPLATE]) {
        free(m->template_file);
        m->template_file = NULL;
    }
    return OK;
}

status model_complete_tokenizer(model *m, diag *err)
{
    model_folder f = {.path = m->folder};
    if (merge_tokenizer_files(m, err) != OK && !m->listed)
        return err->code;
    tokenizer_class kind = tokenizer_class_of(m->text->config, m->tokenizer_config, m->tokenizer);
    m->usage.has_parts =
        m->arch.added.parts > 1 && tokenizer_class_gives_types(kind, m->tokenizer_config);
    bool refused = tokenizer_class_apply(m->text->config, m->tokenizer_config, m->tokenizer, err);
    if ((refused && !m->listed) || generation_add_tokenizer_eos(m, err) != OK)
        return folder_blame(&f, FILE_TOKENIZER_CONFIG, err);
    return OK;
}

void model_release_text(model *m)
{
    if (m->text) {
        buf_free(&m->text->tokenizer);
        json_decref(m->text->config);
        for (extra_file which = 0; which < N_EXTRA_FILES; which++)
            json_decref(m->text->extras[which]);
    }
    free(m->text);
    json_decref(m->tokenizer);
    json_decref(m->tokenizer_config);
    free(m->template_file);
    m->text = NULL;
    m->tokenizer = m->tokenizer_config = NULL;
    m->template_file = NULL;
}

static status describe_weights(void *self, tensor_list *wanted, diag *err)
{
    return weight_files_fit(((model *)self)->stored, wanted, err);
}

/* Listed weights that are not even sound are most likely other weights: say that, if it is so. */
static status suspect_other_weights(const char *folder, const model_files *listed, status s,
                                    diag *err)
{
    diag difference;
    if (!listed || s != ERR_BAD_MODEL || model_files_verify(folder, listed, &difference) == OK)
        return s;
    *err = difference;
    return difference.code;
}

/* Follows a pass over all the weights, which ended with `s`. */
static status take_digest(model *m, status s, diag *err)
{
    if (s == OK)
        m->digest = model_files_digest(&m->files);
    return suspect_other_weights(m->folder, m->listed ? &m->files : NULL, s, err);
}

static status stream_weights(void *self, const tensor_list *wanted, weight_sink *sink,
                             void *context, diag *err)
{
    (void)wanted;
    model *m = self;
    return take_digest(m, weight_files_stream(m->stored, sink, context, err), err);
}

static status settle_weights(void *self, const tensor_list *wanted, diag *err)
{
    model *m = self;
    return take_digest(m, weight_files_settle(m->stored, wanted, err), err);
}

static status stream_some_weights(void *self, const tensor_list *wanted, size_t first, size_t n,
                                  weight_sink *sink, void *context, diag *err)
{
    return weight_files_stream_some(((model *)self)->stored, wanted, first, n, sink, context, err);
}

static status check_tensors(const model *m, diag *err)
{
    model_weights *declared = weights_declare(&m->arch);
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
    TRY(text_read(m, &f, NULL, err));
    TRY(folder_add_weights(&f, err));
    quantisation schemes;
    TRY(config_quantisation(m->text->config, &schemes, err));
    schemes.as_recorded = m->listed;
    TRY(weight_files_open(&f, m->family, arch_pools(&m->arch), &schemes, &m->stored, err));
    TRY(check_tensors(m, err));
    TRY(find_own_head(m, err));
    m->weights =
        (weight_source){m, describe_weights, stream_weights, settle_weights, stream_some_weights};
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
    return suspect_other_weights(folder, listed, open_folder(folder, listed, out, err), err);
}

status model_begin_over(const model *base, const char *folder, const model_files *files,
                        model **out, diag *err)
{
    model_files below = base->files, above = *files;
    model *m = model_new(str_copy(folder));
    m->listed = base->listed;
    status s = text_read(m, &(model_folder){base->folder, &below, true, NULL},
                         &(model_folder){folder, &above, true, NULL}, err);
    m->arch = base->arch;
    if (s != OK)
        model_close(m);
    *out = s == OK ? m : NULL;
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

/* Which extra and pooling files count shows only when they are read with the rest. */
static status list_extras(model_folder *f, diag *err)
{
    bool any = folder_has(f, pooling_files[POOLING_MODULES]);
    for (extra_file which = 0; which < N_EXTRA_FILES; which++)
        any |= folder_has(f, extra_files[which]);
    if (!any)
        return OK;
    model *m = model_new(str_copy(f->path));
    status s = text_read(m, &(model_folder){m->folder, &m->files, false, NULL}, NULL, err);
    for (size_t i = 0; i < m->files.n; i++)
        files_add(f->files, m->files.at[i].name);
    model_close(m);
    return s;
}

/* An adapter's count wherever transformers would read them. */
static status list_adapters_extras(model_folder *f, diag *err)
{
    json_t *config = NULL;
    if (folder_has(f, FILE_TOKENIZER_CONFIG))
        TRY(folder_read_json(f, FILE_TOKENIZER_CONFIG, JSON_DECODE_INT_AS_REAL, &config, err));
    for (extra_file which = 0; which < N_EXTRA_FILES; which++)
        if (tokenizer_files_reads(config, which) && folder_has(f, extra_files[which]))
            files_add(f->files, extra_files[which]);
    json_decref(config);
    return OK;
}

status model_files_list(const char *folder, model_files *out, diag *err)
{
    *out = (model_files){0};
    model_folder f = {folder, out, false, NULL};
    status s = folder_list(&f, err);
    if (s == OK)
        s = folder_is_adapter(folder) ? list_adapters_extras(&f, err) : list_extras(&f, err);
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

bool model_may_pool(const char *folder)
{
    model_files files = {0};
    model_folder f = {folder, &files, false, NULL};
    json_t *config;
    const model_family *family;
    arch a;
    diag ignored; /* opening the model reports it */
    bool pools = false;
    if (folder_read_json(&f, FILE_CONFIG, JSON_DECODE_INT_AS_REAL, &config, &ignored) == OK &&
        config_resolve(config, &family, &a, &ignored) == OK && !(pools = arch_pools(&a)))
        weights_are_bare(&f, family, &pools, &ignored);
    json_decref(config);
    vec_free(&files);
    return pools;
}

void model_close(model *m)
{
    if (!m)
        return;
    model_release_text(m);
    json_decref(m->sampling_defaults);
    pooling_usage_free(&m->usage);
    weight_files_close(m->stored);
    vec_free(&m->files);
    free(m->folder);
    free(m);
}
