#include "engine/model/files.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/file.h"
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

static status hash_listed(model_folder *f, diag *err)
{
    TRY(folder_check(f, err));
    TRY(folder_hash_all(f, false, err));
    return folder_hash_all(f, true, err);
}

status model_files_hash(const char *folder, model_files *out, diag *err)
{
    *out = (model_files){0};
    model_folder f = {folder, out, false};
    status s = folder_list(&f, err);
    if (s == OK)
        s = hash_listed(&f, err);
    if (s != OK)
        vec_free(out);
    return s;
}

status model_files_verify(const char *folder, const model_files *files, diag *err)
{
    model_files list = *files;
    return hash_listed(&(model_folder){folder, &list, true}, err);
}

static status copy_file(model_folder *from, const char *name, const char *to, int to_fd, diag *err)
{
    char *draft = str_format(".%s.%d.tmp", name, (int)gettid());
    int fd = openat(to_fd, draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, 0666);
    status s = fd < 0 ? OK : folder_hash(from, name, fd, err);
    if (s == OK && (fd < 0 || fsync(fd) || renameat(to_fd, draft, to_fd, name) || fsync(to_fd)))
        s = diag_errno(err, ERR_UNAVAILABLE, "cannot write %s/%s", to, name);
    if (s != OK)
        unlinkat(to_fd, draft, 0);
    if (fd >= 0)
        close(fd);
    free(draft);
    return s;
}

status model_files_copy(const char *from, const model_files *files, const char *to, diag *err)
{
    model_files list = *files;
    model_folder source = {from, &list, true};
    TRY(folder_check(&source, err));
    TRY(make_folders(to, 0777, err));
    int to_fd = open(to, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (to_fd < 0)
        return diag_errno(err, ERR_UNAVAILABLE, "cannot open %s", to);
    status s = OK;
    for (size_t i = 0; s == OK && i < files->n; i++)
        s = copy_file(&source, files->at[i].name, to, to_fd, err);
    close(to_fd);
    return s;
}
