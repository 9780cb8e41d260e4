/* Asking the hub, or a mirror of it, about one model. It uses only what both offer. */
#pragma once

#include "base/http/client.h"
#include "base/json_read.h"
#include "service/hub/retry.h"

typedef struct {
    const cached_repo *repo;
    http_client *client;
    char *endpoint, *token;
    char *shown; /* the endpoint without a user and password, for messages */
    char commit[COMMIT_DIGITS + 1];
    json_t *listing;     /* from each file's path to its entry in the commit's tree */
    json_allowance room; /* for all the listing's pages */
    bool has_fallback;
    bool revision_is_gone; /* remote_open failed because the hub has no such revision */
} remote;

/* Its strings last as long as the `remote`. */
typedef struct {
    const char *name, *blob_digest;
    uint64_t size;
} remote_file;

/* Finds the revision's commit and its files. A busy hub is asked again, and so is one out of reach,
 * unless the caller `has_fallback`. Close `out` even after a failure. */
status remote_open(const cached_repo *repo, bool has_fallback, remote *out, diag *err);
void remote_close(remote *hub);

bool remote_has(const remote *hub, const char *name);
status remote_describe(const remote *hub, const char *name, remote_file *out, diag *err);

/* Sends `request` for a file, once, filling in its URL and token. Any code but 2xx is a failure.
 * The caller frees `out` in any case. */
status remote_get(const remote *hub, const char *name, http_request request, http_response *out,
                  diag *err);
