/* The policy files that a store has had in force. Reading them appends nothing. */
#pragma once

#include "base/clock.h"
#include "base/diag.h"
#include "base/hash.h"
#include "base/mem.h"

typedef struct {
    time_text time;
    buf file; /* as it was recorded */
} recorded_policies;

typedef VEC(recorded_policies) policy_history;

/* Reads the last `limit` files, newest first, each checked against its signed record. A file that
 * was recorded several times in a row is given once. */
status policy_history_read(const char *store_folder, size_t limit, policy_history *out, diag *err);
void policy_history_free(policy_history *history);
