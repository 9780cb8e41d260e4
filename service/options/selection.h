/* The one way in which commands name stores and bundles, and choose receipts in them. */
#pragma once

#include "audit/verify/reader.h"
#include "service/options/flags.h"

/* A command takes one of the first two: --store once, to write; or several times, to read. */
extern const flag store_flags[];
extern const flag stores_flags[];
extern const flag trust_flags[];     /* --trust */
extern const flag selection_flags[]; /* --since, --until, --policy, --where and the rest */

/* The first --store, else VERBATIM_STORE, else the default under XDG_DATA_HOME. The caller frees
 * *out. */
status store_folder_from_args(const args *a, char **out, diag *err);
/* The one that no flag names, which the caller frees; NULL if there is no home folder either. */
char *default_store_folder(void);

/* Appends every --store, or else the folder above. */
status store_paths_from_args(const args *a, str_list *out, diag *err);

/* Reads an RFC 3339 time, a date (midnight, UTC), or an age such as 90d, 12h or 30m. Leaves
 * *unix_ms alone if the flag is absent. */
status args_time(const args *a, const char *name, int64_t *unix_ms, diag *err);

/* The same, for a command that destroys: a time in the future, or minutes, is ERR_BAD_INPUT. */
status args_past_time(const args *a, const char *name, int64_t *unix_ms, diag *err);

/* Borrows from the command line. */
typedef struct {
    str_list paths; /* the stores and bundles */
    audit_reader *reader;
    audit_filter filter;
    bool has_bundle; /* an operand named a folder */
    bool narrowed;   /* by an id or a flag; otherwise the filter accepts everything */
    VEC(const char *) ids, where;
    uint64_t unsearched; /* after selection_each: as audit_selection_unsearched says */
} selection;

/* Each operand is a receipt's id, or the folder of a bundle or store. With no folder, the stores
 * are those of store_paths_from_args. A selector that is empty is refused. Call selection_close
 * whatever this returns. */
status selection_open(const args *a, selection *out, diag *err);
void selection_close(selection *s);

/* Calls `visit` for each receipt that is selected, and stops at the first failure. A note tells of
 * the erased receipts that could not be searched. */
typedef status receipt_visitor(void *context, const audit_listing *receipt, diag *err);
status selection_each(selection *s, receipt_visitor *visit, void *context, diag *err);

/* ERR_BAD_INPUT, for a selection that gave nothing. It names a key that no receipt has. */
status selection_no_match(selection *s, diag *err);

/* Appends a sentence, without its full stop, on `count` erased receipts that were not searched. */
void describe_unsearched(buf *out, uint64_t count);

/* The selection's flags in one spelling, as a shell would take them. The caller frees it. */
char *selection_words(const args *a);
