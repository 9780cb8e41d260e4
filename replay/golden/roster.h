/* The roster: each case of a suite under each variant of its route, paired with what was recorded
 * for it. It needs no model, so every shard makes the same one. A plain value, which borrows the
 * suite, the golden file and the policy file. */
#pragma once

#include "replay/difference.h"
#include "replay/golden/file.h"
#include "replay/golden/suite.h"

typedef struct {
    const char *id;
    const suite_case *asked; /* NULL if the recorded answer has vanished from the suite */
    policy *policy;          /* NULL if it has vanished, is refused, or is left to a server */
    const json_t *variant;   /* its entry in a route that has several policies; else NULL */
    json_t *recorded;        /* or NULL */
    bool is_new;             /* `recorded`, if any, is another variant's, for comparison only */
    int64_t date_ms;

    /* Set by a runner, except that a route which does not exist is an error from the start. */
    json_t *answer; /* with an error, only some pins */
    difference first_diff;
    diag error;
    bool skipped;
    bool is_cut_short;  /* a choice stopped at its first other token, in a sweep */
    bool job_must_hold; /* another job fails, even if it gives the same answer */
    char *evidence;     /* the file with a server's response */
} golden_item;

typedef struct {
    VEC(golden_item) items;
    const golden_file *expected;
    const policy_file *policies; /* or NULL */
} golden_roster;

/* With `server_chooses`, a case is listed once, under whatever policy a server gives it. Call
 * golden_roster_free whatever this returns. */
status golden_roster_make(const suite *cases, const golden_file *expected,
                          const policy_file *policies, bool server_chooses, golden_roster *out,
                          diag *err);
void golden_roster_free(golden_roster *p); /* the contents */

/* Drops the items whose flag is not set. */
void golden_roster_keep(golden_roster *p, const bool *keep);

/* Whether a runner should answer it. */
bool golden_item_is_due(const golden_item *item);

/* The tokens that were recorded for it, or else a guess. */
size_t golden_item_tokens(const golden_item *item);
