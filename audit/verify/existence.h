/* By when single receipts existed, for a reader that does not go through whole logs. */
#pragma once

#include "audit/verify/anchor_options.h"
#include "audit/verify/audit_report.h"
#include "audit/verify/reader.h"

typedef struct dater dater;

/* Borrows the reader. *out is NULL if the options name no outsider. */
status dater_open(const anchor_options *o, audit_reader *reader, dater **out, diag *err);
void dater_free(dater *d);

typedef struct {
    bool is_asked[N_OUTSIDERS];
    int64_t by_ms[N_OUTSIDERS];    /* or NEVER_MS */
    int64_t delay_ms[N_OUTSIDERS]; /* after its own time, if that is more than is allowed; or 0 */
} existence;

/* For a receipt that audit_load gave. ERR_CHECK_FAILED if an anchor around it does not verify, or
 * contradicts its times. */
MUST_CHECK status dater_date(dater *d, audit_place place, const audit_receipt *r, existence *out,
                             diag *err);

/* Of those dated so far, by any outsider that was asked for. */
uint64_t dater_uncovered(const dater *d);
uint64_t dater_late(const dater *d);

/* ERR_UNAVAILABLE if one kind of outsider covered none of them. */
MUST_CHECK status dater_conclude(const dater *d, diag *err);
