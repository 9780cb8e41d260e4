/* Reading JSON, through jansson. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "base/buf.h"
#include "base/diag.h"

enum {
    JSON_MAX_DEPTH = 128, /* no parsed value nests deeper, so recursive walks are safe */
    JSON_MAX_TREE_MIB = 1024,
};

/* The memory that parsed values may take. A tree can be eighty times its text, so a limit on bytes
 * does not bound it. Texts whose values are kept together share one allowance. */
typedef struct {
    size_t mebibytes;
    size_t used; /* in bytes */
} json_allowance;

/* Takes the size of the text's tree from the allowance, without parsing it. The size is reckoned
 * from the text alone, so it is the same on every machine. ERR_BAD_INPUT if it does not fit, or if
 * the text nests too deep. */
status json_allow(json_allowance *allowance, span text, diag *err);

/* Parses any JSON value, after an optional byte-order mark. Refuses duplicate keys, text that is
 * not UTF-8 and what json_allow refuses, with ERR_BAD_INPUT and the place. Strings may hold NUL.
 * `flags` adds jansson's, such as JSON_DECODE_INT_AS_REAL. The caller owns *out (json_decref). */
status json_parse_within(json_allowance *allowance, span text, size_t flags, json_t **out,
                         diag *err);
/* The same, within JSON_MAX_TREE_MIB. */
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
