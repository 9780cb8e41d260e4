/* What an operator does to a store: holds, erasure, expiry, a change of key, and backups.
 *
 * Each call opens the store for itself, takes turns with running writers, and signs what it does
 * with who did it and why. */
#pragma once

#include <stdint.h>

#include "base/buf.h"
#include "base/diag.h"

typedef struct {
    const char *folder;      /* a store that exists */
    const char *signing_key; /* the active log's key, if it is not where the store last saw it */
    const char *reason;
    span manifest; /* for this process's `start` record */
} upkeep_options;

/* Receipts, by what became of them. */
typedef struct {
    uint64_t changed, unchanged; /* `unchanged` ones were as asked already */
    uint64_t held;               /* passed over by an expiry */
} upkeep_counts;

/* Gives the open requests of dead processes their `interrupted` receipts, without which no
 * selection finds their content. *open_requests says how many are still running. */
status store_recover(const upkeep_options *o, int64_t *open_requests, diag *err);

/* Places or releases a legal hold. No receipt is changed unless all are in the store. */
status store_hold(const upkeep_options *o, const char *const *ids, size_t n, bool release,
                  upkeep_counts *counts, diag *err);

/* Erases the receipts' content. No receipt is changed unless all are in the store, and none is
 * under a hold (ERR_UNAVAILABLE). It succeeds only once the text is in no file of the store; if it
 * fails short of that, calling it again finishes the work. */
status store_erase(const upkeep_options *o, const char *const *ids, size_t n, upkeep_counts *counts,
                   diag *err);

/* Likewise erases every receipt from before a time, but passes over those under a hold. With
 * `dry_run` it only counts them. */
status store_expire(const upkeep_options *o, int64_t before_ms, bool dry_run, upkeep_counts *counts,
                    diag *err);

/* Sends new requests to a new log, signed with the key in `new_key` or, if that is NULL, a fresh
 * one. The old log is closed after its last open request; *open_requests says how many are left. */
status store_rotate(const upkeep_options *o, const char *new_key, int64_t *open_requests,
                    diag *err);

/* Copies a live store, without its keys, into the new folder `to`, sealed against writing. */
status store_backup(const char *folder, const char *to, diag *err);
