/* Reading a normalizer, pre-tokenizer or post-processor: an object with a `type`, or a Sequence of
 * such objects. */
#pragma once

#include <jansson.h>

#include "base/diag.h"

typedef struct {
    const char *type;                                         /* NULL ends a list */
    status (*read)(const json_t *json, void *out, diag *err); /* NULL if it changes no id */
} component_kind;

typedef struct {
    const char *name;          /* the member of tokenizer.json */
    const char *sequence_list; /* the member in which its Sequence lists components */
    const component_kind *kinds;
} component_family;

/* Calls the reader of each component in order; of none if `json` is NULL. Messages name the family
 * and the type, and a type that the family lacks is ERR_BAD_MODEL. */
status component_read(const component_family *family, const json_t *json, void *out, diag *err);
