#include "app/server/policy_watch.h"

#include <stdatomic.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/json_write.h"
#include "service/status_board.h"

/* Follows links, so a swapped link counts as a change. All zeros is a missing file. */
typedef struct {
    int64_t device, inode, size, changed_seconds, changed_nanoseconds;
} file_stamp;

struct policy_watch {
    service *service;
    journal *journal;
    status_board *board;
    const char *url;
    char *path; /* with its links, which a deployment may swap */
    file_stamp seen;
    bool pending; /* the file with that stamp is yet to be judged */
    digest in_force;
    digest_text previous; /* empty until the first change */
    time_text since, refused_at;
    diag refusal;
    atomic_bool refused;
};

static file_stamp stamp_of(const char *path)
{
    struct stat s;
    if (stat(path, &s) != 0)
        return (file_stamp){0};
    return (file_stamp){(int64_t)s.st_dev, (int64_t)s.st_ino, s.st_size, s.st_ctim.tv_sec,
                        s.st_ctim.tv_nsec};
}

static void write_state(const policy_watch *w, buf *out)
{
    jw_text(out, "file", w->path);
    jw_text(out, "digest", digest_label(w->in_force).text);
    jw_text(out, "previous", w->previous.text[0] ? w->previous.text : NULL);
    jw_text(out, "since", w->since.text);
    if (!w->refused) {
        jw_null(out, "refused");
        return;
    }
    jw_object(out, "refused");
    jw_text(out, "time", w->refused_at.text);
    jw_text(out, "reason", w->refusal.message);
    jw_object_end(out);
}

static void announce(policy_watch *w)
{
    buf posted = {0}, line = journal_line(w->refused ? "policies_refused" : "policies_in_force");
    write_state(w, &line);
    journal_write(w->journal, &line);

    diag err;
    jw_object(&posted, NULL);
    jw_text(&posted, "url", w->url);
    jw_int(&posted, "pid", getpid());
    write_state(w, &posted);
    jw_object_end(&posted);
    if (status_board_post(w->board, buf_span(&posted), &err) != OK)
        journal_note(w->journal, "error", err.message);
    buf_free(&posted);
}

static void note_in_force(policy_watch *w, const policy_file *file)
{
    w->in_force = sha256(policy_file_text(file));
    w->since = time_format(clock_unix_ms());
}

static status take_file(policy_watch *w, const char *why, bool *changed, diag *err)
{
    policy_file *file;
    TRY(policy_file_read(w->path, &file, err));
    *changed = !digest_equal(sha256(policy_file_text(file)), w->in_force);
    status s = *changed ? service_set_policies(w->service, file, why, err) : OK;
    if (s == OK && *changed) {
        w->previous = digest_label(w->in_force);
        note_in_force(w, file);
    }
    policy_file_release(file);
    return s;
}

void policy_watch_poll(policy_watch *w, bool now)
{
    file_stamp stamp = stamp_of(w->path);
    bool steady = memcmp(&stamp, &w->seen, sizeof stamp) == 0;
    w->seen = stamp;
    w->pending |= !steady;
    if (!now && !(steady && w->pending))
        return;

    diag err = {0};
    bool changed = false;
    status s = take_file(w, now ? "reloaded on SIGHUP" : "the file changed", &changed, &err);
    w->pending = s == ERR_UNAVAILABLE; /* a full disk, say: no fault of the file's */
    bool is_news = s == OK ? changed || w->refused
                           : !w->refused || strcmp(err.message, w->refusal.message) != 0;
    w->refused = s != OK;
    w->refusal = err;
    w->refused_at = time_format(clock_unix_ms());
    if (is_news || now)
        announce(w);
}

status policy_watch_open(service *p, journal *j, const char *path, const char *store,
                         const char *url, policy_watch **out, diag *err)
{
    status_board *board;
    TRY(status_board_open(store, &board, err));
    policy_watch *w = *out = mem_new(1, sizeof *w);
    *w = (policy_watch){
        .service = p, .journal = j, .board = board, .url = url, .path = path_absolute(path)};
    w->pending = true; /* it may have changed while the model loaded */
    policy_file *file = service_policies(p);
    note_in_force(w, file);
    policy_file_release(file);
    announce(w);
    return OK;
}

void policy_watch_close(policy_watch *w)
{
    if (!w)
        return;
    status_board_close(w->board);
    free(w->path);
    free(w);
}

bool policy_watch_refused(const policy_watch *w)
{
    return w->refused;
}
