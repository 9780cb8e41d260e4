/* The keywords of JSON Schema that constrain a value. meaning.c applies them. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

typedef enum { STRINGS, ARRAYS, OBJECTS, CASE_KINDS } case_kind;

/* Its place in keywords.inc; -1 for any other key. */
int keyword_number(const char *name);
/* Whether it is among the few that are kept when only a schema's structure is enforced. */
bool keyword_is_structure(const char *name);
/* How many of a subschema's keywords constrain anything. */
size_t schema_constraints(const json_t *schema);
