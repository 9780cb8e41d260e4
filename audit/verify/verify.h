/* Verifying stores, bundles and saved responses, with no model. Nothing is appended anywhere.
 *
 * Tampering is no error here: it goes into the report. A failure that is returned means that the
 * inputs could not be used, and leaves *out NULL. The caller frees *out. */
#pragma once

#include "audit/keys/key_options.h"
#include "audit/verify/anchor_options.h"
#include "audit/verify/audit_report.h"

typedef struct {
    const char *trust_file;              /* or NULL */
    const char *const *checkpoint_files; /* checkpoints that the auditor holds */
    size_t n_checkpoints;
    int threads;             /* for the records of a store */
    const key_options *keys; /* or NULL */
    /* Or NULL. Stores are read from where it says, and it is brought up to date if all is well. */
    const char *resume_file;
    anchor_options anchors;
} verify_options;

/* Each path is a store, a bundle or an archive. Every record of a store is read once, in flat
 * memory, while writers go on. If any is a store, every log in the trust file must be among the
 * stores. */
MUST_CHECK status verify_logs(const char *const *paths, size_t n_paths,
                              const verify_options *options, audit_report **out, diag *err);

typedef struct {
    const char *id;      /* the response's own, or NULL */
    const json_t *audit; /* its `audit` object */
    span output;         /* its choices, in the canonical form */
    const span *request; /* the body that was sent, or NULL */
    bool is_event;       /* it answers an event, and has no output */
    const json_t *copy;  /* only for verify_copy */
    /* What the response shows beside its output, as phrases that end in NULL; or NULL. */
    const char *const *not_covered;
} response_claim;

MUST_CHECK status verify_response(const response_claim *claim, const verify_options *options,
                                  audit_report **out, diag *err);

/* Whether it is what GET /v1/receipts gives: a copy of a receipt, or its envelope alone. */
bool is_receipt_copy(const json_t *saved);
/* `request` is the body that was sent, or NULL. */
MUST_CHECK status verify_copy(const json_t *copy, const span *request,
                              const verify_options *options, audit_report **out, diag *err);
