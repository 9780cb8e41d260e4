#include "library/flags/expectation_flags.h"

#include <strings.h>

#include "base/file.h"
#include "base/json_read.h"
#include "engine/model/folder.h"
#include "engine/model/model.h"

const flag expectation_flags[] = {
    {"dtype", "NAME", .help = "bfloat16 or float16: refuse a model for which that is a conversion"},
    {"quantization", "NAME", .help = "refuse a model that is not stored so, such as awq or fp8"},
    {"task", "NAME", .help = "generate, embed, score or pooling: refuse a model that does another",
     .repeats = true},
    {0},
};

/* A setting of the whole model, or of its text part. */
static const json_t *configured(const json_t *config, const char *key, const char *older_key)
{
    const json_t *found = json_member(config, key), *text = json_member(config, "text_config");
    found = found ? found : json_member(config, older_key);
    return found || !text ? found : configured(text, key, older_key);
}

/* Left to itself, vLLM runs a model in float16 if it is stored so, and any other in bfloat16. */
static status check_dtype(const char *asked, const json_t *config, diag *err)
{
    span stored = json_span(configured(config, "dtype", "torch_dtype"));
    if (strcmp(asked, span_is(stored, "float16") ? "float16" : "bfloat16") == 0)
        return OK;
    return diag_set(err, ERR_BAD_INPUT,
                    "--dtype %s would convert the model, whose dtype is %.40s, and that changes "
                    "answers. Weights are read as they are stored: leave the flag out, and see "
                    "--arithmetic",
                    asked, stored.n ? stored.at : "not stated");
}

/* vLLM has names for several kernels of one format, such as awq_marlin and modelopt_fp4. */
static status check_quantization(const char *asked, const json_t *config, const char *folder,
                                 diag *err)
{
    const json_t *scheme = configured(config, "quantization_config", "compression_config");
    const char *stored = json_member_text(scheme, "quant_method");
    if (!stored && (scheme || is_file(path_format("%s/" FILE_MODELOPT, folder).text)))
        stored = "modelopt";
    const char *format = asked + (strncmp(asked, "auto_", 5) == 0 ? 5 : 0);
    size_t n = stored ? strlen(stored) : 0;
    if (stored && strncasecmp(format, stored, n) == 0 && (!format[n] || format[n] == '_'))
        return OK;
    return diag_set(err, ERR_BAD_INPUT,
                    "--quantization is %s, but the model is %s%.40s. Nothing is quantised while it "
                    "loads: serve a checkpoint that is stored so, or leave the flag out",
                    asked, stored ? "stored as " : "not quantised", stored ? stored : "");
}

static status check_task(const char *asked, const arch *a, diag *err)
{
    const char *own = !arch_pools(a) ? "generate" : a->head.type == HEAD_SCORE ? "score" : "embed";
    if (strcmp(asked, own) == 0 || (arch_pools(a) && strcmp(asked, "pooling") == 0))
        return OK;
    return diag_set(err, ERR_BAD_INPUT,
                    "the task asked for is %s, but the model's is %s. A model's own files say what "
                    "it does, and it is never converted",
                    asked, own);
}

status expectations_check(const args *a, const char *folder, diag *err)
{
    const char *dtype_name = args_text(a, "dtype"), *format = args_text(a, "quantization");
    if (!dtype_name && !format && !args_has(a, "task"))
        return OK;
    model *m;
    json_t *config = NULL;
    TRY(model_begin(folder, NULL, &m, err));
    /* As model_begin read it, which has bounded its size. */
    status s = json_parse_file(path_format("%s/" FILE_CONFIG, folder).text, INT32_MAX,
                               JSON_DECODE_INT_AS_REAL, &config, err);
    if (s == OK && dtype_name)
        s = check_dtype(dtype_name, config, err);
    if (s == OK && format)
        s = check_quantization(format, config, folder, err);
    for (size_t i = 0; s == OK && i < args_count(a, "task"); i++)
        s = check_task(args_nth(a, "task", i), &m->arch, err);
    json_decref(config);
    model_close(m);
    return s;
}
