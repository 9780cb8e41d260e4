/* What a model makes of one word. */
#pragma once

#include "base/mem.h"

typedef struct {
    int32_t id;
    uint32_t width; /* how many of the word's bytes it stands for; may be 0 */
} word_token;

/* In order. The widths add up to the word's length. */
typedef VEC(word_token) word_tokens;
