/* Witnesses: their cosignatures (c2sp.org/tlog-cosignature), and asking for one (tlog-witness). */
#pragma once

#include "audit/anchor/quorum.h"
#include "audit/log/checkpoint.h"

typedef struct {
    int64_t times[QUORUM_MAX_WITNESSES]; /* by when each witness saw the note, or NEVER_MS */
    size_t valid;
    size_t strangers; /* lines that look like cosignatures, by keys that are not listed */
} cosignatures;

/* `q` may be NULL. ERR_CHECK_FAILED if a listed witness's line does not verify,
 * or anyone's is all zeros; `out` has the others even then. */
MUST_CHECK status cosignatures_read(const quorum *q, span note, cosignatures *out, diag *err);

/* Appends the names of the witnesses that have not cosigned, with commas. */
void cosignatures_name_missing(const quorum *q, const cosignatures *c, buf *out);

typedef struct {
    const log_identity *log;
    span note;
    uint64_t size;        /* of that checkpoint */
    uint64_t likely_size; /* of the one that the witness saw last, or 0 */
    /* Proves that the note extends an earlier size. */
    status (*prove)(void *user, uint64_t old_size, hash_list *proof, diag *err);
    void *user;
    const atomic_bool *cancelled;
} witness_request;

/* Appends the witness's line, verified. ERR_CHECK_FAILED if it has seen a history that this one
 * does not extend, and otherwise ERR_UNAVAILABLE. */
status witness_ask(const witness *w, const witness_request *r, buf *line, diag *err);
