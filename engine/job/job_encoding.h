/* A job as versioned JSON (docs/spec/jobs.md). Equal jobs give equal bytes, in every release. */
#pragma once

#include "engine/job/job.h"

enum { JOB_VERSION = 2 };

/* Appends the lowest version that can express the job. */
void job_encode(const job *j, buf *out);

/* Gives a job that passes arch_check and job_check, for the caller to free; or nothing to free. A
 * version or field that this release does not know is ERR_UNAVAILABLE, and is named. */
status job_decode(span text, job *out, diag *err);

/* The name of the first field in which two jobs differ, as "sampling.seed"; false if none does. */
bool job_difference(const job *a, const job *b, buf *field);
