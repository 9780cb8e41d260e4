/* Erasures that were signed after a copy of a log was made. The copy's content is then unreadable,
 * and what excuses that is the signed record that the key table kept. */
#pragma once

#include "audit/verify/source.h"

/* Looks in the open key tables for the record that erased the key of `owner`. If there is one, it
 * must be signed by a log of the source, of the trust file, or a successor, for a place after the
 * source's end; it then becomes src->erasure. The caller checks what it says. */
MUST_CHECK status read_later_erasure(source *src, const char *owner, bool *found, diag *err);
