/* Openings: the content that a record commits to but does not hold.
 *
 * An opening is the line "verbatim/NAME/v1", a line with a fresh 32-byte salt in hex, and then the
 * content. A record names its plain SHA-256, so nobody can guess a short content from the record,
 * and the content can be erased while the log stays whole. */
#pragma once

#include "base/hash.h"

enum {
    OPENING_MAX_NAME = 15,
    OPENING_MAX_BYTES = 512 << 20,
};

/* Content under its subject's name, such as "request". Borrowed. */
typedef struct {
    const char *name;
    span content;
} opening;

typedef struct {
    char hex[65];
} salt;

/* How a record names an opening. */
typedef struct {
    char name[OPENING_MAX_NAME + 1];
    digest digest;
} subject;

/* An opening as it is stored. The caller frees `bytes`. */
typedef struct {
    subject subject;
    salt salt;
    buf bytes;
} salted_opening;

salt salt_new(void);
salted_opening opening_salt(opening o, salt s);

/* Finds the content in an opening's bytes. False unless they are an opening named `name`. */
bool opening_content(span bytes, const char *name, span *content);

/* The salt before content that opening_content found. */
salt opening_salt_of(span content);

/* Those that a caller can fetch with its receipt, where the receipt has them. */
enum { N_COPIED_OPENINGS = 3 };
extern const char *const copied_openings[N_COPIED_OPENINGS];
