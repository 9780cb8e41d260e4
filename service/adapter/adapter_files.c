#include "service/adapter/adapter_files.h"

#include <math.h>

#include "service/adapter/factors.h"
#include "service/adapter/peft_config.h"

struct adapter_weights {
    shards set;
    factors *factors;
};

static bool are_finite(const stored_tensor *t, const void *values)
{
    for (size_t i = 0; t->readable && i < (t->end - t->begin) / dtype_size(t->type); i++)
        if (!isfinite(dtype_load(t->type, values, i)))
            return false;
    return true;
}

/* Each tensor keeps a digest of its own, which a later reading must give again. */
static status hash_weights(model_folder *f, shards *set, diag *err)
{
    const shard *file = &set->files.at[0];
    sha256_stream *hash = sha256_begin();
    sha256_add(hash, file->head.at, file->head.n);
    status s = OK;
    for (shard_tensor *t = file->tensors; s == OK && t < file->tensors + file->stored.n; t++) {
        void *values;
        if ((s = shards_read_aside(set, t, &values, err)) == OK)
            sha256_add(hash, values, t->stored->end - t->stored->begin);
        if (s == OK && !are_finite(t->stored, values))
            s = shards_blame(set, t, err, "has a value that is not finite");
        free(values);
    }
    digest found = sha256_end(hash);
    return s == OK ? folder_record(f, file->name, found, err) : s;
}

static status open_weights(adapter_files *a, model_folder *f, const json_t *config,
                           const model *base, diag *err)
{
    if (peft_config_check(config, err) != OK)
        return folder_blame(f, FILE_ADAPTER, err);
    if (arch_pools(&base->arch))
        return diag_set(err, ERR_BAD_MODEL,
                        "%s embeds or reranks, and adapters are supported only on models that "
                        "generate; merge %s into it",
                        base->folder, a->folder);
    adapter_weights *w = a->weights = mem_new(1, sizeof *w);
    TRY(shards_open(f, &w->set, err));
    if (w->set.files.n != 1)
        return diag_set(err, ERR_BAD_MODEL, "an adapter has one file of weights");
    TRY(factors_match(&w->set, config, base, &w->factors, err));
    return hash_weights(f, &w->set, err);
}

status adapter_files_open(const char *folder, const model_files *listed, const model *base,
                          adapter_files *out, diag *err)
{
    *out = (adapter_files){.folder = realpath(folder, NULL)};
    if (!out->folder)
        return diag_errno(err, ERR_UNAVAILABLE, "cannot open %s", folder);
    if (listed)
        vec_append(&out->files, listed->at, listed->n);
    else
        TRY(model_files_list(out->folder, &out->files, err));
    model_folder f = {out->folder, &out->files, listed != NULL, NULL};
    json_t *config;
    TRY(folder_hash_all(&f, false, err));
    TRY(folder_read_json(&f, FILE_ADAPTER, JSON_DECODE_INT_AS_REAL, &config, err));
    status s = open_weights(out, &f, config, base, err);
    json_decref(config);
    out->digest = model_files_digest(&out->files);
    return s;
}

adapter adapter_files_for_engine(const adapter_files *a)
{
    return factors_for_engine(a->weights->factors, a->digest);
}

void adapter_files_release_weights(adapter_files *a)
{
    if (a->weights) {
        factors_free(a->weights->factors);
        shards_close(&a->weights->set);
    }
    free(a->weights);
    a->weights = NULL;
}

void adapter_files_close(adapter_files *a)
{
    adapter_files_release_weights(a);
    vec_free(&a->files);
    free(a->folder);
    *a = (adapter_files){0};
}

digest adapter_files_text_digest(const adapter_files *a)
{
    model_files text = {0};
    vec_append(&text, a->files.at, a->files.n);
    files_remove(&text, FILE_ADAPTER);
    files_remove(&text, FILE_ADAPTER_WEIGHTS);
    digest all = text.n ? model_files_digest(&text) : (digest){0};
    vec_free(&text);
    return all;
}
