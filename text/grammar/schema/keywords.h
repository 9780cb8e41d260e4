/* The keywords of JSON Schema that constrain a value. meaning.c applies them. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

typedef enum { STRINGS, ARRAYS, OBJECTS, CASE_KINDS } case_kind;

typedef enum {
    MEANS_ADDITIONAL_ITEMS,
    MEANS_ADDITIONAL_PROPERTIES,
    MEANS_ALL_OF,
    MEANS_ANY_OF,
    MEANS_BOUND,
    MEANS_CONST,
    MEANS_CONTAINS,
    MEANS_DEPENDENCIES,
    MEANS_ENUM,
    MEANS_FORMAT,
    MEANS_IF,
    MEANS_ITEMS,
    MEANS_LEAST,
    MEANS_MOST,
    MEANS_MULTIPLE,
    MEANS_NOT,
    MEANS_ONE_OF,
    MEANS_PATTERN,
    MEANS_PATTERN_PROPERTIES,
    MEANS_PREFIX,
    MEANS_PROPERTIES,
    MEANS_PROPERTY_NAMES,
    MEANS_REF,
    MEANS_REQUIRED,
    MEANS_TYPE,
    MEANS_UNEVALUATED,
    MEANS_UNIQUE,
    MEANS_UNSUPPORTED,
} keyword_meaning;

/* Types go first, since they spare the rest work. Differences go last, when there is least to
 * split. Within a stage keywords apply as written, which gives members their order. */
typedef enum { FIRST, MIDDLE, LAST, STAGES } stage;

enum { UPPER = 1, EXCLUSIVE = 2 };

typedef struct {
    const char *name;
    keyword_meaning meaning;
    stage stage;
    char takes; /* a list '[', an object '{', a string '"', a flag '?', or 0 to check it itself */
    int detail; /* a case_kind, or for a bound UPPER and EXCLUSIVE */
} keyword_row;

/* NULL for any other key. */
const keyword_row *keyword_find(const char *name);
/* Whether it is among the few that are kept when only a schema's structure is enforced. */
bool keyword_is_structure(const char *name);
/* How many of a subschema's keywords constrain anything. */
size_t schema_constraints(const json_t *schema);
