#include "text/grammar/schema/keywords.h"

#include <string.h>

#include "base/mem.h"

/* By name, for bsearch. Every other key is an annotation, or is read beside one of these. */
static const keyword_row keywords[] = {
    {"$dynamicRef", MEANS_UNSUPPORTED, FIRST, 0, 0},
    {"$recursiveRef", MEANS_UNSUPPORTED, FIRST, 0, 0},
    {"$ref", MEANS_REF, MIDDLE, '"', 0},
    {"additionalItems", MEANS_ADDITIONAL_ITEMS, MIDDLE, 0, 0},
    {"additionalProperties", MEANS_ADDITIONAL_PROPERTIES, MIDDLE, 0, 0},
    {"allOf", MEANS_ALL_OF, MIDDLE, '[', 0},
    {"anyOf", MEANS_ANY_OF, MIDDLE, '[', 0},
    {"const", MEANS_CONST, FIRST, 0, 0},
    {"contains", MEANS_CONTAINS, MIDDLE, 0, 0},
    {"dependencies", MEANS_DEPENDENCIES, LAST, '{', 0},
    {"dependentRequired", MEANS_DEPENDENCIES, LAST, '{', 0},
    {"dependentSchemas", MEANS_DEPENDENCIES, LAST, '{', 0},
    {"disallow", MEANS_UNSUPPORTED, FIRST, 0, 0},
    {"divisibleBy", MEANS_UNSUPPORTED, FIRST, 0, 0},
    {"enum", MEANS_ENUM, FIRST, '[', 0},
    {"exclusiveMaximum", MEANS_BOUND, MIDDLE, 0, UPPER | EXCLUSIVE},
    {"exclusiveMinimum", MEANS_BOUND, MIDDLE, 0, EXCLUSIVE},
    {"format", MEANS_FORMAT, MIDDLE, '"', 0},
    {"if", MEANS_IF, LAST, 0, 0},
    {"items", MEANS_ITEMS, MIDDLE, 0, 0},
    {"maxItems", MEANS_MOST, MIDDLE, 0, ARRAYS},
    {"maxLength", MEANS_MOST, MIDDLE, 0, STRINGS},
    {"maxProperties", MEANS_MOST, MIDDLE, 0, OBJECTS},
    {"maximum", MEANS_BOUND, MIDDLE, 0, UPPER},
    {"minItems", MEANS_LEAST, MIDDLE, 0, ARRAYS},
    {"minLength", MEANS_LEAST, MIDDLE, 0, STRINGS},
    {"minProperties", MEANS_LEAST, MIDDLE, 0, OBJECTS},
    {"minimum", MEANS_BOUND, MIDDLE, 0, 0},
    {"multipleOf", MEANS_MULTIPLE, MIDDLE, 0, 0},
    {"not", MEANS_NOT, LAST, 0, 0},
    {"oneOf", MEANS_ONE_OF, LAST, '[', 0},
    {"pattern", MEANS_PATTERN, MIDDLE, '"', 0},
    {"patternProperties", MEANS_PATTERN_PROPERTIES, MIDDLE, '{', 0},
    {"prefixItems", MEANS_PREFIX, MIDDLE, '[', 0},
    {"properties", MEANS_PROPERTIES, MIDDLE, '{', 0},
    {"propertyNames", MEANS_PROPERTY_NAMES, MIDDLE, 0, 0},
    {"required", MEANS_REQUIRED, MIDDLE, '[', 0},
    {"type", MEANS_TYPE, FIRST, 0, 0},
    {"unevaluatedItems", MEANS_UNEVALUATED, MIDDLE, 0, ARRAYS},
    {"unevaluatedProperties", MEANS_UNEVALUATED, MIDDLE, 0, OBJECTS},
    {"uniqueItems", MEANS_UNIQUE, MIDDLE, '?', 0},
};

static int compare_names(const void *name, const void *entry)
{
    return strcmp(name, ((const keyword_row *)entry)->name);
}

const keyword_row *keyword_find(const char *name)
{
    return bsearch(name, keywords, COUNT_OF(keywords), sizeof *keywords, compare_names);
}

size_t schema_constraints(const json_t *schema)
{
    size_t n = 0;
    for (size_t i = 0; i < COUNT_OF(keywords); i++)
        n += json_object_get(schema, keywords[i].name) != NULL;
    return n;
}

bool keyword_is_structure(const char *name)
{
    static const char *const names[] = {
        "$ref",  "additionalProperties", "allOf", "anyOf",   "const", "enum",
        "items", "properties",           "type",  "required"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (strcmp(name, names[i]) == 0)
            return true;
    return false;
}
