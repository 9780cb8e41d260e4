/* The holds by reference that stand in a store. They are read from its signed records, so no table
 * can disagree with the log. One thread may call, and errors of the database stay in it. */
#pragma once

#include "audit/record/filter.h"
#include "audit/store/store.h"

typedef struct {
    char *id;
    record_place place; /* of the record that placed it */
    char *time;
    /* Its opening, parsed when it is first needed; and what that selects, which borrows from it. */
    json_t *selector;
    audit_filter filter;
    VEC(const char *) where;
} standing_hold;

/* All zeros is ready for standing_refresh. */
typedef struct {
    VEC(standing_hold) holds;
    json_t *released; /* the ids of the others */
    int64_t cursor;
} standing_holds;

/* Catches up with the store. A record or a selector that is damaged is ERR_CHECK_FAILED, since
 * nobody could then tell what is held. */
status standing_refresh(sql *db, standing_holds *all, diag *err);
/* The same, but it reads no selector. */
status standing_refresh_ids(sql *db, standing_holds *all, diag *err);
void standing_free(standing_holds *all);

/* Sets *by to a hold that covers the receipt at `result`, which is not erased; or to NULL. What
 * is ambiguous is covered. */
status standing_find_cover(sql *db, const standing_holds *all, record_place result,
                           const standing_hold **by, diag *err);

/* Counts the open requests whose receipts a hold with this filter may come to cover. */
status filter_count_open(sql *db, const audit_filter *filter, int64_t *count, diag *err);

/* The content of a `selector` opening, which the caller owns. `words` are the flags that gave the
 * filter, as a person would type them again. */
json_t *selector_new(const audit_filter *filter, const char *words);
const char *selector_words(const json_t *selector);
