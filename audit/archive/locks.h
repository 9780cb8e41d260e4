/* Keeping an archive's locks in step with its store. A record can be proved only with all that came
 * before it, so a store's segments are locked as a whole:
 *
 * 1. No segment's lock ends before that of the last one.
 * 2. No model's lock ends before that of the last segment that needs it.
 * 3. While any legal hold stands in the store, all its segments and models are under one. Which
 *    objects are held then says nothing of what a hold selects. */
#pragma once

#include "audit/archive/uploader.h"

/* When the lock of an object that is uploaded at `now` ends. It moves in steps of a quarter of the
 * period, and of 90 days at most, so that earlier locks need extending only that often. */
int64_t lock_end(int64_t now, int64_t period);

/* Sets *is_held to whether a hold stands. Extending a large archive takes hours, which no hold or
 * model should wait for. So a timed round extends one batch of segments, and beyond that only those
 * with under half of the period left. */
status update_locks(uploader *u, bool *is_held, diag *err);
