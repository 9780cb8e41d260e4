/* What a "what if" changes, and what it compares (docs/reference/whatif.md). */
#pragma once

#include "base/json_read.h"
#include "base/mem.h"
#include "request/dialect/dialect.h"
#include "service/model_location.h"

enum { WHATIF_MAX_SYSTEM_BYTES = 8 << 20 };

/* The model that takes over the steps of one kind. A step's kind is its model's head. */
typedef struct {
    char *name;         /* as the user gave it; NULL where the steps keep their own */
    model_location at;  /* empty for a server's */
    digest_text digest; /* empty until its files have been read */
} replacement;

/* It owns all but `url`, `arithmetic` and the fields' strings. All zeros changes nothing. */
typedef struct {
    replacement models[HEAD_TYPES];
    policy_file *policies;
    char *system; /* "" takes the system prompt away */
    char *chat_template;
    const char *url, *arithmetic;
    VEC(const char *) fields; /* JSON Pointers */
} whatif_change;

void change_free(whatif_change *c); /* the contents */

/* Refuses a second model of one kind. `at` may be NULL. */
status change_replace_model(whatif_change *c, head_type kind, const char *name,
                            const model_location *at, diag *err);

/* Reads the system prompt: the file's text, with LF between its lines and none after the last. */
status change_read_system(whatif_change *c, const char *path, diag *err);

/* Whether such a step is run: where nothing is changed, every one is. */
bool change_reaches(const whatif_change *c, head_type kind, bool converses);

/* A request, as its dialect read it, with the system prompt in place. The caller owns it, and may
 * set its members. */
json_t *change_request(const whatif_change *c, const json_t *request);

/* A report's `change`, which has no content. The caller owns it. */
json_t *change_describe(const whatif_change *c);
