/* Bundles: plain folders with some records of a log, and all that is needed to check them.
 *
 *   checkpoint  records/N.json  proofs/N  openings/HEX  consistency/SIZE  anchors/SIZE[.tsr]
 *
 * A bundle that draws on several logs has one such folder for each: log-1, log-2 and so on. */
#pragma once

#include "audit/verify/source.h"

/* The top folder's file `format` holds this number and a newline. A bundle with none has format 1.
 */
enum { BUNDLE_FORMAT = 1 };

bool is_bundle(const char *path);
/* Whether it has a bundle's records, and not merely a file that is named checkpoint. */
bool has_bundled_records(const char *path);

/* The folder of one log of an open bundle. */
const char *bundle_folder_of(const source *src, int64_t log);

/* Paths within one log's folder. */
path_text bundle_record_path(const char *folder, uint64_t index);
path_text bundle_proof_path(const char *folder, proof_kind kind, uint64_t number);
path_text bundle_opening_path(const char *folder, digest d);
#define STAMP_ENDING ".tsr" /* an anchor's checkpoint has none */
path_text bundle_anchor_path(const char *folder, uint64_t size, const char *ending);

/* As file_read, but whatever is wrong with a bundle's own file is a failed check. */
status bundle_read_part(const char *path, size_t limit, buf *out, diag *err);

/* What an open bundle's `self` points to. */
typedef struct {
    str_list folders; /* one for each log */
    VEC(record_place) places;
    /* Made when first needed, from records that are not verified. Ids lead into `places`. */
    json_t *receipts, *erasures;
    size_t n_unreadable;
} bundle_files;
