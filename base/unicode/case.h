/* Case mappings, which take no account of language. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/buf.h"

typedef enum {
    UNICODE_TO_LOWER,
    UNICODE_TO_UPPER,
    UNICODE_TO_TITLE,
    UNICODE_TO_STEP_LOWER, /* as the `tokenizers` library lowers it */
} unicode_case;

typedef struct {
    int32_t at[3];
    size_t n;
} recased;

/* What `c` becomes: "SS" for the sharp s in upper case, and most often itself. */
recased unicode_recase(int32_t c, unicode_case to);

bool unicode_is_cased(int32_t c);

/* The character at `start` in lower case, as Python's str.lower gives it: a sigma that ends a word
 * is final. */
recased unicode_lower_at(span text, size_t start);
