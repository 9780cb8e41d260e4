#include <stdio.h>

#include "app/cli/command.h"
#include "app/cli/progress.h"
#include "base/json_write.h"
#include "engine/model/model.h"
#include "service/hub/cache.h"

static const flag pull_flags[] = {
    {.name = "json", .help = "print the folder, the commit, the model digest and each file's"},
    {0},
};

/* Appends members to an open object. */
static status describe_folder(buf *out, const char *folder, const char *digest_key, digest *found,
                              diag *err)
{
    model_files files;
    TRY(model_files_hash(folder, &files, err));
    char *name = NULL, *commit = NULL;
    cache_identify(folder, &name, &commit);
    *found = model_files_digest(&files);
    jw_text(out, "folder", folder);
    jw_text(out, "name", name);
    jw_text(out, "commit", commit);
    jw_text(out, digest_key, digest_label(*found).text);
    model_files_write(out, "files", &files);
    vec_free(&files);
    free(name);
    free(commit);
    return OK;
}

static status describe(buf *out, const char *folder, const char *adapted_by, diag *err)
{
    digest base, own;
    if (!adapted_by)
        return describe_folder(out, folder, "model_digest", &base, err);
    TRY(describe_folder(out, adapted_by, "adapter_digest", &own, err));
    jw_object(out, "base");
    TRY(describe_folder(out, folder, "model_digest", &base, err));
    jw_object_end(out);
    jw_text(out, "model_digest", digest_label(adapted_digest(base, own)).text);
    return OK;
}

static status print_json(const char *folder, const char *adapted_by, diag *err)
{
    buf out = {0};
    jw_object(&out, NULL);
    status s = describe(&out, folder, adapted_by, err);
    jw_object_end(&out);
    if (s == OK)
        puts(out.at);
    buf_free(&out);
    return s;
}

/* Opens it as the commands that use it will. */
static status check_and_print(const args *a, const model_location *at, bool is_pair, diag *err)
{
    model *m;
    adapter_files own = {0};
    TRY(model_open(at->folder, &m, err));
    status s = at->adapter ? adapter_files_open(at->adapter, NULL, m, &own, err) : OK;
    if (s == OK && args_has(a, "json"))
        s = print_json(m->folder, own.folder, err);
    else if (s == OK && is_pair)
        printf("%s+%s\n", m->folder, own.folder);
    else if (s == OK)
        puts(own.folder ? own.folder : m->folder);
    adapter_files_close(&own);
    model_close(m);
    return s;
}

static status pull(const args *a, diag *err)
{
    if (!a->operands.n)
        return diag_set(err, ERR_BAD_INPUT, "name the MODEL to pull; see `verbatim pull --help`");
    model_location at;
    model_lookup how = {.progress = &progress_of_models, .pulls = true};
    status s = model_locate_named(a->operands.at[0], &how, &at, err);
    bool is_pair = at.folder && at.adapter;
    if (s == OK && !at.folder)
        s = model_locate_base(&how, &at, err);
    progress_end();
    if (s == OK)
        s = check_and_print(a, &at, is_pair, err);
    model_location_free(&at);
    return s;
}

const command pull_command = {
    .name = "pull",
    .summary = "Downloads and checks a model, and prints its folder.",
    .usage = "MODEL [--json]",
    .details =
        "MODEL is org/name or org/name@revision on the Hugging Face hub, or a folder, which\n"
        "is only checked. An interrupted download resumes, and a damaged file is fetched\n"
        "again. Other commands download a model on first use, and then never refresh it.\n"
        "An adapter brings its base with it. What is printed can be given to -m: for\n"
        "BASE+ADAPTER, it is the two folders with a plus between them.\n"
        "\n"
        "Environment: HF_HOME, HF_HUB_CACHE, HF_TOKEN, HF_TOKEN_PATH, HF_ENDPOINT,\n"
        "HF_HUB_OFFLINE, and others as for huggingface_hub.",
    .examples = "verbatim pull HuggingFaceTB/SmolLM2-135M-Instruct\n"
                "verbatim pull --json ./my-model",
    .flags = {pull_flags},
    .max_operands = 1,
    .run = pull,
};
