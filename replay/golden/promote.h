/* Turning production receipts into cases and their expected answers, with no model. */
#pragma once

#include "replay/golden/file.h"
#include "replay/golden/suite.h"
#include "replay/selection.h"

/* The caller sets the first three, and zeros the rest. It owns all but `suite_path`. */
typedef struct {
    selection chosen;
    char *path; /* of `expected` */
    golden_file expected;

    const char *suite_path;
    suite cases;
    buf text; /* the suite's */
    size_t added, known;
} promotion;

/* A suite that does not exist is empty. */
status promotion_read_suite(promotion *p, const char *path, diag *err);

/* Adds a case for each receipt that the suite lacks, under the receipt's id, and writes both files.
 * A case has the seed and the route that were used, and nothing of who asked. A receipt that is
 * not a whole answer, or is of another arithmetic than the file's, is ERR_BAD_INPUT. */
status promotion_run(promotion *p, diag *err);

void promotion_free(promotion *p); /* the contents */
