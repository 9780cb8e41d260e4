/* The anchors' part of verifying one store or bundle: every anchor is checked, and then each record
 * is held against them. All that it finds goes into the report. */
#pragma once

#include "audit/verify/timeline.h"

typedef struct dating dating;

/* Borrows its arguments. With `resume`, as resume_read gives it, older anchors are passed over. */
dating *dating_begin(const anchor_trust *trust, source *src, const json_t *resume, audit_report *v);

/* Adds a checkpoint that the auditor holds, and that the log extends. */
void dating_add_held(dating *d, int64_t log, const char *path, span note, uint64_t size);

/* After those: each record whose signature holds. */
void dating_take(dating *d, record_place place, const record *r);

/* Draws the conclusions, and frees `d`. */
void dating_end(dating *d);
