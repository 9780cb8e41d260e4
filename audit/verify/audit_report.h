/* What a verification found: each property apart, the findings behind it, and what was seen. */
#pragma once

#include "audit/anchor/party.h"
#include "audit/log/checkpoint.h"
#include "audit/record/record.h"
#include "base/clock.h"
#include "base/mem.h"

typedef enum {
    CHECK_SIGNATURE,
    CHECK_TRUSTED_KEY,
    CHECK_INCLUSION,
    CHECK_CONSISTENCY,
    CHECK_COMPLETENESS,
    CHECK_CONTENT,
    CHECK_TIMESTAMP, /* these two are made only on request */
    CHECK_WITNESS,
    N_CHECKS,
} check;

/* The kinds of outsider whose word dates a record, in the order of their checks. */
typedef enum { BY_TIMESTAMP, BY_WITNESS, N_OUTSIDERS } outsider;

static inline check check_of(outsider who)
{
    return (check)(CHECK_TIMESTAMP + who);
}

typedef enum { CHECK_PASSED, CHECK_UNCHECKED, CHECK_FAILED } check_state;

extern const char *const check_names[N_CHECKS];
extern const char *const outsider_proofs[N_OUTSIDERS]; /* to follow "a" or "no" */
extern const char *const check_state_names[CHECK_FAILED + 1];

enum { AUDIT_REPORT_MAX_FINDINGS = 20 /* for each check */, AUDIT_REPORT_MAX_NAMES = 100 };

typedef struct {
    check check;
    bool failed; /* otherwise, something that was asked for could not be checked */
    char *message;
} finding;

typedef struct {
    char *source;
    log_identity identity; /* key.id is "" if the key is unknown */
    tree_head head;
    bool retired;
    bool is_whole;      /* it came from a store, which claims to have all of it */
    bool has_held;      /* it was found to extend a checkpoint that the auditor holds */
    uint64_t held_size; /* the largest such */
} log_summary;

/* How far one kind of outsider covers the receipts and events. */
typedef struct {
    bool is_asked;
    uint64_t anchors; /* those that verified */
    uint64_t covered, uncovered;
    uint64_t late;            /* of the covered: those anchored long after their own time */
    int64_t longest_delay_ms; /* from that time to the anchor's */
} coverage;

enum { AUDIT_REPORT_MAX_DATED = 10000 };

typedef struct {
    char id[RECEIPT_ID_MAX_BYTES + 1];
    time_text time;             /* its own statement */
    int64_t by_ms[N_OUTSIDERS]; /* or NEVER_MS */
} dated_step;

/* The start of a log, which an earlier verification read and this one did not. */
typedef struct {
    log_identity identity;
    uint64_t count;
    time_text since, verified; /* each was read at some time from the first to the second */
} unread_records;

typedef struct {
    struct {
        check_state state;
        const char *why_unchecked; /* a literal, or NULL */
        uint64_t n_findings;       /* those that were not kept included */
    } checks[N_CHECKS];
    VEC(finding) findings;
    bool undecided;
    str_list not_covered; /* what a reader might wrongly take as verified */

    VEC(unread_records) unread; /* no count below includes these */

    VEC(log_summary) logs;
    uint64_t records, receipts, events, open_requests;
    uint64_t present, erased, damaged; /* receipts and events, by the state of their content */
    uint64_t encrypted;                /* likewise, where its key is not at hand */
    time_text end_time;                /* of the last record */
    time_text first_time, last_time;   /* of receipts */
    /* The first few times that the writer's clock went back, or lay ahead of ours. */
    str_list clock_jumps;
    uint64_t n_clock_jumps;
    int64_t previous_ms; /* of the last record counted; 0 at the start of a source */
    bool was_behind;     /* since a step back, it has not regained `peak_ms` */
    int64_t peak_ms;
    json_t *statuses, *policies, *models, *adapters; /* receipts, counted by each */

    coverage coverage[N_OUTSIDERS];
    VEC(dated_step) dated; /* the first receipts and events, if any outsider was asked for */
    str_list anchor_notes; /* sentences on what is no failure, but must not be missed */
} audit_report;

/* Whether the check is one of this report's. */
static inline bool audit_report_has(const audit_report *v, check c)
{
    return c < CHECK_TIMESTAMP || v->coverage[c - CHECK_TIMESTAMP].is_asked;
}

/* Every check starts as passed. */
audit_report *audit_report_new(void);
void audit_report_free(audit_report *v);

/* Takes the outcome of one test. ERR_CHECK_FAILED fails the check; any other failure leaves it
 * unchecked, and the report undecided. Returns whether `s` is OK. */
bool audit_report_take(audit_report *v, check c, status s, const diag *err);
void audit_report_fail(audit_report *v, check c, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Marks a check that does not apply here, or that another failure stands in the way of. */
void audit_report_skip(audit_report *v, check c, const char *why);
void audit_report_skip_all(audit_report *v, const char *why);

/* Adds a phrase to `not_covered`, unless it is there. */
void audit_report_leave_out(audit_report *v, const char *phrase);

void audit_report_count(audit_report *v, const record *r);

/* OK, ERR_CHECK_FAILED, or ERR_UNAVAILABLE if it is undecided. */
MUST_CHECK status audit_report_status(const audit_report *v);

/* How many of `dated` may be shown: none after a failure, since a record may not be in its log. */
size_t audit_report_dated(const audit_report *v);

/* Roughly, in its largest unit: "3 days". */
time_text duration_text(int64_t ms);

/* Writes the member `key`: for each outsider that `is_asked`, a time or null. */
void existed_by_write_json(buf *out, const char *key, const bool *is_asked, const int64_t *by_ms);

/* Appends one JSON object. */
void audit_report_write_json(const audit_report *v, buf *out);
