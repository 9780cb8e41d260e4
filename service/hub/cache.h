/* The Hugging Face cache on disk, shared with huggingface_hub:
 *
 *   models--ORG--NAME/blobs/DIGEST            a file's bytes
 *   models--ORG--NAME/snapshots/COMMIT/FILE   a relative link to its blob
 *   models--ORG--NAME/refs/REVISION           a commit, with no newline
 *   .locks/models--ORG--NAME/DIGEST.lock      held, with flock, while a blob downloads
 *
 * A blob's DIGEST is its SHA-256 if Git LFS holds it, and otherwise its Git object id. */
#pragma once

#include "engine/model/files.h"

enum { COMMIT_DIGITS = 40 };

/* One revision of one model, and its place in the cache. */
typedef struct {
    char *name, *revision;
    char *folder, *locks;
    const model_progress *progress; /* may be NULL */
} cached_repo;

/* Parses `org/name[@revision]`, and touches no file. Close `out` even after a failure. */
status cache_open(const char *name, const model_progress *progress, cached_repo *out, diag *err);
/* The same from a path, if that is a snapshot in some cache which a hub's client has filled. */
bool cache_open_snapshot(const char *folder, const model_progress *progress, cached_repo *out);
void cache_close(cached_repo *repo);

void cache_note(const cached_repo *repo, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
void cache_report(const cached_repo *repo, const char *action, const char *file, uint64_t done,
                  uint64_t total);

bool is_commit(span text);
bool is_blob_digest(const char *text);

/* The commit that the revision last stood for, or NULL. The caller frees it. */
char *cache_read_ref(const cached_repo *repo);
status cache_set_ref(const cached_repo *repo, const char *commit, diag *err);

/* Whether the file at `path` has this blob digest. Progress is shown under `label`. */
MUST_CHECK bool cache_blob_matches(const cached_repo *repo, const char *path,
                                   const char *blob_digest, const char *label);

/* The digest in the name of the blob that a snapshot's file links to; NULL if it has none. */
char *cache_linked_digest(const char *snapshot, const char *name);

/* Points a snapshot's file at a blob, replacing what was there. */
status cache_link(const char *snapshot, const char *name, const char *blob_digest, diag *err);

/* Appends the folder of each snapshot of each model. */
status cache_list_snapshots(str_list *folders, diag *err);

/* Sets both if the absolute path `folder` is that of a snapshot. The caller frees them. */
void cache_identify(const char *folder, char **name, char **commit);
