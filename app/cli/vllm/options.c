#include "app/cli/vllm/options.h"

vllm_option *vllm_options_add(vllm_options *options, const char *dashes, span name)
{
    char *spelled = name.at ? str_format("%s%.*s", dashes, (int)name.n, name.at) : NULL;
    for (char *at = spelled; at && (at = strchr(at, '_'));)
        *at = '-';
    vec_push(options, (vllm_option){.name = spelled});
    return &options->at[options->n - 1];
}

void vllm_options_free(vllm_options *options)
{
    vec_foreach (vllm_option, o, options) {
        free(o->name);
        str_list_free(&o->values);
    }
    vec_free(options);
}
