/* Making a store again from its archive. */
#pragma once

#include "audit/archive/download.h"
#include "audit/store/upkeep.h"

/* Writes one store into the new folder o->folder, sealed as a backup is, and with its models unless
 * not `takes_models`. What is left after a fault is restored too.
 *
 * With `is_writable` it takes the lost store's place instead. Its logs then end where the archive
 * does, and a new one follows, so that no key ever signs two histories. Free `out` in any case. */
status archive_restore(const char *url, const upkeep_options *o, bool takes_models,
                       bool is_writable, archive_reading *out, diag *err);
