/* Finding the model that a receipt names: a whole one, or a base and an adapter. */
#pragma once

#include "audit/verify/reader.h"
#include "service/model_location.h"

/* Where the user says that models are. Borrowed; all zeros for nowhere. */
typedef struct {
    /* If some are adapters, no other place is tried for an adapter; and likewise for the rest. */
    const char *const *folders;
    size_t n_folders;
    const char *archive;
} model_places;

/* Appends the folders that a name stands for (model_location.h). An adapter brings the base that it
 * names only if that can be had, and `with_base`. */
status model_places_add(const char *name, bool with_base, const model_progress *downloads,
                        str_list *folders, diag *err);

/* ERR_CHECK_FAILED unless the manifest's lists of files give the receipt's digests. */
status receipt_model_check(const audit_receipt *receipt, diag *err);

/* Checks that the folder holds its listed files, and may load them. ERR_UNAVAILABLE if it does not.
 * Any adapter has been checked already. */
typedef status model_attempt(void *context, const model_location *at, diag *err);

/* Makes attempts until one succeeds: on the user's folders if there are any, and otherwise on the
 * bundle, the store's archive, the user's, the Hugging Face cache and the folder that the receipt
 * was made from. A copy in a bundle is evidence, so no other stands in for a damaged one. Only a
 * receipt that was read from a write-once archive has its model downloaded, from there and last.
 * The message of a failure names the model wanted, and what was wrong with the first one found. */
status receipt_model_search(const audit_receipt *receipt, const model_places *places,
                            model_attempt *attempt, void *context, diag *err);
