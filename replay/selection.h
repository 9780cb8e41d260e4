/* The receipts that a user chose in some stores and bundles. */
#pragma once

#include "audit/verify/reader.h"
#include "base/mem.h"

/* Owns its reader and lists, and borrows the strings of its filter. */
typedef struct {
    str_list paths; /* the stores and bundles */
    audit_reader *reader;
    audit_filter filter;
    bool has_bundle; /* `paths` were named one by one, and may be bundles */
    bool narrowed;   /* by an id or a condition; otherwise the filter accepts everything */
    VEC(const char *) ids, where;
    uint64_t unsearched; /* after selection_each: as audit_selection_unsearched says */
} selection;

void selection_close(selection *s);

/* Calls `visit` for each receipt that is selected, and stops at the first failure. A note tells of
 * the erased receipts that could not be searched. */
typedef status receipt_visitor(void *context, const audit_listing *receipt, diag *err);
status selection_each(selection *s, receipt_visitor *visit, void *context, diag *err);

/* ERR_BAD_INPUT, for a selection that gave nothing. It names a key that no receipt has. */
status selection_no_match(selection *s, diag *err);

/* Appends `lead` and a clause on the erased receipts that were not searched, if there are any. */
void describe_unsearched(buf *out, const char *lead, uint64_t count);
