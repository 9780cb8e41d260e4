/* Keeping a store's search index: its postings and its periods.
 *
 * All of it follows from the records and their openings, so it can always be made again, and
 * `verify` compares the two. It grows a run at a time, each in one transaction, so a kill loses
 * nothing. Every call is inside the caller's transaction. */
#pragma once

#include "audit/record/terms.h"
#include "audit/store/periods.h"
#include "audit/store/postings.h"
#include "audit/store/store.h"

typedef struct {
    int64_t runs; /* 0 in a store of format 1 */
    int64_t last; /* the `seq` of the store's last record */
    /* Whether `key` is the one that the terms of content were made with. */
    bool has_key;
    term_key key;
} index_state;

status index_read_state(sql *db, index_state *out, diag *err);

/* The terms of a writer's latest receipts, which it worked out beforehand, so that its busiest
 * thread need not parse them again. All zeros is empty. */
typedef struct {
    term_key key;
    struct remembered_terms {
        int64_t seq;
        term_list terms;
    } latest[8 * RUN_RECORDS];
} term_memo;

void term_memo_add(term_memo *memo, int64_t seq, const term_list *terms);
void term_memo_clear(term_memo *memo); /* but for its key */

/* What the index should have of one run. The caller frees `entries`, even after a failure. */
typedef struct {
    posting_list entries;
    period period;
    bool unread[RUN_RECORDS]; /* of each record: it or its context could not be read */
} derived_run;

/* `memo` may be NULL, here and below. */
status index_derive_run(sql *db, const index_state *state, const term_memo *memo, int64_t run,
                        derived_run *out, diag *err);

/* Adds up to `most` of the runs that are complete, and sets *left to how many remain. An index that
 * proves to be damaged, or to have another key, is begun again. If it fails but sql_failed is
 * false, the transaction can go on. */
status index_catch_up(sql *db, const term_memo *memo, int64_t most, int64_t *left, diag *err);

/* Empties the index. Old copies stay in the write-ahead log, as with scrub_openings. */
void index_drop(sql *db);

/* The receipts and events that one transaction erases. All zeros is empty. */
typedef struct {
    posting_list entries;
    seq_list unread; /* those whose entries could not be worked out */
} index_erasure;

/* Call the first for each, before its openings go; then the second, which takes whatever came from
 * their content out of the index. The first adds what that may write to *bytes. */
status index_erasure_add(sql *db, index_erasure *e, record_place step, int64_t *bytes, diag *err);
status index_erasure_apply(sql *db, index_erasure *e, diag *err);
void index_erasure_clear(index_erasure *e);
