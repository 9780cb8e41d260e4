/* One round of uploading a store to its archive: segments, then models, then locks. It needs no
 * key. A round may be killed at any moment, and the next goes on from there. */
#pragma once

#include <stdatomic.h>

#include "audit/archive/place.h"
#include "audit/store/sql.h"

enum {
    ARCHIVE_DEFAULT_DAYS = 184, /* the longest six months */
    ARCHIVE_MAX_DAYS = 36525,
};

typedef struct {
    archive_place place;
    int64_t period; /* of retention, in seconds; 0 for the bucket's own, or else the default */
    bool takes_models;
    const char *model_archive; /* borrowed; or NULL */
} archive_plan;

/* ERR_BAD_INPUT if the credentials are missing, or the bucket is, or it has no Object Lock. One
 * that does not answer within seconds is ERR_UNAVAILABLE. */
status archive_plan_check(const archive_plan *plan, diag *err);

typedef struct {
    uint64_t segments, files; /* that it uploaded */
    uint64_t uncovered;       /* records that the archive cannot give back, or cannot replay */
    int64_t until;            /* the end of the segments' locks, in seconds since 1970; or 0 */
    bool is_held;
} upload_outcome;

/* `db` is the store's, open for writing. Rounds on one store must take turns. A server's, on its
 * timer, have a `cancelled`. ERR_CHECK_FAILED if the archive contradicts the store. A model
 * that is not found is ERR_UNAVAILABLE, once all the rest is done. */
status archive_upload(const archive_plan *plan, store_folder *folder, sql *db,
                      const atomic_bool *cancelled, upload_outcome *out, diag *err);
