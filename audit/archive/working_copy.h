/* An archive as readers see it: downloaded into a temporary folder, which holds only what the
 * archive does, and goes when its last user closes it. Nothing is kept from one command to the
 * next. Any thread may call. */
#pragma once

#include "audit/archive/download.h"

typedef struct working_copy working_copy;

/* While this thread has a copy of `url` open, it gets that again, so that one command downloads
 * once and sees one moment. */
status working_copy_open(const char *url, working_copy **out, diag *err);
working_copy *working_copy_share(working_copy *copy); /* to be closed once more */
void working_copy_close(working_copy *copy);          /* accepts NULL */

const archive_reading *working_copy_reading(const working_copy *copy);

/* For a reader that gives no verdict: a fault that cost records is ERR_CHECK_FAILED, and a note
 * tells of any other. */
status working_copy_open_whole(const char *url, working_copy **out, diag *err);
