#include "text/grammar/schema/keywords.h"

#include <string.h>

#include "base/mem.h"

static const char *const keywords[] = {
#define KEYWORD(name, ...) name,
#include "text/grammar/schema/keywords.inc"
};

static int compare_names(const void *name, const void *entry)
{
    return strcmp(name, *(const char *const *)entry);
}

int keyword_number(const char *name)
{
    const char *const *found =
        bsearch(name, keywords, COUNT_OF(keywords), sizeof *keywords, compare_names);
    return found ? (int)(found - keywords) : -1;
}

size_t schema_constraints(const json_t *schema)
{
    size_t n = 0;
    for (size_t i = 0; i < COUNT_OF(keywords); i++)
        n += json_object_get(schema, keywords[i]) != NULL;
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
