/* A page of a store's records, copied out of the database, and the checks that need only one
 * record. Any thread may make those. */
#pragma once

#include "audit/verify/source.h"

enum { PAGE_MAX_RECORDS = 512 };

typedef struct {
    size_t start, n; /* in the page's bytes */
} page_part;

typedef struct {
    page_part name, bytes, base;
    bool is_delta;
    secret_key key;
    enum { HAS_KEY, KEY_ERASED, KEY_ELSEWHERE } access;
} fetched_opening;

typedef struct {
    /* As stored. */
    record_place place;
    page_part envelope, hashes, kind, id, time;
    uint64_t admitted;
    fetched_opening openings[RECORD_MAX_SUBJECTS];
    size_t n_openings;
    bool marked_erased, findable; /* by the searches of other commands */

    /* As checked. The caller frees `record`. */
    digest leaf;
    record record;
    diag signature, content;
    const char *missing; /* the name of an opening that is not there, or NULL */
    bool has_content, key_erased, key_elsewhere;
} page_row;

/* All zeros is empty. The caller frees `bytes`. */
typedef struct {
    page_row rows[PAGE_MAX_RECORDS];
    size_t n_rows;
    buf bytes;
} record_page;

static inline span page_bytes(const record_page *p, page_part part)
{
    return (span){p->bytes.at + part.start, part.n};
}

/* Replaces the page with the first of `records`, in one short transaction, and moves records->after
 * past them. */
status page_fetch(source *src, seq_range *records, record_page *p, diag *err);

/* Checks a row's signature under its log's key, and each of its own openings against its digest. */
void page_check_row(const record_page *p, page_row *r, const public_key *key);
