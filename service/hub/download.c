#include "service/hub/download.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/file.h"

typedef struct {
    const remote *hub;
    remote_file file;
    const char *blob, *partial;
    int fd; /* of `partial`, appending */
    uint64_t have;
    bool in_body; /* the present response has been placed */
    bool hopeless;
} transfer;

static status start_over(transfer *t, diag *err)
{
    t->have = 0;
    if (ftruncate(t->fd, 0) != 0)
        return diag_errno(err, ERR_UNAVAILABLE, "cannot write %s", t->partial);
    return OK;
}

static status place_response(transfer *t, const http_response *response, diag *err)
{
    t->in_body = true;
    if (response->code != 206) /* the server ignored the range */
        return start_over(t, err);
    char wanted[40];
    snprintf(wanted, sizeof wanted, "bytes %" PRIu64 "-", t->have);
    if (span_starts_with(http_header(response, "Content-Range"), span_of(wanted)))
        return OK;
    return diag_set(err, ERR_UNAVAILABLE, "%s sent another part of %s than was asked for",
                    t->hub->shown, t->file.name);
}

static status store_bytes(transfer *t, const http_response *response, span bytes, diag *err)
{
    if (!t->in_body)
        TRY(place_response(t, response, err));
    if (bytes.n > t->file.size - t->have)
        return diag_set(err, ERR_CHECK_FAILED,
                        "%s sent more of %s than the %" PRIu64 " bytes listed", t->hub->shown,
                        t->file.name, t->file.size);
    if (!write_all(t->fd, bytes))
        return diag_errno(err, ERR_UNAVAILABLE, "cannot write %s to %s", t->file.name, t->partial);
    t->have += bytes.n;
    cache_report(t->hub->repo, "downloading", t->file.name, t->have, t->file.size);
    return OK;
}

static status on_body(void *user, const http_response *response, span bytes, diag *err)
{
    transfer *t = user;
    status s = store_bytes(t, response, bytes, err);
    t->hopeless = s != OK;
    return s;
}

static status try_once(transfer *t, http_response *last, diag *err)
{
    t->in_body = false;
    http_request request = {.from = t->have, .on_body = on_body, .user = t};
    status s = remote_get(t->hub, t->file.name, request, last, err);
    if (last->code / 100 == 4 && !hub_is_busy(last))
        t->hopeless = true;
    if (s == OK && t->have < t->file.size)
        return diag_set(err, ERR_UNAVAILABLE, "%s sent %" PRIu64 " of the %" PRIu64 " bytes of %s",
                        t->hub->shown, t->have, t->file.size, t->file.name);
    return s;
}

static status fetch_rest(transfer *t, diag *err)
{
    uint64_t furthest = t->have;
    for (int fruitless = 0; t->have < t->file.size;) {
        http_response last;
        status s = try_once(t, &last, err);
        fruitless = t->have > furthest ? 0 : fruitless + 1;
        furthest = MAX(furthest, t->have);
        bool ends = s != OK && (t->hopeless || !retry_wait(t->hub->repo, &last, fruitless, err));
        http_response_free(&last);
        if (ends)
            return t->have && s == ERR_UNAVAILABLE
                       ? diag_prefix(err, "the download stopped, and the next one will resume it")
                       : s;
    }
    return OK;
}

static status fetch_and_check(transfer *t, diag *err)
{
    TRY(fetch_rest(t, err));
    if (!cache_blob_matches(t->hub->repo, t->partial, t->file.blob_digest, t->file.name))
        return diag_set(err, ERR_CHECK_FAILED, "%s from %s does not match its listed digest, %s",
                        t->file.name, t->hub->shown, t->file.blob_digest);
    if (fsync(t->fd) != 0 || rename(t->partial, t->blob) != 0)
        return diag_errno(err, ERR_UNAVAILABLE, "cannot write %s", t->blob);
    return OK;
}

/* The caller holds the blob's lock. */
static status fetch_blob(transfer *t, diag *err)
{
    t->fd = open(t->partial, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOFOLLOW, 0666);
    if (t->fd < 0)
        return diag_errno(err, ERR_UNAVAILABLE, "cannot write %s", t->partial);
    t->have = (uint64_t)lseek(t->fd, 0, SEEK_END);
    bool resumed = t->have > 0;
    status s = fetch_and_check(t, err);
    /* The fault may lie in what an earlier run left behind. */
    if (s == ERR_CHECK_FAILED && resumed && (s = start_over(t, err)) == OK)
        s = fetch_and_check(t, err);
    if (s == ERR_CHECK_FAILED || (s != OK && !t->have))
        unlink(t->partial);
    close(t->fd);
    return s;
}

static status lock_blob(const transfer *t, int *fd, diag *err)
{
    const cached_repo *repo = t->hub->repo;
    TRY(make_folders(repo->locks, 0777, err));
    path_text path = path_format("%s/%s.lock", repo->locks, t->file.blob_digest);
    *fd = open(path.text, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
    bool locked = *fd >= 0 && flock(*fd, LOCK_EX | LOCK_NB) == 0;
    if (*fd >= 0 && !locked && errno == EWOULDBLOCK) {
        cache_note(repo, "waiting for another process, which is downloading %s", t->file.name);
        locked = flock(*fd, LOCK_EX) == 0;
    }
    return locked ? OK : diag_errno(err, ERR_UNAVAILABLE, "cannot lock %s", path.text);
}

static status ensure_blob(transfer *t, diag *err)
{
    const cached_repo *repo = t->hub->repo;
    TRY(make_folders_for(t->blob, 0777, err));
    int lock = -1;
    status s = lock_blob(t, &lock, err);
    if (s == OK && !cache_blob_matches(repo, t->blob, t->file.blob_digest, t->file.name)) {
        if (is_file(t->blob))
            cache_note(repo, "the cached %s is damaged; downloading it again", t->file.name);
        s = fetch_blob(t, err);
    }
    if (lock >= 0)
        close(lock);
    return s;
}

status download_file(const remote *hub, const char *snapshot, const char *name, diag *err)
{
    remote_file file;
    TRY(remote_describe(hub, name, &file, err));
    if (cache_blob_matches(hub->repo, path_format("%s/%s", snapshot, name).text, file.blob_digest,
                           name))
        return OK;
    path_text blob = path_format("%s/blobs/%s", hub->repo->folder, file.blob_digest);
    path_text partial = path_format("%s.incomplete", blob.text);
    TRY(ensure_blob(&(transfer){hub, file, blob.text, .partial = partial.text}, err));
    return cache_link(snapshot, name, file.blob_digest, err);
}
