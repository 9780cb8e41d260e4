/* Appending to a store, in transactions that one process at a time may hold. One thread may call.
 *
 * Each transaction reads the logs afresh, so it builds on whatever other processes have done, and
 * its commit signs a checkpoint for every log that grew, and extends the search index. */
#pragma once

#include "audit/keys/p256.h"
#include "audit/store/deltas.h"
#include "audit/store/folder.h"
#include "audit/store/index.h"
#include "audit/store/key_writer.h"
#include "audit/store/presence.h"
#include "audit/store/store.h"
#include "base/clock.h"

/* A record before it has a place in a log. All of it is borrowed. */
typedef struct {
    record_kind kind;
    span fields; /* JSON members with no braces, to follow origin, index, time and start */

    /* The subjects, in this order. Busy callers salt their openings beforehand. */
    const subject *inherited;
    size_t n_inherited;
    const salted_opening *salted;
    size_t n_salted;
    const opening *openings;
    size_t n_openings;

    /* What the store files a request's records under; otherwise NULL and 0. */
    const char *id;
    uint64_t admitted;

    const char *hold; /* the standing hold whose `selector` it has, or NULL */

    const char *model; /* the digest of the one whose `start` it points to; NULL for the first */
    /* A receipt's, under the key of the appender's memo; or NULL, to have them worked out. */
    const term_list *terms;
} unsigned_record;

/* All zeros is empty. The caller frees `envelope`. */
typedef struct {
    record_place place;
    time_text time;
    buf envelope;
} signed_record;

/* The growing end of a log. */
typedef struct {
    signing_key key;
    frontier tree;
    bool has_key; /* from one transaction to the next */
    bool has_tree, grew;
} log_tail;

typedef struct {
    char *model; /* its digest, or NULL */
    buf manifest;
} start_content;

typedef struct {
    store_folder folder;
    presence presence;
    sql *db;
    VEC(start_content) starts; /* at least one; a log has them one after another */
    char *key_file;            /* the key that the user named, or NULL */
    signing_key key;
    p256_key *root; /* until it has vouched for the log; or NULL */
    /* The first of this process's latest `start` records, as committed and as of this transaction.
     * log is -1 for none.
     */
    record_place start, pending_start;

    record_place last; /* of the record that this process appended last */
    record_place end;  /* of the active log, as this process last committed to it */
    bool committed; /* the last transaction; one that failed may have, in a store that had moved */

    stored_logs logs;
    VEC(log_tail) tails; /* one for each log */
    int64_t last_opening;
    int64_t appended; /* records, in this transaction */
    term_memo memo;
    key_writer keys;
    base_hints bases;
} appender;

/* Borrowed while it opens. */
typedef struct {
    const char *folder;
    const char *key_file; /* or NULL */
    span manifest;        /* for this process's `start` records, if it runs no model */
    const audit_model *models;
    size_t n_models;
    const key_options *keys; /* or NULL */
    key_use key_use;
    const char *root_key; /* a URI for p256_open, or NULL */
} appender_options;

status appender_open(const appender_options *o, appender **out, diag *err);
void appender_close(appender *a);

/* Waits for the lock and begins a transaction. Call append_end whatever it returns. */
status append_begin(appender *a, diag *err);
/* Commits if `s` is OK, and otherwise rolls back. Returns the first failure. OK means that the
 * records are durable in the store that the folder's path names now. */
status append_end(appender *a, status s, diag *err);

/* The log that takes new requests; -1 in a store that has none yet. */
int64_t append_active_log(const appender *a);

/* Starts a new active log, with the key in `key_file`, or with a fresh one if that is NULL. */
status append_new_log(appender *a, const char *key_file, diag *err);

/* Whether the active log could be appended to: its key is at hand, and its tree is sound. */
status append_check_ready(appender *a, diag *err);

/* If there is a root key, it vouches for the active log, and is then closed. */
status append_grant(appender *a, diag *err);

/* Appends the checkpoint that a commit would now give a log that this transaction appended to. */
void append_write_checkpoint(const appender *a, int64_t log, buf *note);

/* Writes this process's `start` records into the active log, unless they are there already. */
status append_start(appender *a, diag *err);

/* Appends to `log`. If it fails but sql_failed is false, nothing was written, and the transaction
 * can go on. `out` is NULL or empty. */
status append_to_log(appender *a, int64_t log, const unsigned_record *entry, signed_record *out,
                     diag *err);

/* Likewise, to the active log, after this process's `start` and pointing to it. */
status append_record(appender *a, const unsigned_record *entry, signed_record *out, diag *err);

/* The content of a `reason` opening: who acted (the system's user name) and why. */
void reason_write(buf *out, const char *why);
