/* A server's rounds of anchoring, on threads of their own, so that no answer waits for one. */
#pragma once

#include "app/server/journal.h"
#include "audit/anchor/round.h"

typedef struct anchor_timer anchor_timer;

/* The first round begins at once. Borrows the plan and the journal. */
status anchor_timer_start(const anchor_plan *plan, double seconds, journal *j, anchor_timer **out,
                          diag *err);

/* Gives a last round two seconds, or none if rounds have been taking longer. Accepts NULL. */
void anchor_timer_stop(anchor_timer *t);

typedef struct {
    bool is_planned;
    uint64_t failures;     /* rounds in which any party failed */
    uint64_t uncovered;    /* records, as the last round left them */
    double behind_seconds; /* since the start of the first round that has not been made good */
    bool is_refused;       /* the last round met a fork */
} duty_reading;

/* Sets those of the duties that are planned. Any thread may call. */
void anchor_timer_read(anchor_timer *t, duty_reading out[N_DUTIES]);
