/* Grants: a root key's word that a log's key is the operator's.
 *
 * A log's checkpoints carry its grants as further signature lines, so they go wherever those do. */
#pragma once

#include <jansson.h>

#include "audit/keys/p256.h"
#include "audit/record/key.h"

#define GRANT_SIGNER "verbatim-root" /* the name on their lines */

enum { LOG_MAX_GRANTS = 8 };

typedef struct {
    p256_public root;
    log_identity log;
} grant;

/* Those that their own roots did sign. Whether a root is trusted is the caller's question. */
typedef struct {
    grant at[LOG_MAX_GRANTS];
    size_t n;
} grant_list;

/* Appends the lines of a note's grants. */
void grants_copy(buf *to, span note);
grant_list grants_in_note(span note, const char *origin);

/* Appends the line of a grant to a note of that log, unless it has one from this root. */
status grant_add(buf *note, p256_key *root, const log_identity *log, diag *err);

/* A response, which has no checkpoint, has the member `grants` if its log has any. */
void grants_write_member(buf *out, span note);
grant_list grants_in_member(const json_t *object, const char *origin);

bool root_equal(const p256_public *a, const p256_public *b);
