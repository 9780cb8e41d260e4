/* `policy status` and `policy rollback`. */
#include "app/cli/policy/policy.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "app/server/status_board.h"
#include "audit/store/policies.h"
#include "base/file.h"
#include "base/json_read.h"
#include "base/json_write.h"
#include "library/flags/selection_flags.h"
#include "request/policy/policy_file.h"

enum { HISTORY_DEPTH = 32, WAIT_STEPS = 200, WAIT_STEP_MICROSECONDS = 50000 };

typedef struct {
    char *store;
    const char *path; /* the file that the user named, or NULL */
    policy_history history;
    json_t *servers;          /* those that run, and follow that file */
    size_t current, previous; /* in `history`, or past its end */
} policy_state;

static bool same_file(const char *a, const char *b)
{
    struct stat x, y;
    return strcmp(a, b) == 0 ||
           (stat(a, &x) == 0 && stat(b, &y) == 0 && x.st_dev == y.st_dev && x.st_ino == y.st_ino);
}

static const char *server_text(const json_t *servers, size_t index, const char *key)
{
    const char *text = json_member_text(json_array_get(servers, index), key);
    return text ? text : "";
}

static const char *server_refusal(const json_t *servers, size_t index)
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

static digest_text digest_of(const recorded_policies *r)
{
    return digest_label(sha256(buf_span(&r->file)));
}

static size_t find_recorded(const policy_history *history, const char *label, size_t otherwise)
{
    for (size_t i = 0; i < history->n; i++)
        if (strcmp(digest_of(&history->at[i]).text, label) == 0)
            return i;
    return otherwise;
}

static status state_read(const args *a, policy_state *p, diag *err)
{
    if (a->operands.n && args_has(a, "policies"))
        return diag_set(err, ERR_BAD_INPUT, "give the file once: as FILE, or with --policies");
    p->path = a->operands.n ? a->operands.at[0] : args_text(a, "policies");
    TRY(store_folder_from_args(a, &p->store, err));
    /* A server records a file before it posts it, so the history has whatever the board says. */
    p->servers = servers_following(p->store, p->path);
    TRY(policy_history_read(p->store, HISTORY_DEPTH, &p->history, err));
    /* Other processes may have recorded other files in between, so a server's word comes first. */
    p->current = find_recorded(&p->history, server_text(p->servers, 0, "digest"), 0);
    p->previous =
        find_recorded(&p->history, server_text(p->servers, 0, "previous"), p->current + 1);
    return OK;
}

static status with_state(const args *a, status (*act)(policy_state *, bool, buf *, diag *),
                         diag *err)
{
    policy_state p = {0};
    buf out = {0};
    status s = state_read(a, &p, err);
    if (s == OK)
        s = act(&p, args_has(a, "json"), &out, err);
    print_and_clear(&out);
    json_decref(p.servers);
    policy_history_free(&p.history);
    free(p.store);
    return s;
}

/* ---- Status ---- */

static void write_routes(const json_t *routes, buf *out)
{
    const char *name;
    json_t *variants, *variant;
    size_t i;
    json_object_foreach ((json_t *)routes, name, variants) {
        buf_printf(out, "  route %s:", name);
        json_array_foreach (variants, i, variant)
            buf_printf(out, "%s %s (weight %g%s)", i ? "," : "",
                       json_member_text(variant, "policy"),
                       json_number_value(json_member(variant, "weight")),
                       json_member(variant, "callers") ? ", for named callers" : "");
        buf_add_char(out, '\n');
    }
}

static status write_recorded(const recorded_policies *r, bool as_json, buf *out, diag *err)
{
    policy_file *f;
    TRY(policy_file_parse(buf_span(&r->file), &f, err));
    if (as_json) {
        jw_object(out, NULL);
        jw_text(out, "digest", digest_of(r).text);
        jw_text(out, "recorded", r->time.text);
        jw_object(out, "policies");
        for (size_t i = 0; i < policy_file_count(f); i++)
            jw_text(out, policy_id(policy_file_at(f, i)),
                    digest_label(policy_digest(policy_file_at(f, i))).text);
        jw_object_end(out);
        jw_value(out, "routes", policy_file_routes(f));
        jw_object_end(out);
    } else {
        buf_printf(out, "%s, recorded %s\n", digest_of(r).text, r->time.text);
        write_routes(policy_file_routes(f), out);
    }
    policy_file_release(f);
    return OK;
}

static void write_servers(const json_t *servers, buf *out)
{
    for (size_t i = 0; i < json_array_size(servers); i++) {
        buf_printf(out, "server %s follows %s\n  has %s since %s\n", server_text(servers, i, "url"),
                   server_text(servers, i, "file"), server_text(servers, i, "digest"),
                   server_text(servers, i, "since"));
        if (server_refusal(servers, i))
            buf_printf(out, "  REFUSED the file as it stands: %s\n", server_refusal(servers, i));
    }
    if (!json_array_size(servers))
        buf_add_text(out, "no running server follows a policy file\n");
}

static status write_status(policy_state *p, bool as_json, buf *out, diag *err)
{
    buf_add_text(out, as_json ? "{\"in_force\":" : "in force: ");
    if (p->history.n)
        TRY(write_recorded(&p->history.at[p->current], as_json, out, err));
    else
        buf_add_text(out, as_json ? "null" : "default@1 alone; the log has no policy file\n");
    if (!as_json) {
        write_servers(p->servers, out);
        return OK;
    }
    bool ok = true;
    for (size_t i = 0; i < json_array_size(p->servers); i++)
        ok &= !server_refusal(p->servers, i);
    jw_value(out, "servers", p->servers);
    jw_bool(out, "ok", ok);
    buf_add_text(out, "}\n");
    return OK;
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
    char *kept = str_format("%s.refused", path);
    status s = file_write(kept, bytes, 0600, err);
    if (s == OK)
        fprintf(stderr, "verbatim: %s was not in force; it is kept as %s\n", path, kept);
    free(kept);
    return s;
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

static status roll_back(policy_state *p, bool as_json, buf *out, diag *err)
{
    const char *path;
    size_t restored;
    TRY(choose_file(p, &path, err));
    TRY(restore(p, path, &restored, err));
    const recorded_policies *r = &p->history.at[restored];
    TRY(await_servers(p->store, path, digest_of(r).text, err));
    if (!as_json) {
        buf_printf(out, "restored %s to ", path);
        return write_recorded(r, false, out, err);
    }
    jw_object(out, NULL);
    jw_text(out, "file", path);
    jw_key(out, span_of("restored"));
    TRY(write_recorded(r, true, out, err));
    buf_add_text(out, "}\n");
    return OK;
}

static status run_status(const args *a, diag *err)
{
    return with_state(a, write_status, err);
}

static status run_rollback(const args *a, diag *err)
{
    return with_state(a, roll_back, err);
}

const command policy_status_command = {
    .name = "status",
    .summary = "Says which policy file is in force, and why a server refused a newer one.",
    .usage = "[FILE] [--store DIR] [--json]",
    .details = "It reads the store's log, and asks the servers that write to it. With FILE, only\n"
               "those that follow that file count.",
    .examples = "verbatim policy status\n"
                "verbatim policy status --store /var/lib/verbatim --json",
    .flags = {policy_file_flags, policy_json_flags, store_flags},
    .max_operands = 1,
    .run = run_status,
};

const command policy_rollback_command = {
    .name = "rollback",
    .summary = "Restores the previous policy file from the log.",
    .usage = "[FILE] [--store DIR] [--json]",
    .details = "FILE is by default the one that the running servers follow. It returns once they\n"
               "have taken it; a second rollback undoes the first. If FILE is not the one in\n"
               "force, that one is restored, and the edit is kept as FILE.refused.",
    .examples = "verbatim policy rollback\n"
                "verbatim policy rollback policies.json --store /var/lib/verbatim",
    .flags = {policy_file_flags, policy_json_flags, store_flags},
    .max_operands = 1,
    .run = run_rollback,
};
