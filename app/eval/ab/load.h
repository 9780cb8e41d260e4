/* Running one load on one arm. */
#pragma once

#include "app/eval/ab/arm.h"

typedef void ab_progress(const char *label, uint64_t done, uint64_t total);

/* Counts the measured answers, and shows each. */
typedef struct {
    ab_progress *show;
    char label[160]; /* the arm and the load, in words */
    uint64_t done, total;
} ab_meter;

/* Keeps the place's number of requests in flight until the last measured one has been answered,
 * and adds the round to the arm's results. Any request that fails ends it, and adds nothing. */
status ab_run_load(ab_arm *arm, const ab_design *d, ab_place place, ab_meter *meter, diag *err);
