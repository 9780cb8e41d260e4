/* Finding the model that a receipt names. */
#pragma once

#include "audit/verify/reader.h"
#include "engine/model/model.h"

/* Where the user says that models are. Borrowed; all zeros for nowhere. */
typedef struct {
    const char *const *folders; /* if there are any, no other place is tried */
    size_t n_folders;
    const char *archive;
} model_places;

/* The receipt's own list of files, from its manifest. ERR_CHECK_FAILED unless it gives the
 * receipt's model digest. The caller frees the list, even after a failure. */
status receipt_model_files(const audit_receipt *receipt, model_files *out, diag *err);

/* Checks that `folder` holds `files`, and may load them. ERR_UNAVAILABLE if it does not. */
typedef status model_attempt(void *context, const char *folder, const model_files *files,
                             diag *err);

/* Makes attempts until one succeeds: on the user's folders if there are any, and otherwise on the
 * bundle, the store's archive, the user's, the Hugging Face cache and the folder that the receipt
 * was made from. A copy in a bundle is evidence, so no other stands in for a damaged one. Only a
 * receipt that was read from a write-once archive has its model downloaded, from there and last.
 * The message of a failure names the model wanted, and what was wrong with the first one found. */
status receipt_model_search(const audit_receipt *receipt, const model_places *places,
                            model_attempt *attempt, void *context, diag *err);

/* That search, hashing each folder. The caller frees `files` and `folder`, even after a failure. */
status receipt_model_find(const audit_receipt *receipt, const model_places *places,
                          model_files *files, char **folder, diag *err);
