/* An experiment's arms, and the schedule on which they take their loads. */
#pragma once

#include "app/eval/ab/arm.h"

/* Set `setting`, and zero the rest. It must not move. */
typedef struct {
    ab_setting setting;
    ab_arm arms[AB_MAX_ARMS];
    size_t n_arms;
    bool shares_gpu; /* between local arms; from ab_size_engines */
} ab_experiment;

/* As ab_arm_parse; and one for each fast operation that has none yet. */
status ab_add_arm(ab_experiment *e, const char *text, diag *err);
status ab_add_ablations(ab_experiment *e, diag *err);

size_t ab_count_arms(const ab_experiment *e, ab_arm_kind kind);

/* Leaves each engine room for the highest load, unless its configuration says otherwise. */
status ab_size_engines(ab_experiment *e, diag *err);

/* Open the local arms last, since the others decide how they are reached. */
status ab_open_arms(ab_experiment *e, ab_arm_kind kind, diag *err);

/* Called after each measured answer, with the arm and load in words. */
typedef void ab_progress(const char *label, uint64_t done, uint64_t total);

/* Runs every load that the arms' results lack. */
status ab_run_schedule(ab_experiment *e, ab_progress *show, diag *err);
