/* C values as JSON, described by tables, so that writing and reading cannot drift apart.
 *
 * Reading is strict: every member that is not optional must be there and have its type (else
 * ERR_BAD_INPUT), and a version, member or name that this release does not know is ERR_UNAVAILABLE,
 * since a later release may have written it. Floats are written with the fewest digits that read
 * back exactly. */
#pragma once

#include <stddef.h>

#include "base/json_read.h"

typedef struct codec codec;

typedef struct {
    const char *name; /* NULL ends a table */
    size_t offset;
    const codec *codec;
} codec_member;

struct codec {
    /* Writes with a NULL key. */
    void (*write)(const codec *self, const void *value, buf *out);
    /* `value` starts zeroed. After a failure it may hold arrays, which its owner frees. */
    status (*read)(const codec *self, const json_t *json, void *value, diag *err);

    const codec_member *members; /* a struct's */
    /* A tagged union's, for each value of the enum that is the first member of them all. */
    const codec_member *const *variants;
    const codec *item; /* a VEC's or an array's, with its size */
    size_t item_size, capacity;
    const char *const *names; /* an enum's, by value; NULL for one that is never written */
    size_t n_names;
    size_t optional_size; /* if not 0, a member is left out where it equals so many zero bytes */
};

extern const codec bool_codec, int32_codec, f32_codec, f64_codec;
extern const codec optional_bool_codec, optional_int32_codec, optional_f32_codec,
    optional_f64_codec;
extern const codec uint64_codec;                        /* a string of decimal digits */
extern const codec digest_codec, optional_digest_codec; /* "sha256:HEX" */
extern const codec bytes_codec;                         /* a buf, in base64 */
extern const codec tokens_codec;                        /* a VEC of int32_t */

#define STRUCT_CODEC(table) {.write = struct_write, .read = struct_read, .members = (table)}
#define LIST_CODEC(type, of)                                                                       \
    {.write = list_write, .read = list_read, .item = (of), .item_size = sizeof(type)}
/* For a `struct { size_t n; type at[most]; }`. */
#define ARRAY_CODEC(type, most, of)                                                                \
    {.write = list_write,                                                                          \
     .read = list_read,                                                                            \
     .item = (of),                                                                                 \
     .item_size = sizeof(type),                                                                    \
     .capacity = (most)}
#define VARIANT_CODEC(tables) {.write = struct_write, .read = struct_read, .variants = (tables)}
#define ENUM_CODEC(list)                                                                           \
    {.write = enum_write, .read = enum_read, .names = (list), .n_names = COUNT_OF(list)}

void struct_write(const codec *self, const void *value, buf *out);
status struct_read(const codec *self, const json_t *json, void *value, diag *err);
void list_write(const codec *self, const void *value, buf *out);
status list_read(const codec *self, const json_t *json, void *value, diag *err);
void enum_write(const codec *self, const void *value, buf *out);
status enum_read(const codec *self, const json_t *json, void *value, diag *err);

/* Whether the two are written differently. */
bool codec_differs(const codec *c, const void *a, const void *b);

/* A whole document: an object with "version", then the members. */
typedef struct document_format {
    const char *name; /* for messages */
    int version;
    const codec_member *members;
    const struct document_format *earlier; /* the version before, which reading falls back to */
} document_format;

void document_write(const document_format *format, const void *value, buf *out);
status document_read(const document_format *format, span text, void *value, diag *err);
