/* How far a scan of one store has come. It starts at the first record, or where an earlier
 * verification ended, and leaves its own end for the next. */
#pragma once

#include "audit/verify/resume.h"

typedef struct {
    public_key key; /* a copy, since the source's logs may move while other threads check */
    frontier tree;
    tree_head signed_head;
    uint64_t next_index, known_start;
    bool broken; /* a failure was reported that makes the rest of the tree differ */
} log_progress;

typedef struct {
    source *src; /* both are borrowed */
    audit_report *report;
    seq_range unread; /* up to the last record that the store had when the scan began */
    log_progress *logs;
    size_t n_logs;
    history history;
    verified_store earlier;
} scan_progress;

/* Checks each log's checkpoint. `resume` is as for scan_store. A store that is not what was
 * verified fails `consistency`, and is read from its start. Free `out` whatever this returns. */
status scan_progress_begin(source *src, const json_t *resume, audit_report *v, scan_progress *out,
                           diag *err);
void scan_progress_free(scan_progress *p); /* the contents */

/* After the last record. `runs` are those of the search index that have been checked. */
void scan_progress_save(const scan_progress *p, int64_t runs, json_t *resume);
