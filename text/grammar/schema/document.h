/* A schema as a document: its edition of JSON Schema, where each subschema lies, and what each
 * `$ref` names. Nothing is ever fetched. */
#pragma once

#include "text/grammar/builder.h"

/* A keyword of a subschema. With no keyword, the subschema as a whole. */
typedef struct {
    const json_t *schema;
    const char *keyword;
} origin;

typedef struct {
    grammar_builder *b;
    int edition;                   /* 4, 6, 7, 2019 or 2020 */
    json_t *targets;               /* subschemas, by URI and by URI#anchor */
    VEC(const json_t *) referrers; /* the objects with a `$ref` */
} document;

/* For a dialect that is not supported it fails the builder, and gives the nearest that is. */
int document_edition(grammar_builder *b, const json_t *root);
/* Borrows `root`. A schema past the limits fails the builder. */
document document_open(grammar_builder *b, const json_t *root, int edition);
void document_close(document *d);

/* The target of the `$ref` in the object `schema`; or NULL, with the builder failed. */
const json_t *document_follow(const document *d, const json_t *schema);
/* Where an object or array lies, as in "#/properties/name". */
const char *document_place(const document *d, const json_t *value);

/* Marks these objects, and whatever holds or refers to a marked one. */
void document_mark(document *d, const json_t *const *objects, size_t n);
bool document_is_marked(const document *d, const json_t *object);
