/* Running one load on one arm. */
#pragma once

#include "app/eval/ab/arm.h"

/* Called after each measured answer. */
typedef void ab_answer_hook(void *user);

/* Keeps the place's number of requests in flight until the last measured one has been answered,
 * and adds the round to the arm's results. Any request that fails ends it, and adds nothing. */
status ab_run_load(ab_arm *arm, const ab_design *d, ab_place place, ab_answer_hook *hook,
                   void *user, diag *err);
