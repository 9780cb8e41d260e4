#include <limits.h>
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

static status print_json(const char *folder, diag *err)
{
    model_files files;
    TRY(model_files_hash(folder, &files, err));
    char *name = NULL, *commit = NULL;
    cache_identify(folder, &name, &commit);
    buf out = {0};
    jw_object(&out, NULL);
    jw_text(&out, "folder", folder);
    jw_text(&out, "name", name);
    jw_text(&out, "commit", commit);
    jw_text(&out, "model_digest", digest_label(model_files_digest(&files)).text);
    model_files_write(&out, "files", &files);
    jw_object_end(&out);
    puts(out.at);
    buf_free(&out);
    vec_free(&files);
    free(name);
    free(commit);
    return OK;
}

/* Opens it as the commands that use it will. */
static status check_model(const char *folder, diag *err)
{
    model *m = NULL;
    status s = model_open(folder, &m, err);
    model_close(m);
    return s;
}

static status print_folder(const args *a, const char *folder, diag *err)
{
    char absolute[PATH_MAX];
    if (!realpath(folder, absolute))
        return diag_errno(err, ERR_UNAVAILABLE, "cannot open %s", folder);
    TRY(check_model(absolute, err));
    if (args_has(a, "json"))
        return print_json(absolute, err);
    puts(absolute);
    return OK;
}

static status pull(const args *a, diag *err)
{
    if (!a->operands.n)
        return diag_set(err, ERR_BAD_INPUT, "name the MODEL to pull; see `verbatim pull --help`");
    char *folder;
    status s = hub_pull(a->operands.at[0], &progress_of_models, &folder, err);
    progress_end();
    if (s == OK)
        s = print_folder(a, folder, err);
    free(folder);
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
        "\n"
        "Environment: HF_HOME, HF_HUB_CACHE, HF_TOKEN, HF_TOKEN_PATH, HF_ENDPOINT,\n"
        "HF_HUB_OFFLINE, and others as for huggingface_hub.",
    .examples = "verbatim pull HuggingFaceTB/SmolLM2-135M-Instruct\n"
                "verbatim pull --json ./my-model",
    .flags = {pull_flags},
    .max_operands = 1,
    .run = pull,
};
