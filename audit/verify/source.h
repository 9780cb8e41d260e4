/* A store or a bundle, as a place from which records, openings and proofs can be fetched, and the
 * checks that can be made on one record. One thread at a time may use a source. */
#pragma once

#include "audit/archive/working_copy.h"
#include "audit/keys/keyring.h"
#include "audit/store/search.h"
#include "audit/verify/trust.h"

typedef struct {
    /* A store's own claim, or for a bundle what the trust file says. Without `has_key`, only the
     * origin is known. */
    log_identity identity;
    bool has_key;
    const trusted_log *trusted; /* its own entry or its root's; or NULL */
    log_identity trusted_as;    /* with the key that this stands for */
    buf note;                   /* the checkpoint that proofs lead to */
    tree_head head;             /* what that says */
    bool vouched;               /* every check on the log has passed for this checkpoint */
} source_log;

/* Narrows a search for receipts. A source may ignore it, so the caller checks again. */
typedef struct {
    index_query query;
    bool receipts, events; /* which are wanted */
    /* Bytes of the `context` opening, or NULL. With any, even none, erased receipts are passed over
     * and counted. */
    const char *in_context;
    uint64_t erased;
} receipt_hint;

/* How far a search has come in one source. All zeros is its start. The caller frees `ahead`. */
typedef struct {
    int64_t at;       /* the source's own count of what it has gone past */
    seq_ranges ahead; /* what an index found before that, from `next` on still to be given */
    size_t next;
} source_cursor;

/* For each stretch that has been asked about, a bit for each record that may match; or NULL. */
typedef VEC(uint8_t *) source_sieve;

typedef struct source source;

/* Nothing that these fetch is verified. Bytes are appended. A missing record or proof is
 * ERR_CHECK_FAILED. */
typedef struct {
    /* Reads the logs and their checkpoints again. */
    status (*refresh)(source *src, diag *err);
    /* The next place after `cursor` that may hold a receipt or an event. */
    status (*next)(source *src, receipt_hint *hint, source_cursor *cursor, record_place *out,
                   bool *found, diag *err);
    /* With RECORD_RESULT, the receipt or event itself; with RECORD_ERASURE, what erased it. */
    status (*find)(source *src, record_kind kind, const char *id, record_place *out, bool *found,
                   diag *err);
    status (*envelope)(source *src, record_place place, buf *out, diag *err);
    /* `owner` is the record that brought the opening. */
    status (*opening)(source *src, record_place owner, const subject *s, buf *out, bool *found,
                      diag *err);
    /* A proof that leads to the log's `head`. */
    status (*proof)(source *src, int64_t log, proof_kind kind, uint64_t number, hash_list *out,
                    diag *err);
    void (*close)(source *src);

    /* For drawing a sample; NULL where records have no positions. The first gives the last
     * position, and counts what a whole search would in the hint. The second says whether a
     * position, from 1, may hold a receipt or an event that matches. */
    status (*extent)(source *src, receipt_hint *hint, int64_t *last, diag *err);
    status (*probe)(source *src, const receipt_hint *hint, source_sieve *sieve, int64_t position,
                    record_place *out, bool *found, diag *err);
} source_methods;

struct source {
    const source_methods *methods;
    void *self;
    char *path;         /* or the URL of a store in an archive */
    working_copy *copy; /* of that archive; or NULL */
    bool is_bundle;
    const trust_list *trust; /* borrowed; NULL if there is no trust file */
    VEC(source_log) logs;
    record erasure; /* the last one read, since each lists many receipts */
    record_place erasure_place;
    struct dating *dating; /* borrowed, during a scan */

    keyring *keys;   /* borrowed; NULL if none was given */
    bool lacks_keys; /* that was reported, so a scan passes over encrypted content */
    bool is_live;    /* a store that is no backup, so it should have every erasure */
    /* `erasure` came from a key table, and has no place here: this copy ends before it. */
    bool erased_later;
    buf later_reason; /* its `reason` opening, unverified */
};

status source_open(const char *path, const trust_list *trust, source **out, diag *err);
/* One of the stores that were read from an archive. */
status source_open_archived(working_copy *copy, const archived_store *store,
                            const trust_list *trust, source **out, diag *err);
void source_free(source *src);

/* Borrows the keyring, which may be NULL. ERR_UNAVAILABLE if the source is known to need other
 * keys; all but its content can then still be read. */
status source_use_keys(source *src, keyring *ring, diag *err);

/* For the two kinds of source. Each sets `methods` and `self` even if it fails. */
status store_source_open(source *src, const char *folder, diag *err);
status bundle_source_open(source *src, diag *err);
/* Sets the checkpoint of a log, which is new if it is one past the last. `claimed` may be NULL. */
status source_set_log(source *src, size_t log, const log_identity *claimed, span note, diag *err);

/* Makes sure that the place lies within a known log, which a live store may have added since. */
status source_reach(source *src, record_place place, diag *err);

/* Puts "record N of ORIGIN" before the message, unless `s` is OK. Returns `s`. */
status source_blame(const source *src, record_place place, status s, diag *err);

/* Whether the trust file has this log with this key. With no trust file, a store passes and a
 * bundle is ERR_UNAVAILABLE. */
MUST_CHECK status source_check_key(const source *src, int64_t log, diag *err);
/* Whether the log's checkpoint is signed with its key. */
MUST_CHECK status source_check_checkpoint(const source *src, int64_t log, diag *err);
/* Whether the log's checkpoint extends `old`. ERR_UNAVAILABLE if a bundle has no proof of that. */
MUST_CHECK status source_check_extends(source *src, int64_t log, tree_head old, diag *err);
/* For a retired key: whether the log extends its cut-off; and whether a record lies before it. A
 * bundle with no proof either way is ERR_UNAVAILABLE. */
MUST_CHECK status source_check_retirement(source *src, int64_t log, diag *err);
MUST_CHECK status source_check_cut_off(const source *src, record_place place, diag *err);

MUST_CHECK status source_check_inclusion(source *src, record_place place, span envelope, diag *err);

/* Fetches and reads a record, and checks nothing. */
status source_read_unverified(source *src, record_place place, record *out, diag *err);

/* Fetches a record, and makes every check on it and its log. The envelope is appended. */
MUST_CHECK status source_read_verified(source *src, record_place place, buf *envelope, record *out,
                                       diag *err);

/* Whether an erasure in the log lists the receipt, which is what excuses a missing opening. On
 * success its place is src->erasure_place, unless src->erased_later. */
MUST_CHECK status source_check_erased(source *src, const char *id, diag *err);

/* Fetches and checks one opening of `r`, into the empty `bytes`. If it was erased, *content has a
 * NULL `at`. */
MUST_CHECK status source_content(source *src, record_place place, const record *r, const subject *s,
                                 buf *bytes, span *content, diag *err);
