/* What changed between two policy files, for a reviewer. Layout and order in a file never count. */
#pragma once

#include "request/policy/policy_file.h"

/* A list, which the caller owns, of
 *
 *   {"kind": "policy" or "route", "name", "change": "added", "removed" or "changed",
 *    "against": the ID that an added policy is compared with, if its name had an earlier version,
 *    "fields": [{"field", "old", "new"}]}
 *
 * A value that is not set is null. */
json_t *policy_file_diff(const policy_file *before, const policy_file *after);
