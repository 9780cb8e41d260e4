/* A store's own account of what it has put in one archive. It is written only after the upload that
 * it tells of, so at worst it is behind, and the next round finds the rest in the bucket.
 *
 * Writes go between ledger_begin and ledger_end. Errors stay in `db`. */
#pragma once

#include "audit/archive/object.h"
#include "audit/store/store.h"

typedef struct {
    int64_t segments;
    int64_t records, anchors; /* the `seq`, and the anchor's row, that were uploaded last */
    int64_t covered;          /* the last `seq` that a checkpoint in the archive covers */
    digest_text closing;      /* of the last entries for logs and keys */
    int64_t until;            /* when the last segment's lock ends */
} archive_progress;

typedef struct {
    store_folder *folder;
    sql *db;
    int64_t archive;   /* its number in the tables */
    random_name store; /* this one's name there */
    archive_progress progress;
} ledger;

/* The `stage` of a model that archived content needs. The admissions that need it lie from its
 * `first_seq` to its `last_seq`. */
enum { MODEL_NEEDED, MODEL_UPLOADED, MODEL_LISTED_IN_SEGMENT };

/* An object's legal hold. */
typedef enum {
    HOLD_OFF,
    HOLD_IN_DOUBT, /* it was being changed, or was found on */
    HOLD_ON,
    HOLD_LEFT_ON, /* a model's, for the sake of another store, which may release it */
    N_HOLD_STAGES,
} hold_stage;

/* Borrows `folder` and `db`, which is open for writing. */
status ledger_open(store_folder *folder, sql *db, const archive_place *place, ledger *out,
                   diag *err);

/* Call ledger_end whatever ledger_begin returns. It commits if `s` is OK, and saves `progress`. */
status ledger_begin(ledger *l, diag *err);
status ledger_end(ledger *l, status s, diag *err);

/* `model` and `sha256` are in hex; both are "" for a segment. */
void ledger_add_object(ledger *l, const char *key, const char *model, const char *sha256,
                       const object_state *state);

/* The records that no checkpoint in the archive covers; and `with_models`, all from the first whose
 * model it lacks. */
uint64_t ledger_count_uncovered(const ledger *l, bool with_models);
