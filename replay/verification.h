/* One verification as a user asks for it: of stores and bundles, or of a saved response.
 * Tampering is no failure here; it is in the report. */
#pragma once

#include "audit/verify/verify.h"
#include "service/options/selection.h"

/* --checkpoint and --threads; they go with stores_flags and trust_flags. */
extern const flag verification_flags[];

/* Borrows from the options that opened it. */
typedef struct {
    verify_options options;
    VEC(const char *) checkpoints;
    str_list paths;       /* the stores and bundles; empty for a response */
    char *receipt_id;     /* a response's, or NULL */
    audit_report *report; /* once a check has returned OK */
} verification;

/* Call verification_close whatever this returns, and between them one of the checks. */
status verification_open(const args *a, verification *out, diag *err);
void verification_close(verification *v);

/* Checks the folders that the operands name, or with none the stores. */
status verification_check_logs(verification *v, const args *a, diag *err);

/* `name` stands for the response in messages. `request` is the body that it answers, or NULL. */
status verification_check_response(verification *v, const char *name, span response,
                                   const span *request, diag *err);
