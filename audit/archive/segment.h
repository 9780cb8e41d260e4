/* The bytes of a segment: a list of entries, each a kind and some fields (docs/spec/archive.md). */
#pragma once

#include "audit/record/record.h"

enum { SEGMENT_MAX_FIELDS = 2 + 2 * RECORD_MAX_SUBJECTS };

/* A segment ends with the entry that takes it past the first. No record reaches the second. */
enum { SEGMENT_FULL_BYTES = 8 << 20, SEGMENT_MAX_MIB = 2048 };
#define SEGMENT_MAX_BYTES ((size_t)SEGMENT_MAX_MIB << 20)

typedef enum {
    ENTRY_END = 0,
    ENTRY_RECORD = 'R', /* log, envelope; and each opening's name and stored bytes */
    ENTRY_ANCHOR = 'A', /* log, size, witnessed, note, stamp */
    ENTRY_FILE = 'F',   /* the key of a model's file, and its SHA-256 */
    ENTRY_LOG = 'L',    /* verifier key, checkpoint, closed */
    ENTRY_KEYS = 'K',   /* key table, content key, folder, step, mark */
} entry_kind;

/* Borrows its fields. */
typedef struct {
    entry_kind kind;
    size_t n;
    span at[SEGMENT_MAX_FIELDS];
} segment_entry;

/* The stored bytes of an opening in a record's entry; NULL if it has none of that name. */
const span *entry_opening(const segment_entry *entry, span name);

/* A number as a field, which lasts as long as this does. */
typedef struct {
    char bytes[8];
} number_field;
span field_of_number(number_field *room, int64_t number);
int64_t number_of_field(span field); /* one that segment_next gave as a number */

void segment_begin(buf *out, const char *store, uint64_t number);
void segment_add(buf *out, const segment_entry *entry);
void segment_end(buf *out);

/* Gives the entries' bytes. ERR_CHECK_FAILED if it is damaged, or is another segment; and
 * ERR_UNAVAILABLE if a later release wrote it. */
MUST_CHECK status segment_open(span bytes, const char *store, uint64_t number, span *entries,
                               diag *err);

/* Takes the first entry, or gives ENTRY_END. ERR_CHECK_FAILED unless it has the fields of its kind.
 */
MUST_CHECK status segment_next(span *entries, segment_entry *out, diag *err);
