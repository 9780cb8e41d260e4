/* Encrypting the content that a store had before it got its content key. */
#pragma once

#include "audit/store/appender.h"

/* Goes on from wherever the last try stopped, in transactions of its own, and returns once no file
 * of the store has erasable content in the clear. Adds to *records those whose content it
 * encrypted. */
status encrypt_old_content(appender *a, uint64_t *records, diag *err);
