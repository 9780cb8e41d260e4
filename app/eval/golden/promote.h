/* Turning a production receipt into a case and its expected answer, with no model. */
#pragma once

#include "app/eval/golden/file.h"
#include "audit/verify/reader.h"

/* Appends the case's line to `cases`, under the receipt's id, and puts its answer in `expected`.
 * The line has the seed and the route that were used, and nothing of who asked. A receipt that is
 * not a whole answer, or is of another arithmetic than the file's, is ERR_BAD_INPUT. */
status golden_promote(const audit_receipt *receipt, buf *cases, golden_file *expected, diag *err);
