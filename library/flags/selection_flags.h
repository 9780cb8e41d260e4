/* The one way in which commands name stores and bundles, and choose receipts in them. */
#pragma once

#include "library/flags/flags.h"
#include "replay/selection.h"

/* A command takes one of the first two: --store and the content keys' flags once, to write; or
 * several times, to read. One that touches no content takes a keyless form. */
extern const flag store_flags[];
extern const flag stores_flags[];
extern const flag keyless_store_flags[], keyless_stores_flags[];
extern const flag trust_flags[];     /* --trust */
extern const flag selection_flags[]; /* --since, --until, --policy, --where and the rest */

/* The first --store, else VERBATIM_STORE, else the default under XDG_DATA_HOME. The caller frees
 * *out. The first may give the URL of an archive, which the second refuses. */
status store_path_from_args(const args *a, char **out, diag *err);
status store_folder_from_args(const args *a, char **out, diag *err);

/* Appends every --store, or else that default. */
status store_paths_from_args(const args *a, str_list *out, diag *err);

/* The store that no flag names, which the caller frees; NULL if there is no home folder either. */
char *default_store_folder(void);

status key_options_from_args(const args *a, key_options *out, diag *err);

/* Reads an RFC 3339 time, a date (midnight, UTC), or an age such as 90d, 12h or 30m. Leaves
 * *unix_ms alone if the flag is absent. */
status args_time(const args *a, const char *name, int64_t *unix_ms, diag *err);

/* The same, for a command that destroys: a time in the future, or minutes, is ERR_BAD_INPUT. */
status args_past_time(const args *a, const char *name, int64_t *unix_ms, diag *err);

/* Reads such an age, above zero, as a length of time. */
status args_duration(const args *a, const char *name, int64_t *ms, diag *err);

/* Each operand is a receipt's id, or the folder of a bundle or store. With no folder, the stores
 * are those of store_paths_from_args. A selector that is empty is refused. Call selection_close
 * whatever this returns. */
status selection_open(const args *a, selection *out, diag *err);

/* The selection's flags in one spelling, as a shell would take them. The caller frees it. */
char *selection_words(const args *a);
