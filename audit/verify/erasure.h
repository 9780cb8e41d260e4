/* What the log says of a receipt's erasure. */
#pragma once

#include "audit/verify/reader.h"

/* Gives an object, which the caller owns: `time` and `cause` from the record that erased the
 * receipt `id` at `place`, and the members of its `reason`. Both are checked as audit_load does. */
MUST_CHECK status audit_load_erasure(audit_reader *reader, audit_place place, const char *id,
                                     json_t **out, diag *err);
