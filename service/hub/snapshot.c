#include "service/hub/snapshot.h"

#include <stdio.h>

#include "base/file.h"
#include "base/json_read.h"
#include "engine/model/model.h"
#include "engine/model/tokenizer_files.h"

enum { TREE_FORMAT = 1, LARGEST_TREE_BYTES = 256 << 20 };

char *snapshot_folder(const cached_repo *repo, const char *commit)
{
    return str_format("%s/snapshots/%s", repo->folder, commit);
}

/* tokenizer_config.json comes before the files that it decides on. */
const char *snapshot_optional_file(size_t index)
{
    static const char *const first[] = {FILE_GENERATION, FILE_TOKENIZER_CONFIG, FILE_TEMPLATE,
                                        FILE_ADAPTER};
    if (index < COUNT_OF(first))
        return first[index];
    index -= COUNT_OF(first);
    return index < N_EXTRA_FILES ? extra_files[index] : NULL;
}

bool snapshot_wants(const char *folder, const char *name)
{
    extra_file which = 0;
    while (which < N_EXTRA_FILES && strcmp(extra_files[which], name) != 0)
        which++;
    if (which == N_EXTRA_FILES || is_template_file(which))
        return true;
    model_files files = {0};
    json_t *config;
    diag ignored; /* opening the model reports a damaged one */
    folder_read_json(&(model_folder){folder, &files, false, NULL}, FILE_TOKENIZER_CONFIG,
                     JSON_DECODE_INT_AS_REAL, &config, &ignored);
    bool wanted = tokenizer_files_reads(config, which);
    json_decref(config);
    vec_free(&files);
    return wanted;
}

static path_text absence_path(const cached_repo *repo, const char *commit, const char *name)
{
    return path_format("%s/.no_exist/%s/%s", repo->folder, commit, name);
}

void snapshot_note_absent(const cached_repo *repo, const char *commit, const char *name)
{
    path_text path = absence_path(repo, commit, name);
    diag read_only;
    if (!is_file(path.text) && make_folders_for(path.text, 0777, &read_only) == OK)
        file_overwrite(path.text, span_of(""), MODE_SHARED, &read_only);
}

/* An object with a member for each of the commit's files, or NULL. The caller owns it. */
static json_t *read_tree(const cached_repo *repo, const char *commit)
{
    path_text path = path_format("%s/trees/%s.json", repo->folder, commit);
    json_t *tree = NULL, *files = NULL;
    diag absent;
    if (json_parse_file(path.text, LARGEST_TREE_BYTES, JSON_DECODE_INT_AS_REAL, &tree, &absent) ==
            OK &&
        json_number_value(json_member(tree, "format_version")) == TREE_FORMAT &&
        json_is_object(json_member(tree, "files")))
        files = json_incref(json_member(tree, "files"));
    json_decref(tree);
    return files;
}

static bool has_file(const char *folder, const char *name)
{
    return is_file(path_format("%s/%s", folder, name).text);
}

static bool has_needed_files(const char *folder)
{
    model_files files = {0};
    diag incomplete;
    bool complete = folder_list(&(model_folder){folder, &files, false, NULL}, &incomplete) == OK;
    for (size_t i = 0; complete && i < files.n; i++)
        complete = has_file(folder, files.at[i].name);
    vec_free(&files);
    return complete;
}

static snapshot_state state_of_file(const cached_repo *repo, const char *commit, const char *folder,
                                    const json_t *tree, const char *name)
{
    if (has_file(folder, name) || is_file(absence_path(repo, commit, name).text) ||
        !snapshot_wants(folder, name))
        return SNAPSHOT_WHOLE;
    if (folder_has(&(model_folder){.path = folder}, name)) /* a link whose blob has gone */
        return SNAPSHOT_LACKING;
    if (tree)
        return json_object_get(tree, name) ? SNAPSHOT_LACKING : SNAPSHOT_WHOLE;
    /* transformers never writes this one, so the record for tool_use.jinja answers for both. */
    return strcmp(name, extra_files[EXTRA_DEFAULT_TEMPLATE]) == 0 ? SNAPSHOT_WHOLE
                                                                  : SNAPSHOT_UNSURE;
}

static void examine_file(const cached_repo *repo, const char *folder, const json_t *tree,
                         const char *name, snapshot *out)
{
    snapshot_state state = state_of_file(repo, out->commit, folder, tree, name);
    if (state < out->state) {
        out->state = state;
        out->file = name;
    }
}

static void examine_files(const cached_repo *repo, const char *folder, snapshot *out)
{
    json_t *tree = read_tree(repo, out->commit);
    out->state = SNAPSHOT_WHOLE;
    for (size_t i = 0; snapshot_optional_file(i); i++)
        examine_file(repo, folder, tree, snapshot_optional_file(i), out);
    examine_file(repo, folder, tree, FILE_TOKENIZER, out); /* which an adapter may do without */
    /* The single file of weights wins over an index where a commit has both. */
    examine_file(repo, folder, tree, FILE_WEIGHTS, out);
    size_t n = has_file(folder, pooling_files[POOLING_MODULES]) ? N_POOLING_FILES : 1;
    n = model_may_pool(folder) ? n : 0;
    for (size_t i = 0; i < n; i++)
        examine_file(repo, folder, tree, pooling_files[i], out);
    json_decref(tree);
}

snapshot snapshot_examine(const cached_repo *repo)
{
    snapshot found = {.state = SNAPSHOT_NONE};
    char *commit = cache_read_ref(repo), *folder = commit ? snapshot_folder(repo, commit) : NULL;
    if (folder && has_needed_files(folder)) {
        snprintf(found.commit, sizeof found.commit, "%s", commit);
        examine_files(repo, folder, &found);
    }
    free(folder);
    free(commit);
    return found;
}

status snapshot_digest(const char *folder, const model_progress *progress, digest *out, diag *err)
{
    model_files files;
    model_folder f = {folder, &files, false, progress};
    status s = model_files_list(folder, &files, err);
    for (size_t i = 0; s == OK && i < files.n; i++) {
        model_file *file = &files.at[i];
        char *blob = is_weights_name(file->name) ? cache_linked_digest(folder, file->name) : NULL;
        if (!blob || !digest_parse(span_of(blob), &file->sha256))
            s = folder_hash(&f, file->name, err);
        free(blob);
    }
    *out = model_files_digest(&files);
    vec_free(&files);
    return s;
}
