/* The receipts and events that a user chose in some stores and bundles. */
#pragma once

#include "audit/verify/reader.h"
#include "base/mem.h"

/* Owns its reader and lists, and borrows the strings of its filter. */
typedef struct {
    str_list paths; /* the stores and bundles */
    key_options keys;
    audit_reader *reader;
    audit_filter filter;
    bool has_bundle; /* `paths` were named one by one, and may be bundles */
    bool narrowed;   /* by an id or a condition; otherwise the filter accepts everything */
    VEC(const char *) ids, where;
    audit_selection *cursor;
    uint64_t unsearched; /* after a pass: as audit_selection_unsearched says */
} selection;

void selection_close(selection *s);

/* The next receipt that is selected, which lasts until the next call. NULL ends a pass, with its
 * status in `err->code`, and a further call begins another. A note tells of the erased receipts
 * that could not be searched. */
const audit_listing *selection_next(selection *s, diag *err);

/* ERR_BAD_INPUT, for a selection that gave nothing. It names a key that no receipt has. */
status selection_no_match(selection *s, diag *err);

/* Appends "2 receipts and 1 event", for `count` of which `events` are events. */
void describe_steps(buf *out, uint64_t count, uint64_t events);

/* Appends `lead` and a clause on the erased receipts that were not searched, if there are any. */
void describe_unsearched(buf *out, const char *lead, uint64_t count);
