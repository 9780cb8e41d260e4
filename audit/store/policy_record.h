/* Policies in a store: `policy` records, each a file as one process has it in force, and the one
 * content that each policy id may ever have. */
#pragma once

#include "audit/store/appender.h"

/* All zeros is none. */
typedef struct {
    buf file, listing, reason; /* its openings */
    record_place place;        /* where it was last recorded; log is -1 if that is unknown */
} policy_record;

/* Inside a transaction: appends it to the active log, unless the latest `policy` record there holds
 * the same file, and notes its place. */
status policy_record_write(appender *a, policy_record *p, diag *err);
void policy_record_free(policy_record *p); /* the contents */

/* ERR_BAD_INPUT if the store knows this policy id with another digest. */
status policy_check_known(appender *a, const char *id, const char *digest_label, diag *err);
