/* The two ways to go through every record of a source. Both put what they find in the report. */
#pragma once

#include "audit/verify/dating.h"
#include "base/pool.h"

/* Rebuilds each log's tree from its envelopes, up to the checkpoints that the source holds now.
 * `resume` is NULL, or the stores of a resume file: it goes on from where that says, and then notes
 * there where it ended. */
void scan_store(source *src, pool *threads, json_t *resume, audit_report *v);

/* Checks each record by its own proof, and that nothing it points to is missing. `leaves` is an
 * object that lasts from one bundle to the next, to show two records at one index. */
void scan_bundle(source *src, json_t *leaves, audit_report *v);

typedef enum { CONTENT_PRESENT, CONTENT_ERASED, CONTENT_ENCRYPTED, CONTENT_DAMAGED } content_state;

static inline void count_content(audit_report *v, content_state state)
{
    ++*(state == CONTENT_PRESENT     ? &v->present
        : state == CONTENT_ERASED    ? &v->erased
        : state == CONTENT_ENCRYPTED ? &v->encrypted
                                     : &v->damaged);
}

/* audit_report_take, for a test of the record at `place`. */
static inline bool take_at(audit_report *v, check c, const source *src, record_place place,
                           status s, diag *err)
{
    return audit_report_take(v, c, source_blame(src, place, s, err), err);
}

#define BEHIND_UNREADABLE_RECORD "a record that cannot be read stands in the way"
