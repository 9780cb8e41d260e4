/* A suite: a file of requests, as for `run --input`, each with a `custom_id` of its own. A plain
 * value, which owns its members. */
#pragma once

#include "base/json_read.h"
#include "base/mem.h"
#include "request/context.h"
#include "request/dialect/dialect.h"

enum { SUITE_MAX_CASES = 100000, SUITE_MAX_BYTES = 256 << 20, SUITE_MAX_ID_BYTES = 1024 };

typedef struct {
    char *id;
    size_t line;
    json_t *body;
    const api_dialect *dialect; /* never NULL */
} suite_case;

typedef struct {
    VEC(suite_case) cases;
    json_t *lines; /* each id's line */
} suite;

/* Any bad line is ERR_BAD_INPUT, and is named. Call suite_free whatever this returns. */
status suite_read(const char *path, suite *out, diag *err);
void suite_free(suite *s); /* the contents */

/* The name of a file beside the suite: "x.jsonl" and ".evidence" give "x.evidence". The caller
 * frees it. */
char *suite_neighbour(const char *path, const char *ending);

/* A copy of `body` without what only says who asked and how to deliver. The caller owns it. */
json_t *body_without_references(const json_t *body);
