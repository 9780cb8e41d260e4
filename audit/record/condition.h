/* One KEY=VALUE of a filter, taken apart, and the references that a KEY may name. */
#pragma once

#include "base/buf.h"

#define OWN_PREFIX "request."
#define METADATA_PREFIX "metadata."

typedef struct {
    const char *name;
    bool added_later; /* than release 0.1.0, whose requests have it */
    bool is_shared;   /* its bare name finds the member of metadata too */
} own_reference;

enum { N_OWN_REFERENCES = 6, NO_REFERENCE = -1 };
extern const own_reference own_references[N_OWN_REFERENCES];

int reference_named(span name);

/* Borrows from its text. */
typedef struct {
    int reference;
    bool bare;
    span path;         /* in metadata */
    const char *value; /* NULL for any */
} condition;

condition condition_of(const char *text);
bool conditions_share_key(condition a, condition b);

/* Whether they are canonically equal in Unicode. */
bool same_text(span a, span b);

/* The text after the prefix, or all of it if it has none. */
span without_prefix(span text, const char *prefix);
