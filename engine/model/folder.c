#include "engine/model/folder.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/json_read.h"

enum { MAX_TEXT_FILE_BYTES = 128 << 20, HASH_PIECE_BYTES = 256 << 10 };

/* The files that count wherever they are present, but for the weights and their index. */
static const struct {
    const char *name;
    bool required;
} text_files[] = {
    {FILE_GENERATION, false}, {FILE_TOKENIZER_CONFIG, false}, {FILE_TEMPLATE, false},
    {FILE_CONFIG, true},      {FILE_TOKENIZER, true},
};

const char *const extra_files[N_EXTRA_FILES] = {
    [EXTRA_ADDED_TOKENS] = FILE_ADDED_TOKENS,
    [EXTRA_SPECIAL_TOKENS] = "special_tokens_map.json",
    [EXTRA_PROCESSOR_TEMPLATE] = "chat_template.json",
    [EXTRA_DEFAULT_TEMPLATE] = FOLDER_TEMPLATES "/default.jinja",
    [EXTRA_TOOL_TEMPLATE] = FOLDER_TEMPLATES "/tool_use.jinja",
};

const char *const pooling_files[N_POOLING_FILES] = {
    [POOLING_MODULES] = "modules.json",
    [POOLING_MODEL] = "config_sentence_transformers.json",
    [POOLING_TRANSFORMER] = "sentence_bert_config.json",
    [POOLING_MODE] = FOLDER_POOLING "/" FILE_CONFIG,
    [POOLING_NORMALIZE] = FOLDER_NORMALIZE "/" FILE_CONFIG,
};

const char *last_name(const char *name)
{
    const char *slash = strrchr(name, '/');
    return slash ? slash + 1 : name;
}

bool is_plain_name(span name)
{
    static const char allowed[] =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._-";
    for (size_t i = 0; i < name.n; i++)
        if (!memchr(allowed, name.at[i], sizeof allowed - 1))
            return false;
    return name.n && name.n <= MODEL_MAX_NAME && name.at[0] != '.' && name.at[0] != '-';
}

bool is_weights_name(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot && strcmp(dot, ".safetensors") == 0;
}

bool is_model_file_name(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(text_files); i++)
        if (strcmp(name, text_files[i].name) == 0)
            return true;
    for (size_t i = 0; i < N_EXTRA_FILES; i++)
        if (strcmp(name, extra_files[i]) == 0)
            return true;
    for (size_t i = 0; i < N_POOLING_FILES; i++)
        if (strcmp(name, pooling_files[i]) == 0)
            return true;
    return strcmp(name, FILE_INDEX) == 0 || strcmp(name, FILE_ADAPTER) == 0 ||
           (is_plain_name(span_of(name)) && is_weights_name(name));
}

static model_file *files_find(const model_files *files, const char *name)
{
    for (size_t i = 0; i < files->n; i++)
        if (strcmp(files->at[i].name, name) == 0)
            return &files->at[i];
    return NULL;
}

model_file *files_add(model_files *files, const char *name)
{
    model_file *entry = files_find(files, name);
    if (entry)
        return entry;
    vec_reserve(files, files->n + 1);
    entry = files->at + files->n++;
    for (; entry > files->at && strcmp(entry[-1].name, name) > 0; entry--)
        entry[0] = entry[-1];
    *entry = (model_file){0};
    snprintf(entry->name, sizeof entry->name, "%s", name);
    return entry;
}

void files_remove(model_files *files, const char *name)
{
    model_file *entry = files_find(files, name);
    if (!entry)
        return;
    files->n--;
    memmove(entry, entry + 1, (size_t)(files->at + files->n - entry) * sizeof *entry);
}

status folder_check(const model_folder *f, diag *err)
{
    if (is_folder(f->path))
        return OK;
    return diag_set(err, ERR_UNAVAILABLE, "there is no model folder at %s", f->path);
}

status folder_blame(const model_folder *f, const char *name, diag *err)
{
    err->code = ERR_BAD_MODEL;
    return diag_prefix(err, "%s/%s", f->path, name);
}

bool folder_has(const model_folder *f, const char *name)
{
    if (f->settled)
        return files_find(f->files, name) != NULL;
    /* A broken link counts: a file that has gone missing must not pass for one that never was. */
    struct stat info;
    char *path = str_format("%s/%s", f->path, name);
    bool found = lstat(path, &info) == 0;
    free(path);
    return found;
}

bool folder_is_adapter(const char *path)
{
    model_folder f = {.path = path};
    return folder_has(&f, FILE_ADAPTER) && !folder_has(&f, FILE_WEIGHTS) &&
           !folder_has(&f, FILE_INDEX);
}

/* As in the hub's cache, git-annex and DVC, which moves two of an MD5's digits to a folder. */
static bool holds_a_digest(const char *name)
{
    enum { FEWEST_DIGITS = 30 };
    for (; *name; name++)
        if (strspn(name, "0123456789abcdef") >= FEWEST_DIGITS)
            return true;
    return false;
}

/* Nix puts a hash and a dash before a file's name. */
static bool is_namesake(const char *other, const char *name)
{
    const char *found = other + strlen(other) - MIN(strlen(other), strlen(name));
    return strcmp(found, name) == 0 && (found == other || found[-1] == '-');
}

/* Whether the file `name` may really be `target`. A link may stay in its folder, as a Kubernetes
 * volume's do; or lead to a file named by its digest, which a stranger cannot guess; or to its
 * namesake, which is then a model's file too. */
static bool may_lead_to(const char *folder, const char *name, const char *target)
{
    const char *last = last_name(target);
    bool inside =
        span_starts_with(span_of(target), span_of(folder)) && target[strlen(folder)] == '/';
    return inside || holds_a_digest(last) || is_namesake(last, last_name(name));
}

/* A model may come from someone else, and its files are served to clients and copied to bundles. */
static status check_link(const model_folder *f, const char *name, const char *path, diag *err)
{
    struct stat info;
    if (lstat(path, &info) != 0 || !S_ISLNK(info.st_mode))
        return OK;
    char *folder = realpath(f->path, NULL), *target = realpath(path, NULL);
    status s = OK; /* opening a broken link reports it */
    if (folder && target && !may_lead_to(folder, name, target))
        s = diag_set(err, ERR_BAD_MODEL,
                     "%s is a link out of the model's folder, to %s; put the file itself there, "
                     "or give both the same name",
                     path, target);
    free(folder);
    free(target);
    return s;
}

status folder_open(const model_folder *f, const char *name, int *fd, uint64_t *size, diag *err)
{
    char *path = str_format("%s/%s", f->path, name);
    status s = OK, code = f->settled ? ERR_UNAVAILABLE : ERR_BAD_MODEL;
    struct stat info = {0};
    *fd = -1;
    if (check_link(f, name, path, err) != OK) {
        s = err->code = code;
    } else if ((*fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)) <
               0) { /* a FIFO must not block */
        s = diag_errno(err, code, "cannot open %s", path);
    } else if (fstat(*fd, &info) != 0 || !S_ISREG(info.st_mode)) {
        s = diag_set(err, code, "%s is not a regular file", path);
        close(*fd);
        *fd = -1;
    }
    *size = (uint64_t)info.st_size;
    free(path);
    return s;
}

status folder_read_at(const model_folder *f, const char *name, int fd, uint64_t offset, void *out,
                      size_t n, diag *err)
{
    for (size_t done = 0; done < n;) {
        ssize_t got = pread(fd, (char *)out + done, n - done, (off_t)(offset + done));
        if (got < 0 && errno == EINTR)
            continue;
        if (got < 0)
            return diag_errno(err, ERR_UNAVAILABLE, "cannot read %s/%s", f->path, name);
        if (got == 0)
            return diag_set(err, ERR_BAD_MODEL, "%s/%s was cut short while it was being read",
                            f->path, name);
        done += (size_t)got;
    }
    return OK;
}

status folder_record(model_folder *f, const char *name, digest found, diag *err)
{
    if (!f->settled) {
        files_add(f->files, name)->sha256 = found;
        return OK;
    }
    const model_file *wanted = files_find(f->files, name);
    if (!wanted)
        return diag_set(err, ERR_BAD_MODEL, "the model's list of files lacks %s", name);
    if (digest_equal(found, wanted->sha256))
        return OK;
    return diag_set(err, ERR_UNAVAILABLE, "wrong model: %s/%s has SHA-256 %s, not the recorded %s",
                    f->path, name, digest_hex(found).text, digest_hex(wanted->sha256).text);
}

status folder_read(model_folder *f, const char *name, buf *out, diag *err)
{
    int fd;
    uint64_t size;
    TRY(folder_open(f, name, &fd, &size, err));
    status s = size > MAX_TEXT_FILE_BYTES
                   ? diag_set(err, ERR_BAD_MODEL, "%s/%s is larger than the limit of %d bytes",
                              f->path, name, MAX_TEXT_FILE_BYTES)
                   : folder_read_at(f, name, fd, 0, buf_extend(out, size), size, err);
    close(fd);
    return s == OK ? folder_record(f, name, sha256(buf_span(out)), err) : s;
}

status folder_parse_json(const model_folder *f, const char *name, span text, size_t flags,
                         json_t **object, diag *err)
{
    if (json_parse(text, flags, object, err) != OK)
        return folder_blame(f, name, err);
    if (json_is_object(*object))
        return OK;
    json_decref(*object);
    *object = NULL;
    diag_set(err, ERR_BAD_MODEL, "it must hold a JSON object");
    return folder_blame(f, name, err);
}

status folder_read_json(model_folder *f, const char *name, size_t flags, json_t **object, diag *err)
{
    buf text = {0};
    *object = NULL;
    status s = folder_read(f, name, &text, err);
    if (s == OK)
        s = folder_parse_json(f, name, buf_span(&text), flags, object, err);
    buf_free(&text);
    return s;
}

static status add_indexed_files(model_files *files, json_t *weight_map, diag *err)
{
    if (!json_object_size(weight_map))
        return diag_set(err, ERR_BAD_MODEL, "weight_map names no files");
    const char *tensor;
    json_t *value;
    json_object_foreach (weight_map, tensor, value) {
        span name = json_span(value);
        if (!is_plain_name(name) || !is_weights_name(name.at))
            return diag_set(err, ERR_BAD_MODEL,
                            "weight_map puts %s in \"%s\", which is not the plain name of a "
                            ".safetensors file in this folder, of at most %d bytes",
                            tensor, name.at, MODEL_MAX_NAME);
        files_add(files, name.at);
        if (files->n > MODEL_MAX_FILES)
            return diag_set(err, ERR_BAD_MODEL, "the model has more than %d files",
                            MODEL_MAX_FILES);
    }
    return OK;
}

status folder_add_weights(model_folder *f, diag *err)
{
    if (f->settled)
        return OK;
    if (folder_has(f, FILE_WEIGHTS)) {
        files_add(f->files, FILE_WEIGHTS);
        return OK;
    }
    if (!folder_has(f, FILE_INDEX))
        return diag_set(err, ERR_BAD_MODEL,
                        "%s has neither " FILE_WEIGHTS " nor " FILE_INDEX
                        "; only safetensors weights can be read",
                        f->path);
    json_t *index;
    TRY(folder_read_json(f, FILE_INDEX, JSON_DECODE_INT_AS_REAL, &index, err));
    status s = add_indexed_files(f->files, json_member(index, "weight_map"), err);
    json_decref(index);
    return s == OK ? OK : folder_blame(f, FILE_INDEX, err);
}

status folder_hash_open(model_folder *f, const char *name, int fd, uint64_t size, int copy,
                        diag *err)
{
    char *piece = mem_new(HASH_PIECE_BYTES, 1);
    sha256_stream *hash = sha256_begin();
    status s = OK;
    for (uint64_t at = 0; s == OK && at < size; at += HASH_PIECE_BYTES) {
        size_t n = MIN(size - at, HASH_PIECE_BYTES);
        s = folder_read_at(f, name, fd, at, piece, n, err);
        sha256_add(hash, piece, n);
        if (s == OK && copy >= 0 && !write_all(copy, (span){piece, n}))
            s = diag_errno(err, ERR_UNAVAILABLE, "cannot write a copy of %s/%s", f->path, name);
        if (f->progress)
            f->progress->report(f->progress->user, copy < 0 ? "checking" : "copying", name, at + n,
                                size);
    }
    digest found = sha256_end(hash);
    free(piece);
    return s == OK ? folder_record(f, name, found, err) : s;
}

status folder_hash(model_folder *f, const char *name, diag *err)
{
    int fd;
    uint64_t size;
    TRY(folder_open(f, name, &fd, &size, err));
    status s = folder_hash_open(f, name, fd, size, -1, err);
    close(fd);
    return s;
}

status folder_hash_all(model_folder *f, bool weights, diag *err)
{
    for (size_t i = 0; i < f->files->n; i++)
        if (is_weights_name(f->files->at[i].name) == weights)
            TRY(folder_hash(f, f->files->at[i].name, err));
    return OK;
}

/* The base's config.json decides the architecture, so a copy beside the adapter does not count. */
static status list_adapter(model_folder *f, diag *err)
{
    for (size_t i = 0; i < COUNT_OF(text_files); i++)
        if (strcmp(text_files[i].name, FILE_CONFIG) != 0 && folder_has(f, text_files[i].name))
            files_add(f->files, text_files[i].name);
    files_add(f->files, FILE_ADAPTER);
    files_add(f->files, FILE_ADAPTER_WEIGHTS);
    if (folder_has(f, FILE_ADAPTER_WEIGHTS))
        return OK;
    return diag_set(err, ERR_BAD_MODEL, "%s has no " FILE_ADAPTER_WEIGHTS "%s", f->path,
                    folder_has(f, "adapter_model.bin")
                        ? "; adapter_model.bin is a pickle, which is never read, so save the "
                          "adapter again with safe_serialization=True"
                        : "");
}

status folder_list(model_folder *f, diag *err)
{
    TRY(folder_check(f, err));
    if (folder_is_adapter(f->path))
        return list_adapter(f, err);
    for (size_t i = 0; i < COUNT_OF(text_files); i++)
        if (text_files[i].required || folder_has(f, text_files[i].name))
            files_add(f->files, text_files[i].name);
    return folder_add_weights(f, err);
}
