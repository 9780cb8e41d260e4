/* The steps of a case, in the order in which they began. */
#pragma once

#include "app/report/case/story.h"
#include "replay/selection.h"

typedef struct {
    audit_place place;
    char *id;          /* NULL for a record that could not be listed */
    diag *unlisted;    /* why, or NULL */
    uint64_t admitted; /* the index of its first record */
    int64_t began_ms;
    replayed replay; /* for the caller to set */
} case_step;

typedef VEC(case_step) case_steps;

/* `unsearched` counts the erased records that the selection may have missed. Free `out` whatever
 * this returns. */
status case_steps_list(selection *chosen, case_steps *out, uint64_t *unsearched, diag *err);
void case_steps_free(case_steps *steps);
