#include "service/policy_state.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/json_read.h"
#include "base/note.h"
#include "service/status_board.h"

enum { HISTORY_DEPTH = 32, WAIT_STEPS = 200, WAIT_STEP_MICROSECONDS = 50000 };

static bool same_file(const char *a, const char *b)
{
    struct stat x, y;
    return strcmp(a, b) == 0 ||
           (stat(a, &x) == 0 && stat(b, &y) == 0 && x.st_dev == y.st_dev && x.st_ino == y.st_ino);
}

const char *server_text(const json_t *servers, size_t index, const char *key)
{
    const char *text = json_member_text(json_array_get(servers, index), key);
    return text ? text : "";
}

const char *server_refusal(const json_t *servers, size_t index)
{
    return json_member_text(json_member(json_array_get(servers, index), "refused"), "reason");
}

/* With no `path`, all of them. */
static json_t *servers_following(const char *store, const char *path)
{
    json_t *servers = status_board_read(store);
    for (size_t i = json_array_size(servers); path && i-- > 0;)
        if (!same_file(server_text(servers, i, "file"), path))
            json_array_remove(servers, i);
    return servers;
}

digest_text recorded_policies_digest(const recorded_policies *r)
{
    return digest_label(sha256(buf_span(&r->file)));
}

static size_t find_recorded(const policy_history *history, const char *label, size_t otherwise)
{
    for (size_t i = 0; i < history->n; i++)
        if (strcmp(recorded_policies_digest(&history->at[i]).text, label) == 0)
            return i;
    return otherwise;
}

status policy_state_read(const char *store, const char *path, policy_state *p, diag *err)
{
    *p = (policy_state){.store = store, .path = path};
    /* A server records a file before it posts it, so the history has whatever the board says. */
    p->servers = servers_following(p->store, p->path);
    TRY(policy_history_read(p->store, HISTORY_DEPTH, &p->history, err));
    /* Other processes may have recorded other files in between, so a server's word comes first. */
    p->current = find_recorded(&p->history, server_text(p->servers, 0, "digest"), 0);
    p->previous =
        find_recorded(&p->history, server_text(p->servers, 0, "previous"), p->current + 1);
    return OK;
}

void policy_state_free(policy_state *p)
{
    json_decref(p->servers);
    policy_history_free(&p->history);
}

/* ---- Rollback ---- */

static status choose_file(const policy_state *p, const char **path, diag *err)
{
    *path = p->path ? p->path : server_text(p->servers, 0, "file");
    if (!**path)
        return diag_set(err, ERR_BAD_INPUT,
                        "no running server follows a policy file, so name the FILE to restore");
    for (size_t i = 1; i < json_array_size(p->servers); i++)
        if (!same_file(server_text(p->servers, i, "file"), *path))
            return diag_set(err, ERR_BAD_INPUT,
                            "the running servers follow different files, so name the FILE");
    return OK;
}

/* What the log does not have would otherwise be lost. */
static status keep_refused(const char *path, span bytes, diag *err)
{
    path_text kept = path_format("%s.refused", path);
    TRY(file_write(kept.text, bytes, 0600, err));
    note_printf("%s was not in force; it is kept as %s", path, kept.text);
    return OK;
}

/* A refused file is kept, and may have been refused for its size. */
enum { MAX_REFUSED_FILE_BYTES = 256 << 20 };

/* One step back from the file on disk: to the file in force if that differs, else the one before.
 */
static status restore(const policy_state *p, const char *path, size_t *restored, diag *err)
{
    buf disk = {0};
    if (is_file(path))
        TRY(file_read(path, MAX_REFUSED_FILE_BYTES, &disk, err));
    bool in_force =
        p->history.n && span_equal(buf_span(&disk), buf_span(&p->history.at[p->current].file));
    *restored = in_force ? p->previous : p->current;
    status s = OK;
    if (*restored >= p->history.n)
        s = diag_set(err, ERR_UNAVAILABLE, "the log has no earlier policy file");
    else if (!in_force && disk.n)
        s = keep_refused(path, buf_span(&disk), err);
    buf_free(&disk);
    return s == OK ? file_replace(path, buf_span(&p->history.at[*restored].file), err) : s;
}

static status check_servers(const json_t *servers, const char *wanted, diag *err)
{
    for (size_t i = 0; i < json_array_size(servers); i++) {
        const char *refusal = server_refusal(servers, i);
        if (refusal || strcmp(server_text(servers, i, "digest"), wanted) != 0)
            return diag_set(err, ERR_UNAVAILABLE,
                            "the file is restored, but the server at %s has not taken it%s%s",
                            server_text(servers, i, "url"), refusal ? ": " : "",
                            refusal ? refusal : "");
    }
    return OK;
}

static status await_servers(const char *store, const char *path, const char *wanted, diag *err)
{
    for (int step = 0;; step++) {
        json_t *servers = servers_following(store, path);
        status s = check_servers(servers, wanted, err);
        json_decref(servers);
        if (s == OK || step == WAIT_STEPS)
            return s;
        usleep(WAIT_STEP_MICROSECONDS);
    }
}

status policy_roll_back(const policy_state *p, const char **path,
                        const recorded_policies **restored, diag *err)
{
    size_t index;
    TRY(choose_file(p, path, err));
    TRY(restore(p, *path, &index, err));
    *restored = &p->history.at[index];
    return await_servers(p->store, *path, recorded_policies_digest(*restored).text, err);
}
