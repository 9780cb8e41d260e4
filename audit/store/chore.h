/* What holds, erasure and expiry share: a store opened for one piece of upkeep, whose receipts go
 * through in batches, each one transaction and one signed record. One thread may call. */
#pragma once

#include "audit/store/appender.h"
#include "audit/store/index.h"
#include "audit/store/standing.h"
#include "audit/store/upkeep.h"

typedef struct {
    const char *folder;
    appender *appender; /* NULL in a dry run, whose `db` cannot write */
    sql *db;
    keyring *dry_keys;       /* of a dry run */
    const char *hold;        /* the standing hold that the next record is about, or NULL */
    standing_holds standing; /* as last refreshed */
    buf reason;
    upkeep_counts *counts;
    json_t *batch;         /* the ids for this transaction's record */
    index_erasure unfiled; /* what this transaction takes out of the search index */
    int64_t batch_bytes, page_bytes;
} chore;

/* Borrows `o` and `counts`, which it clears. Close it even after a failure. */
status chore_open(const upkeep_options *o, upkeep_counts *counts, chore *c, diag *err);
void chore_close(chore *c);

/* Call chore_end whatever chore_begin returns. It counts the batch as changed, and empties it. */
status chore_begin(chore *c, diag *err);
status chore_end(chore *c, status s, diag *err);

void chore_count_changed(const chore *c, const char *id);
bool chore_batch_is_full(const chore *c);

/* Signs a record with `fields`, which are JSON members, the batch, and the reason. `extra` is one
 * more opening, or NULL. */
status chore_record(chore *c, record_kind kind, span fields, const opening *extra, diag *err);

/* ERR_BAD_INPUT unless the store has the receipt. */
status chore_find(const chore *c, const char *id, record_place *place, diag *err);
bool chore_is_erased(const chore *c, const char *id);

/* Lets a waiting writer have the lock. */
void chore_pause(void);
