/* What a log's anchors prove of when its records were written.
 *
 * An anchor of size N at time T says that the first N records existed by T. It also says that the
 * log had no more at about T, since only the latest checkpoint is ever anchored. */
#pragma once

#include "audit/anchor/quorum.h"
#include "audit/anchor/timestamp.h"
#include "audit/verify/anchor_options.h"
#include "audit/verify/audit_report.h"
#include "audit/verify/source_anchors.h"

/* For a clock that is a minute off, and an answer that took a minute. */
enum { ANCHOR_TOLERANCE_SECONDS = 120, DEFAULT_ANCHOR_DELAY_SECONDS = 86400 };

typedef struct {
    authorities *authorities; /* or NULL */
    quorum *witnesses;        /* or NULL */
    bool is_asked[N_OUTSIDERS];
    int64_t max_delay_ms, since_ms;
} anchor_trust;

/* Free it whatever this returns. */
status anchor_trust_read(const anchor_options *o, anchor_trust *out, diag *err);
void anchor_trust_free(anchor_trust *trust); /* the contents */

typedef struct {
    uint64_t size;
    signing_time when;
    bool is_held; /* by the auditor, who may have had it cosigned long after it was the latest */
    /* Once it is sealed: the earliest time from here on, and the latest up to here, with its size.
     */
    int64_t by_ms, after_ms;
    uint64_t after_size;
} time_mark;

/* All zeros is empty. */
typedef struct {
    VEC(time_mark) marks[N_OUTSIDERS];
    uint64_t unchecked[N_OUTSIDERS]; /* signatures of a kind that was not asked for */
    uint64_t strangers;              /* cosignatures by keys that are not listed */
    uint64_t short_of_quorum;        /* anchors */
    uint64_t short_size;             /* the largest of them, and who is missing there */
    buf missing;
} timeline;

void timeline_free(timeline *t); /* the contents */

/* Verifies these anchors of the log, and adds those that hold. Failures go into the report. */
void timeline_add_anchors(timeline *t, const anchor_trust *trust, source *src, int64_t log,
                          const anchor_sizes *sizes, audit_report *v);

/* Adds the cosignatures on a checkpoint that the log is known to extend. `name` is for messages. */
void timeline_add_held(timeline *t, const anchor_trust *trust, const char *name, span note,
                       uint64_t size, audit_report *v);

/* Call it after adding, and before dating. */
void timeline_seal(timeline *t);

/* Gives the time by which the record existed, or NEVER_MS. ERR_CHECK_FAILED if an anchor
 * contradicts `stated_ms`, the record's own time. */
MUST_CHECK status timeline_date(const timeline *t, outsider who, uint64_t index, int64_t stated_ms,
                                int64_t *by_ms, diag *err);
