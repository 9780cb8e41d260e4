/* The patterns that split text. They are matched here, by base/unicode's tables, since a regex
 * library's idea of a letter changes with its version. */
#pragma once

#include "base/buf.h"
#include "base/diag.h"

enum { PATTERN_MAX_BYTES = 4096 };

typedef struct pattern pattern; /* immutable */

/* A regex, or with `literal` the very text. Only the syntax that regex libraries read alike is
 * accepted. Refusals are ERR_BAD_MODEL, and quote the syntax. The caller frees *out even then. */
status pattern_new(span source, bool literal, pattern **out, diag *err);
/* One of the characters that Digits splits off, or else a run of them. */
pattern *pattern_of_digits(bool individual);
void pattern_free(pattern *p);

typedef struct {
    size_t start, end;
} text_range;

/* The first match at or after `from` in `text`, which is UTF-8. A match is never empty; where there
 * is none, both ends are text.n. A pattern that backtracks without bound is ERR_BAD_MODEL. */
status pattern_find(const pattern *p, span text, size_t from, text_range *out, diag *err);
