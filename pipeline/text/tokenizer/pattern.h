/* The patterns that split text. A tokenizer.json writes them for Oniguruma; the part of that
 * syntax which PCRE2 can be made to read the same way is accepted, and the rest is refused. */
#pragma once

#include "base/buf.h"
#include "base/diag.h"

enum { PATTERN_MAX_BYTES = 4096 };

typedef struct pattern pattern; /* immutable */

/* A regex, or with `literal` the very text. Refusals are ERR_BAD_MODEL, and quote the syntax. */
status pattern_new(span source, bool literal, pattern **out, diag *err);
void pattern_free(pattern *p);

/* One thread's working memory, for any pattern. */
typedef struct matcher matcher;
matcher *matcher_new(void);
void matcher_free(matcher *m);

typedef struct {
    size_t start, end;
} text_range;

/* The first match at or after `from` in `text`, which is UTF-8. A match is never empty; where there
 * is none, both ends are text.n. A pattern that backtracks without bound is ERR_BAD_MODEL. */
status pattern_find(const pattern *p, matcher *m, span text, size_t from, text_range *out,
                    diag *err);

/* PCRE2's version, and that of its Unicode tables. */
void pattern_versions(char library[32], char unicode[32]);
