#include "app/cli/vllm/hub_flags.h"

#include "base/file.h"

const flag hub_flags[] = {
    {"revision", "NAME", .help = "the model's branch, tag or commit on the hub"},
    {"download-dir", "DIR", .help = "the hub's cache (default: $HF_HUB_CACHE)"},
    {"tokenizer", "MODEL", .help = "refuse to start unless this is the model itself"},
    {"tokenizer-revision", "NAME", .help = "refuse to start unless this is --revision"},
    {0},
};

static status check_tokenizer(const args *a, const char *name, const char *own, diag *err)
{
    if (!args_has(a, name) || strcmp(args_text(a, name), own) == 0)
        return OK;
    return diag_set(err, ERR_BAD_INPUT,
                    "--%s is not the model's own, %s. A receipt names a model with its tokenizer, "
                    "so put both in one folder",
                    name, own);
}

status hub_flags_apply(args *a, char **name, diag *err)
{
    const char *cache = args_text(a, "download-dir"), *revision = args_text(a, "revision");
    const char *given = args_text(a, "model");
    *name = NULL;
    if (cache && (!*cache || setenv("HF_HUB_CACHE", cache, 1) != 0))
        return diag_set(err, ERR_BAD_INPUT, "--download-dir needs a folder");
    if (!given || !(revision || args_has(a, "tokenizer") || args_has(a, "tokenizer-revision")))
        return OK;
    if (args_count(a, "model") > 1 || (!is_folder(given) && strchr(given, '@')))
        return diag_set(err, ERR_BAD_INPUT,
                        "--revision and --tokenizer are for one model whose name has no revision; "
                        "write each model as org/name@revision");
    TRY(check_tokenizer(a, "tokenizer", given, err));
    TRY(check_tokenizer(a, "tokenizer-revision", revision ? revision : "main", err));
    if (!revision || is_folder(given))
        return OK;
    *name = str_format("%s@%s", given, revision);
    vec_foreach (given_flag, g, &a->given)
        if (g->value == given)
            g->value = *name;
    return OK;
}
