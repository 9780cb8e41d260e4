/* Comparing a store's search index with its records, beside running writers. */
#pragma once

#include "audit/verify/audit_report.h"
#include "audit/verify/source.h"

/* Checks the runs from `first_run` on, and returns how many are now checked in full. It takes the
 * records and openings as they are, so verify those into `v` first. */
int64_t check_index(source *src, int64_t first_run, audit_report *v);
