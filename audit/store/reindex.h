/* Filling the search index, in short turns between running writers. Each makes its own
 * transactions. */
#pragma once

#include "audit/store/appender.h"

/* For a writer that starts, as after a migration. A backlog of more than a stretch would hold it up
 * too long: that is left to later commits, with a note. It sets the key of the appender's memo. */
status index_fill_at_start(appender *a, diag *err);
