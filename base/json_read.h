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

/* Flags for parsing, beside jansson's own. */
enum {
    /* Keeps the digits of a long number: an integer past 64 signed bits, or a real past a double.
     */
    JSON_KEEP_LONG = 1 << 20,
    /* Reads the escape of a lone surrogate as U+FFFD. A string cut in UTF-16 may end in one. */
    JSON_MEND_SURROGATES = 1 << 21,
    /* For requests, and for whatever repeats a part of one. */
    JSON_AS_SENT = JSON_KEEP_LONG | JSON_MEND_SURROGATES,
    /* For showing: every number is kept as a long one is, so 1.50 is written as 1.50 again. The
     * allowance does not count their digits. */
    JSON_KEEP_DIGITS = 1 << 22,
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
 * Keys may not. `flags` are those above, and jansson's, such as JSON_DECODE_INT_AS_REAL. The caller
 * owns *out (json_decref). */
status json_parse_within(json_allowance *allowance, span text, size_t flags, json_t **out,
                         diag *err);
/* The same, within JSON_MAX_TREE_MIB. */
status json_parse(span text, size_t flags, json_t **out, diag *err);

/* As json_parse, from a file of at most `limit` bytes. Messages name the file. */
status json_parse_file(const char *path, size_t limit, size_t flags, json_t **out, diag *err);

/* Whether it is a long number. If so, and `digits` is not NULL, gives its spelling, which may have
 * a sign, a point and an exponent, and ends in a NUL. */
bool json_long_number(const json_t *value, span *digits);

/* jansson has no type for a long number, so it lies in a string that is not UTF-8, which no text
 * can spell and which is copied and compared like any value. These two are narrowed so that it is
 * never taken for text. Only json_typeof still calls it a string; json_is_number is false. */
#undef json_is_string
#define json_is_string(value) (json_text(value) != NULL)
#define json_string_value(value) json_text(value)
const char *json_text(const json_t *value);

/* Whether it is a number, long or not. */
bool json_is_any_number(const json_t *value);

/* The double nearest to any number, or an infinity; 0 for anything else. */
double json_nearest_double(const json_t *value);

/* The member `key`; NULL if it is absent or null, or if `object` is no object. */
json_t *json_member(const json_t *object, const char *key);

/* The string member `key`, or NULL; and whether it is `text`. */
const char *json_member_text(const json_t *object, const char *key);
bool json_member_is(const json_t *object, const char *key, const char *text);

/* A string's bytes; empty for anything else. */
span json_span(const json_t *value);

/* Whether `array` is one that has the string `text`. */
bool json_lists(const json_t *array, const char *text);

/* Reads a whole number, written as 3 or as 3.0. */
bool json_whole(const json_t *value, int64_t *out);

/* Reads a string of decimal digits, as 64-bit integers are stored. */
bool json_decimal(const json_t *value, uint64_t *out);
