/* From a store's segments, in order, to a sealed store that every reader can open. Its tables are
 * worked out from the records, and the records are held to each checkpoint on the way. Content
 * stays encrypted, and is not checked. One thread may call. */
#pragma once

#include "audit/archive/place.h"
#include "base/must_check.h"

typedef struct unpacker unpacker;

/* `folder` is empty, and `store` is the name in the segments' keys. Nothing is flushed to the disk.
 */
status unpack_begin(const char *folder, const char *store, unpacker **out, diag *err);

/* ERR_CHECK_FAILED if it is not the store's next segment. No other can follow a failure. */
MUST_CHECK status unpack_segment(unpacker *u, span bytes, diag *err);

typedef struct {
    uint64_t records; /* in the store: those up to the last closing segment that was accepted */
    uint64_t dropped; /* those after it */
    /* The caller owns both. The first is from each model file's key to its SHA-256 in hex. The keys
     * of the second are the digests, in hex, of the models that a replay of its jobs needs. */
    struct json_t *files, *needs;
} unpacked;

/* Frees `u`, even if it fails. */
status unpack_end(unpacker *u, unpacked *out, diag *err);
