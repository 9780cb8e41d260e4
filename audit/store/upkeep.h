/* What an operator does to a store: holds, erasure, expiry, a change of key, and backups.
 *
 * Each call opens the store for itself, takes turns with running writers, and signs what it does
 * with who did it and why. */
#pragma once

#include <stdint.h>

#include "audit/keys/key_options.h"
#include "audit/record/filter.h"

typedef struct {
    const char *folder;      /* a store that exists */
    const char *signing_key; /* the active log's key, if it is not where the store last saw it */
    const char *reason;
    span manifest;           /* for this process's `start` record */
    bool dry_run;            /* for recovery, erasure and expiry: count, and write nothing */
    const key_options *keys; /* or NULL */
    const char *root_key;    /* for a change of key, and for store_vouch: a URI, or NULL */
} upkeep_options;

/* Receipts and events, which are treated alike, by what became of them. */
typedef struct {
    uint64_t changed, unchanged; /* `unchanged` ones were as asked already */
    uint64_t events;             /* of those that changed */
    uint64_t held;   /* passed over by an expiry; or under another hold, after a release */
    uint64_t models; /* dropped from those that the store keeps */
} upkeep_counts;

/* Gives the open requests of dead processes their `interrupted` receipts, without which no
 * selection finds their content. With a `filter`, *running says how many that it may select are
 * still running. */
status store_recover(const upkeep_options *o, const audit_filter *filter, int64_t *running,
                     diag *err);

/* Places or releases a legal hold by id. No receipt is changed unless all are in the store. */
status store_hold(const upkeep_options *o, const char *const *ids, size_t n, bool release,
                  upkeep_counts *counts, diag *err);

#define HOLD_PREFIX "hold-"
typedef struct {
    char text[32];
} hold_name;

/* Places a hold that stands for whatever `filter` selects, now or later, unless its like stands
 * already. `ids` are the receipts that it selects now, and `words` the flags that gave it. */
status store_hold_standing(const upkeep_options *o, const audit_filter *filter, const char *words,
                           const char *const *ids, size_t n, hold_name *name, upkeep_counts *counts,
                           diag *err);

/* Releases each standing hold whose name, or whose words, are `name`, and erases its selector. If
 * there was any, `ids` are counted as changed, and those that another hold covers as held. */
status store_release_standing(const upkeep_options *o, const char *name, const char *const *ids,
                              size_t n, size_t *released, upkeep_counts *counts, diag *err);

/* Releases the holds that release 0.1.0 placed on these receipts, which it did even for a hold by
 * reference. Later holds by id stay, and are counted as held. */
status store_release_old(const upkeep_options *o, const char *const *ids, size_t n,
                         upkeep_counts *counts, diag *err);

/* Appends to the array {hold, time, selector} for each standing hold, then {receipt} for each hold
 * by id. */
status store_list_holds(const char *folder, const key_options *keys, json_t *list, diag *err);

/* Erases the receipts' content. No receipt is changed unless all are in the store, none is under a
 * hold, and all are older than `before_ms` as an expiry reckons it, unless that is 0 (both
 * ERR_UNAVAILABLE). It succeeds only once the text is in no file of the store; if it fails short of
 * that, the erasure is unfinished, and any later one finishes it. */
status store_erase(const upkeep_options *o, const char *const *ids, size_t n, int64_t before_ms,
                   upkeep_counts *counts, diag *err);
bool store_erasure_is_unfinished(const char *folder);

/* Likewise erases every receipt from before a time, but passes over those under a hold. It then
 * drops the models that nothing needs any more. */
status store_expire(const upkeep_options *o, int64_t before_ms, upkeep_counts *counts, diag *err);

/* Sends new requests to a new log, signed with the key in `new_key` or, if that is NULL, a fresh
 * one. The old log is closed after its last open request; *open_requests says how many are left. */
status store_rotate(const upkeep_options *o, const char *new_key, int64_t *open_requests,
                    diag *err);

/* Has the root key vouch for the log in use. */
status store_vouch(const upkeep_options *o, diag *err);

/* Brings the search index up to date, migrating the store if need be; with `anew`, from nothing. It
 * signs no record, and can be stopped at any moment. *records says how many the store has. */
status store_index(const upkeep_options *o, bool anew, int64_t *records, diag *err);

/* Gives the store the content key in o->keys, unless it has that one, and encrypts what is still in
 * the clear. counts->changed is the number of records whose content it encrypted. */
status store_encrypt(const upkeep_options *o, upkeep_counts *counts, diag *err);

/* Accepts a key table that is out of step with the store, and gives each the other's erasures.
 * `counts` are of the receipts that the store had yet to erase. */
status store_rejoin(const upkeep_options *o, upkeep_counts *counts, diag *err);

/* Copies a live store, without its keys, into the new folder `to`, sealed against writing. If its
 * content is encrypted, appends to `needs` what else a reader needs, which README.txt there says
 * too. */
status store_backup(const char *folder, const char *to, buf *needs, diag *err);

/* Copies the store's key table, out of `key_store` or with NULL from where it was last used, into
 * the new folder `to`. */
status store_backup_keys(const char *folder, const char *key_store, const char *to, diag *err);
