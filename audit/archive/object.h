/* Putting, getting and locking one object. All but a put name the version that they mean. Nothing
 * here deletes. A failure is ERR_UNAVAILABLE, unless it says otherwise. */
#pragma once

#include "audit/archive/s3.h"

enum { OBJECT_PART_BYTES = 16 << 20 };

/* ERR_BAD_INPUT unless the bucket exists and has Object Lock. *default_seconds is its own period of
 * retention, or 0. */
status bucket_check(s3 *client, bool is_hasty, int64_t *default_seconds, diag *err);

/* Times are in seconds since 1970. */
typedef struct {
    char version[1025]; /* "" if there is no such object */
    int64_t until;      /* the end of its lock in compliance mode, or 0 */
    bool is_held;
} object_state;

/* Uploads it with a lock, unless the key is taken; `out` then has no version. */
status object_put(s3 *client, const char *key, span bytes, int64_t until, object_state *out,
                  diag *err);

typedef struct {
    const char *path;
    digest sha256;
    /* Called between parts. Its failure ends the upload. */
    status (*meanwhile)(void *user, diag *err);
    void *user;
} file_upload;

/* Likewise, in parts if it is large. ERR_BAD_MODEL, with nothing locked, if the file is missing or
 * has another digest. */
status object_put_file(s3 *client, const char *key, const file_upload *file, int64_t until,
                       object_state *out, diag *err);

status object_look(s3 *client, const char *key, const char *version, object_state *out, diag *err);

/* Fills the empty `bytes`, with at most about `size`. */
status object_get(s3 *client, const char *key, const char *version, size_t size, buf *bytes,
                  object_state *out, diag *err);

/* Reads it in pieces, and writes them to `fd` unless that is -1. It goes on after a cut. */
status object_hash(s3 *client, const char *key, const char *version, int fd, digest *out,
                   diag *err);

/* A lock that lasts longer already stays as it is. */
status object_retain(s3 *client, const char *key, const char *version, int64_t until, diag *err);
status object_hold(s3 *client, const char *key, const char *version, bool is_held, diag *err);
