/* Typed members of the JSON objects that people write, such as requests and policies.
 *
 * A member that is absent or null leaves *out alone. A refusal names the member in `err->param`. */
#pragma once

#include "base/json_read.h"

status field_bool(const json_t *object, const char *key, bool *out, diag *err);
status field_int(const json_t *object, const char *key, int32_t least, int32_t most, int32_t *out,
                 diag *err);
/* A string with no NUL, of at most `limit` bytes. *out is borrowed from `object`. */
status field_text(const json_t *object, const char *key, size_t limit, const char **out, diag *err);
/* One of `words`. */
status field_word(const json_t *object, const char *key, const char *words, const char **out,
                  diag *err);
/* `type` is JSON_OBJECT, JSON_ARRAY or JSON_STRING. */
status field_typed(const json_t *object, const char *key, json_type type, json_t **out, diag *err);

/* Refuses what is no object, and any member that is neither null nor one of `keys`. */
status fields_only(const json_t *object, const char *keys, diag *err);

/* Lists of words are written as messages show them: "auto, none, required". */
bool word_listed(const char *words, span word);

/* Whether it is from 1 to `limit` letters, digits and characters of `others`. */
bool is_simple_name(span name, size_t limit, const char *others);

/* If `s` is a failure, puts the place of the object that was read before its message and `param`.
 * Returns `s`. */
status field_within(status s, diag *err, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
