/* Which policy file is in force, as a store's log and its running servers say; and going back to
 * the one before. */
#pragma once

#include <jansson.h>

#include "audit/store/policies.h"
#include "base/hash.h"

typedef struct {
    const char *store;
    const char *path; /* the file that the user named, or NULL */
    policy_history history;
    json_t *servers;          /* from the status board: those that follow that file */
    size_t current, previous; /* in `history`, or past its end */
} policy_state;

/* Borrows `store` and `path`. Call policy_state_free whatever this returns. */
status policy_state_read(const char *store, const char *path, policy_state *p, diag *err);
void policy_state_free(policy_state *p); /* the contents */

/* Restores the file, which by default is the one that the servers follow, and waits until they have
 * taken it. Both results are borrowed from `p`. */
status policy_roll_back(const policy_state *p, const char **path,
                        const recorded_policies **restored, diag *err);

digest_text recorded_policies_digest(const recorded_policies *r);

/* A member of one of `servers`, or ""; and why it refused the file as it stands, or NULL. */
const char *server_text(const json_t *servers, size_t index, const char *key);
const char *server_refusal(const json_t *servers, size_t index);
