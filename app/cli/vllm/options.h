/* Flags as vLLM reads them, from a command line or a file, before anything is made of them. */
#pragma once

#include "base/buf.h"
#include "base/mem.h"

/* It owns its strings. */
typedef struct {
    char *name; /* with its dashes, and none of its underscores; NULL for an operand */
    str_list values;
    bool is_nested; /* its value is a mapping, or one member of that, and is not kept */
} vllm_option;

typedef VEC(vllm_option) vllm_options;

/* Appends an option with no values. The pointer lasts until the next is added. */
vllm_option *vllm_options_add(vllm_options *options, const char *dashes, span name);
void vllm_options_free(vllm_options *options);
