#include <stdio.h>

#include "app/cli/command.h"
#include "app/cli/progress.h"
#include "base/json_write.h"
#include "engine/model/model.h"

static const flag pull_flags[] = {
    {.name = "json", .help = "print the folder, the commit, the model digest and each file's"},
    {0},
};

static status print_json(const model *m, diag *err)
{
    model_files files;
    TRY(model_files_hash(m->folder, &files, err));
    buf out = {0};
    jw_object(&out, NULL);
    jw_text(&out, "folder", m->folder);
    jw_text(&out, "name", m->hub_name);
    jw_text(&out, "commit", m->hub_commit);
    jw_text(&out, "model_digest", digest_label(model_files_digest(&files)).text);
    model_files_write(&out, "files", &files);
    jw_object_end(&out);
    puts(out.at);
    buf_free(&out);
    vec_free(&files);
    return OK;
}

static status pull(const args *a, diag *err)
{
    if (!a->operands.n)
        return diag_set(err, ERR_BAD_INPUT, "name the MODEL to pull; see `verbatim pull --help`");
    progress bar = {0};
    hub_progress shown = progress_of_hub(&bar);
    char *folder;
    model *m = NULL;
    status s = hub_pull(a->operands.at[0], &shown, &folder, err);
    progress_clear(&bar);
    if (s == OK)
        s = model_open(folder, &m, err);
    if (s == OK && args_has(a, "json"))
        s = print_json(m, err);
    else if (s == OK)
        puts(m->folder);
    model_close(m);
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
        "Environment: HF_HOME, HF_HUB_CACHE, HF_TOKEN, HF_ENDPOINT, HF_HUB_OFFLINE.",
    .examples = "verbatim pull HuggingFaceTB/SmolLM2-135M-Instruct\n"
                "verbatim pull --json ./my-model",
    .flags = {pull_flags},
    .max_operands = 1,
    .run = pull,
};
