/* A schema as a document: its draft, where each subschema lies, and what each `$ref` names.
 * Nothing is ever fetched. */
#pragma once

#include "pipeline/text/grammar/builder.h"

typedef struct {
    grammar_builder *b;
    int draft;       /* 4, 6, 7, 2019 or 2020 */
    json_t *targets; /* subschemas, by URI and by URI#anchor */
} document;

/* Borrows `root`. A schema past the limits, or of an unknown dialect, fails the builder. */
document document_open(grammar_builder *b, const json_t *root);
void document_close(document *d);

/* The target of the `$ref` in the object `schema`; or NULL, with the builder failed. */
const json_t *document_follow(const document *d, const json_t *schema);
/* Where an object or array lies, as in "#/properties/name". */
const char *document_place(const document *d, const json_t *value);
