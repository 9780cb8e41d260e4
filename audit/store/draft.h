/* A record before it has a place in a log, and signing it for one. Any thread may call. */
#pragma once

#include "audit/store/store.h"
#include "base/clock.h"

/* All of it is borrowed. */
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
} record_draft;

/* Where a record goes, and who signs it there. All of it is borrowed. */
typedef struct {
    record_place place;
    const char *origin;
    const signing_key *key;
    const uint64_t *start; /* the `start` record to point to, or NULL */
} record_slot;

/* All zeros is empty. The caller frees `envelope`. */
typedef struct {
    record_place place;
    time_text time;
    buf envelope;
} signed_record;

/* Signs a draft whose openings are all salted. `out` may hold a record that was signed ahead, on a
 * guess: that is kept if it says, byte for byte, what would be signed now at its time. */
void draft_sign(const record_draft *draft, record_slot slot, signed_record *out);

/* Appends JSON members to others, with a comma if both have some. */
void members_add(buf *out, span members);
