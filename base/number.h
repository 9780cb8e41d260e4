/* Numbers as text, the same in every locale. */
#pragma once

#include <stdint.h>

#include "base/buf.h"

/* Reads one or more decimal digits and nothing else. False past 2^64 - 1. */
bool decimal_parse(span text, uint64_t *out);

/* Appends the fewest digits that read back as the finite `value`, laid out as Python's repr
 * does: 0.1, 2.0, 1e-05, 1e+16. */
void number_format(buf *out, double value);
/* The same, with the fewest digits that read back as this binary32 value. */
void number_format_f32(buf *out, float value);

/* The cosine between a[n] and b[n]; 0 if either has no length. */
double cosine_of(const float *a, const float *b, size_t n);

/* The ending of a noun that follows this count. */
static inline const char *plural(uint64_t n)
{
    return n == 1 ? "" : "s";
}
