/* One verification as a user asks for it: of stores and bundles, or of a saved response.
 * Tampering is no failure here; it is in the report. */
#pragma once

#include "audit/archive/working_copy.h"
#include "audit/verify/verify.h"
#include "base/mem.h"

/* Borrows the strings of its options. */
typedef struct {
    verify_options options;
    key_options keys;
    VEC(const char *) checkpoints;
    str_list paths;               /* the stores and bundles; empty for a response */
    VEC(working_copy *) archives; /* kept, so that a report lists what was verified */
    char *receipt_id;             /* a response's, or NULL */
    audit_report *report;         /* once a check has returned OK */
} verification;

void verification_close(verification *v);

/* `name` stands for the response in messages. `request` is the body that it answers, or NULL. */
MUST_CHECK status verification_check_response(verification *v, const char *name, span response,
                                              const span *request, diag *err);
