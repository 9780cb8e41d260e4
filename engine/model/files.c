#include "engine/model/files.h"

#include "base/json_read.h"
#include "base/json_write.h"
#include "engine/model/folder.h"

digest model_files_digest(const model_files *files)
{
    buf lines = {0};
    for (size_t i = 0; i < files->n; i++)
        buf_printf(&lines, "%s  %s\n", digest_hex(files->at[i].sha256).text, files->at[i].name);
    digest d = sha256(buf_span(&lines));
    buf_free(&lines);
    return d;
}

digest adapted_digest(digest base, digest adapter)
{
    model_file parts[] = {{"adapter", adapter}, {"base", base}};
    return model_files_digest(&(model_files){.at = parts, .n = COUNT_OF(parts)});
}

void model_files_write(buf *out, const char *key, const model_files *files)
{
    jw_object(out, key);
    for (size_t i = 0; i < files->n; i++)
        jw_text(out, files->at[i].name, digest_hex(files->at[i].sha256).text);
    jw_object_end(out);
}

status model_files_read(const json_t *object, model_files *out, diag *err)
{
    *out = (model_files){0};
    size_t n = json_object_size(object);
    if (n < 1 || n > MODEL_MAX_FILES)
        return diag_set(err, ERR_BAD_INPUT, "a model's files must be an object of 1 to %d members",
                        MODEL_MAX_FILES);
    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)object, name, value) {
        if (!is_model_file_name(name) ||
            !digest_parse(json_span(value), &files_add(out, name)->sha256)) {
            vec_free(out);
            return diag_set(err, ERR_BAD_INPUT,
                            "the model's file \"%s\" needs a name that a model uses, and a SHA-256",
                            name);
        }
    }
    return OK;
}

status model_files_verify(const char *folder, const model_files *files, diag *err)
{
    model_files list = *files;
    model_folder f = {folder, &list, true, NULL};
    TRY(folder_check(&f, err));
    TRY(folder_hash_all(&f, false, err));
    return folder_hash_all(&f, true, err);
}
