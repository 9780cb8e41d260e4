/* The number formats that weights are stored in. */
#pragma once

#include <stddef.h>

typedef enum { DTYPE_BF16, DTYPE_F16, DTYPE_F32 } dtype;

static inline size_t dtype_size(dtype type)
{
    return type == DTYPE_F32 ? 4 : 2;
}

/* As safetensors spells it. */
static inline const char *dtype_name(dtype type)
{
    return type == DTYPE_BF16 ? "BF16" : type == DTYPE_F16 ? "F16" : "F32";
}
