/* Reading JSON, through jansson. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "base/buf.h"
#include "base/diag.h"

/* No parsed value nests deeper, so recursive walks are safe. */
enum { JSON_MAX_DEPTH = 128 };

/* Parses any JSON value, after an optional byte-order mark. Refuses duplicate keys, text that is
 * not UTF-8 and deeper nesting, with ERR_BAD_INPUT and the place. Strings may hold NUL. `flags`
 * adds jansson's, such as JSON_DECODE_INT_AS_REAL. The caller owns *out (json_decref). */
status json_parse(span text, size_t flags, json_t **out, diag *err);

/* As json_parse, from a file of at most `limit` bytes. Messages name the file. */
status json_parse_file(const char *path, size_t limit, size_t flags, json_t **out, diag *err);

/* The member `key`; NULL if it is absent or null, or if `object` is no object. */
json_t *json_member(const json_t *object, const char *key);

/* The string member `key`, or NULL. */
const char *json_member_text(const json_t *object, const char *key);

/* A string's bytes; empty for anything else. */
span json_span(const json_t *value);

/* Reads a whole number, written as 3 or as 3.0. */
bool json_whole(const json_t *value, int64_t *out);

/* Reads a string of decimal digits, as 64-bit integers are stored. */
bool json_decimal(const json_t *value, uint64_t *out);
