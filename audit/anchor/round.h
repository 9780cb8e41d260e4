/* One round of anchoring: the latest checkpoint of each of a store's logs goes to every party that
 * has not signed it yet, and what comes back is stored. It needs no signing key, and holds the
 * store's write lock only to read and to store. Rounds on one store take turns. */
#pragma once

#include "audit/anchor/quorum.h"

/* What a round does for the store. Each succeeds or fails by itself. */
typedef enum { DUTY_TIMESTAMP, DUTY_WITNESS, N_DUTIES } duty;

extern const char *const duty_names[N_DUTIES];

/* It owns its members. */
typedef struct {
    char *folder;        /* the store's */
    char *timestamp_url; /* or NULL */
    quorum *witnesses;   /* or NULL */
} anchor_plan;

/* ERR_BAD_INPUT if a URL is none, or the witnesses that have one cannot make up the quorum. */
status anchor_plan_check(const anchor_plan *plan, diag *err);
bool anchor_plan_has(const anchor_plan *plan, duty d);
bool anchor_plan_is_empty(const anchor_plan *plan);
void anchor_plan_free(anchor_plan *plan); /* the contents */

typedef struct {
    uint64_t added;     /* stamps, or cosignatures */
    uint64_t uncovered; /* the records that it was to cover, and did not */
    bool is_done;       /* there are none; a witness beyond the quorum may still have failed */
    /* The first failure of the worst kind; else its code is OK. ERR_CHECK_FAILED is a fork. */
    diag failure;
} duty_outcome;

typedef struct {
    duty_outcome of[N_DUTIES];
} round_outcome;

/* Fails only if the store does, and then so has every duty. `cancelled` may be NULL. */
status anchor_round(const anchor_plan *plan, const atomic_bool *cancelled, round_outcome *out,
                    diag *err);
