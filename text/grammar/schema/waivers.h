/* The keywords of one schema that are not enforced. It lasts over all the tries at a grammar. */
#pragma once

#include "text/grammar/schema/document.h"

/* Rising. */
typedef enum {
    NOT_WAIVED,
    WAIVED_IN_PART,   /* the keyword still applies, and leaves out what it must */
    WAIVED_TO_ANY_OF, /* of a `oneOf` */
    WAIVED_WHOLLY,
} waiver_extent;

typedef struct {
    origin of;
    waiver_extent extent;
    char *reason;
    char *place; /* NULL until the next try, or if there is no room to list it */
} waiver;

typedef struct {
    origin of; /* its keyword may be NULL */
    size_t work;
} expense;

/* How much a try attempts. Each scope follows when the one before has spent its budget. */
typedef enum { SCOPE_ALL, SCOPE_STRUCTURE, SCOPE_NOTHING } waiver_scope;

/* All zeros but for `root` and `room` is empty. */
typedef struct {
    const json_t *root;
    size_t *room; /* bytes left for listing, which all the schemas of a grammar share */
    waiver_scope scope;
    VEC(waiver) list;
    json_t *index; /* into the list */

    /* Of the present try. */
    bool changed;
    VEC(waiver) guesses; /* at faults that name no keyword, which a waiver elsewhere may cure */
    VEC(expense) expenses;
} waivers;

void waivers_free(waivers *w); /* the contents */

waiver_extent waivers_extent(const waivers *w, origin of);
/* Does nothing if it is waived as far already. */
void waivers_raise(waivers *w, origin of, waiver_extent extent, const char *reason);
/* For a keyword that failed: waives it, or takes the next step towards that. */
void waivers_add(waivers *w, origin of, const char *reason);
/* Waives every keyword of the root, so that any object will do. */
void waivers_abandon(waivers *w, const char *reason);

/* The keyword of `schema` to waive next if it fails as a whole; NULL if none is left. */
const char *waivers_suspect(const waivers *w, const json_t *schema);

/* Begins a try: gives the waivers their places, and marks the subschemas that they loosen. */
void waivers_apply(waivers *w, document *d);
/* Ends one, and acts on its guesses if it found nothing surer. Returns whether it found anything.
 */
bool waivers_end_try(waivers *w);
