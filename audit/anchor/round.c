#include "audit/anchor/round.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <sys/file.h>
#include <unistd.h>

#include "audit/anchor/timestamp.h"
#include "audit/anchor/witness.h"
#include "audit/store/anchors.h"
#include "audit/store/folder.h"
#include "audit/store/presence.h"
#include "base/clock.h"
#include "base/workers.h"

/* A verifier takes an anchor to say that the log had no more records at about that time. So answers
 * that come later than this after the checkpoint was read are dropped. */
enum { FRESH_MS = 60000 };

const char *const duty_names[N_DUTIES] = {"timestamp", "witness", "archive"};

/* ---- The plan ---- */

static bool can_be_asked(const witness *w)
{
    return w->url && w->is_usable;
}

static status check_url(const char *url, diag *err)
{
    if (!is_http_url(url))
        return diag_set(err, ERR_BAD_INPUT,
                        "it must begin with https:// or http://, and have no spaces");
    /* Part of a password would pass for the host, and the rest be shown in messages. */
    const char *host = strstr(url, "://") + strlen("://");
    if (strchr(host + strcspn(host, "/?#"), '@'))
        return diag_set(err, ERR_BAD_INPUT,
                        "it has an @ after a /, ? or #; in a password, write those as %%2F, %%3F "
                        "and %%23, and in a path, write @ as %%40");
    return OK;
}

status anchor_plan_check(const anchor_plan *plan, diag *err)
{
    if (plan->timestamp_url && check_url(plan->timestamp_url, err) != OK)
        return diag_prefix(err, "the timestamp authority's URL");
    if (!plan->witnesses)
        return OK;
    int64_t times[QUORUM_MAX_WITNESSES];
    bool has_any = false;
    for (size_t i = 0; i < quorum_count(plan->witnesses); i++) {
        const witness *w = quorum_witness(plan->witnesses, i);
        if (w->url && check_url(w->url, err) != OK)
            return diag_prefix(err, "the URL of the witness %s", w->name);
        times[i] = can_be_asked(w) ? 1 : NEVER_MS;
        has_any |= can_be_asked(w);
    }
    if (!has_any || quorum_time(plan->witnesses, times) == NEVER_MS)
        return diag_set(
            err, ERR_BAD_INPUT,
            "too few witnesses have a URL to make up the quorum; write each as: witness "
            "NAME KEY URL");
    return OK;
}

bool anchor_plan_has(const anchor_plan *plan, duty d)
{
    return d == DUTY_TIMESTAMP ? plan->timestamp_url != NULL
           : d == DUTY_WITNESS ? plan->witnesses != NULL
                               : plan->archive != NULL;
}

bool anchor_plan_is_empty(const anchor_plan *plan)
{
    for (duty d = 0; d < N_DUTIES; d++)
        if (anchor_plan_has(plan, d))
            return false;
    return true;
}

void anchor_plan_free(anchor_plan *plan)
{
    free(plan->folder);
    free(plan->timestamp_url);
    quorum_free(plan->witnesses);
    free(plan->archive);
}

/* ---- One log ---- */

typedef struct {
    const anchor_plan *plan;
    const atomic_bool *cancelled;
    round_outcome *outcome;
    store_folder folder;
    int turn; /* what has the flock; or -1 */
    sql *db;
    pthread_mutex_t db_lock; /* while parties are asked */

    int64_t log;
    anchor anchor; /* of that log's latest checkpoint, so far */
    witness_request request;
} session;

/* Asking one party, on a thread of its own. */
typedef struct {
    session *session;
    const witness *witness; /* NULL for the timestamp authority */
    buf answer;
    diag failure;
} errand;

typedef VEC(errand) errands;

static void note_failure(duty_outcome *outcome, const diag *failure)
{
    if (outcome->failure.code == OK ||
        (failure->code == ERR_CHECK_FAILED && outcome->failure.code != ERR_CHECK_FAILED))
        outcome->failure = *failure;
}

static status prove(void *self, uint64_t old_size, hash_list *proof, diag *err)
{
    session *s = self;
    stored_tree tree = {s->db, s->log};
    pthread_mutex_lock(&s->db_lock);
    bool proved = prove_consistency(store_nodes(&tree), old_size, s->anchor.size, proof);
    status got = sql_finish(
        s->db,
        proved ? OK : diag_set(err, ERR_CHECK_FAILED, "records that its proof needs are missing"),
        err);
    pthread_mutex_unlock(&s->db_lock);
    return got;
}

static void run_errand(void *self)
{
    errand *e = self;
    const session *s = e->session;
    e->failure.code =
        e->witness ? witness_ask(e->witness, &s->request, &e->answer, &e->failure)
                   : timestamp_request(s->plan->timestamp_url, note_own_part(s->request.note),
                                       s->cancelled, &e->answer, &e->failure);
}

static witness_level level_of(const quorum *q, span note, cosignatures *found)
{
    diag forged; /* such a line counts for nothing, and its witness is asked again */
    size_t askable = 0;
    (void)!cosignatures_read(q, note, found, &forged);
    for (size_t i = 0; i < quorum_count(q); i++)
        askable += can_be_asked(quorum_witness(q, i));
    if (found->valid == 0 || quorum_time(q, found->times) == NEVER_MS)
        return found->valid ? WITNESSED_SOME : WITNESSED_NONE;
    return found->valid >= askable ? WITNESSED_ALL : WITNESSED_QUORUM;
}

static void list_errands(session *s, const stored_log *log, errands *out)
{
    const quorum *q = s->plan->witnesses;
    cosignatures found;
    if (s->plan->timestamp_url && !s->anchor.stamp.n)
        vec_push(out, (errand){.session = s});
    /* A witness that joined later need not learn of the logs that were finished before. */
    if (!q || (level_of(q, buf_span(&s->anchor.note), &found) >= WITNESSED_QUORUM && log->closed))
        return;
    for (size_t i = 0; i < quorum_count(q); i++)
        if (can_be_asked(quorum_witness(q, i)) && found.times[i] == NEVER_MS)
            vec_push(out, (errand){.session = s, .witness = quorum_witness(q, i)});
}

static status run_errands(errands *list, diag *err)
{
    workers *threads;
    TRY(workers_start("anchor-request", (int)list->n, (int)list->n, &threads, err));
    for (size_t i = 0; i < list->n; i++)
        workers_run(threads, i, run_errand, &list->at[i]);
    workers_stop(threads);
    return OK;
}

static status save(session *s, diag *err)
{
    cosignatures found;
    if (s->plan->witnesses)
        s->anchor.witnessed = level_of(s->plan->witnesses, buf_span(&s->anchor.note), &found);
    TRY(store_folder_lock(&s->folder, err));
    status got = store_folder_check_files(&s->folder, err);
    if (got == OK)
        store_put_anchor(s->db, s->log, &s->anchor);
    got = sql_finish(s->db, got, err);
    store_folder_unlock(&s->folder);
    return got;
}

static status take_answers(session *s, errands *list, bool is_fresh, diag *err)
{
    bool has_any = false;
    vec_foreach (errand, e, list) {
        duty_outcome *outcome = &s->outcome->of[e->witness ? DUTY_WITNESS : DUTY_TIMESTAMP];
        if (e->failure.code == OK && !is_fresh)
            diag_set(
                &e->failure, ERR_UNAVAILABLE,
                "an answer came over %d seconds after its checkpoint was read, and was dropped",
                FRESH_MS / 1000);
        if (e->failure.code != OK) {
            note_failure(outcome, &e->failure);
            continue;
        }
        buf_add_span(e->witness ? &s->anchor.note : &s->anchor.stamp, buf_span(&e->answer));
        outcome->added++;
        has_any = true;
    }
    return has_any ? save(s, err) : OK;
}

static void count_uncovered(session *s)
{
    const quorum *q = s->plan->witnesses;
    cosignatures found;
    uint64_t size = s->anchor.size;
    if (s->plan->timestamp_url && !s->anchor.stamp.n)
        s->outcome->of[DUTY_TIMESTAMP].uncovered += size - store_stamped_size(s->db, s->log);
    if (q && level_of(q, buf_span(&s->anchor.note), &found) < WITNESSED_QUORUM) {
        uint64_t covered = store_witnessed_size(s->db, s->log, WITNESSED_QUORUM);
        /* An anchor of this very size then met an earlier file's quorum. */
        s->outcome->of[DUTY_WITNESS].uncovered += covered < size ? size - covered : size;
    }
}

/* Starts from what is stored of the log's latest checkpoint. */
static status load_anchor(session *s, const stored_log *log, diag *err)
{
    log_checkpoint latest;
    span note = buf_span(&log->note);
    if (checkpoint_open(note, &log->identity, &latest, err) != OK)
        return diag_prefix(err, "%s", log->identity.origin);
    if (!store_anchor_from(s->db, s->log, latest.head.size, &s->anchor)) {
        s->anchor.size = latest.head.size;
        buf_add_span(&s->anchor.note, note);
    } else if (!span_equal(note_own_part(buf_span(&s->anchor.note)), note_own_part(note))) {
        return diag_set(err, ERR_CHECK_FAILED,
                        "the store has an anchor of %" PRIu64
                        " records of %s, which its checkpoint "
                        "contradicts: the log was cut off or rewritten",
                        s->anchor.size, log->identity.origin);
    }
    s->request =
        (witness_request){.log = &log->identity,
                          .note = note,
                          .size = latest.head.size,
                          .likely_size = store_witnessed_size(s->db, s->log, WITNESSED_SOME),
                          .prove = prove,
                          .user = s,
                          .cancelled = s->cancelled};
    return sql_finish(s->db, OK, err);
}

static status anchor_log(session *s, const stored_log *log, int64_t read_ms, bool *has_asked,
                         diag *err)
{
    errands list = {0};
    TRY(load_anchor(s, log, err));
    list_errands(s, log, &list);
    *has_asked = list.n > 0;
    status got = list.n ? run_errands(&list, err) : OK;
    if (got == OK)
        got = take_answers(s, &list, clock_unix_ms() - read_ms <= FRESH_MS, err);
    count_uncovered(s);
    vec_foreach (errand, e, &list)
        buf_free(&e->answer);
    vec_free(&list);
    return sql_finish(s->db, got, err);
}

/* ---- The round ---- */

static bool is_cancelled(const session *s)
{
    return s->cancelled && *s->cancelled;
}

/* Or a witness could hear of a checkpoint after a later one, which looks like a cut log. */
static status take_turn(session *s, const char *lock_file, diag *err)
{
    enum { PAUSE_MICROSECONDS = 5000 };
    const char *folder = s->plan->folder;
    s->turn = lock_file ? open(path_format("%s/%s", folder, lock_file).text,
                               O_RDONLY | O_CREAT | O_CLOEXEC, 0600)
                        : open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (s->turn < 0)
        return diag_errno(err, ERR_UNAVAILABLE, "cannot open %s", folder);
    for (double start = clock_seconds(); flock(s->turn, LOCK_EX | LOCK_NB) != 0;) {
        if (errno != EWOULDBLOCK && errno != EINTR)
            return diag_errno(err, ERR_UNAVAILABLE, "cannot lock %s", folder);
        if (is_cancelled(s) || clock_seconds() - start > FRESH_MS / 1e3)
            return diag_set(err, ERR_UNAVAILABLE, "another process is still anchoring %s", folder);
        usleep(PAUSE_MICROSECONDS);
    }
    return OK;
}

/* With no `lock_file`, turns go by the folder itself. */
static status open_session(session *s, const char *lock_file, diag *err)
{
    TRY(store_require(s->plan->folder, err));
    TRY(presence_check_host(s->plan->folder, err));
    TRY(take_turn(s, lock_file, err));
    TRY(store_folder_open(s->plan->folder, &s->folder, err));
    TRY(store_folder_lock(&s->folder, err));
    status got = store_open_to_write(s->folder.path, &s->db, err);
    if (got == OK)
        got = store_folder_note_files(&s->folder, err);
    store_folder_unlock(&s->folder);
    return got;
}

/* Waits for a commit that is under way. Its records have their times already, and would look
 * backdated beside an anchor that was made without them. */
static status read_checkpoints(session *s, stored_logs *logs, int64_t *read_ms, diag *err)
{
    TRY(store_folder_lock(&s->folder, err));
    *read_ms = clock_unix_ms();
    status got = store_read_logs(s->db, logs, err);
    store_folder_unlock(&s->folder);
    return got;
}

/* The log in use comes first. Checkpoints are read again after each wait. */
static status anchor_logs(session *s, diag *err)
{
    stored_logs logs = {0};
    int64_t read_ms = 0;
    status got = read_checkpoints(s, &logs, &read_ms, err);
    for (s->log = (int64_t)logs.n - 1; got == OK && s->log >= 0; s->log--) {
        bool has_asked = false;
        got = anchor_log(s, &logs.at[s->log], read_ms, &has_asked, err);
        if (got == OK && has_asked && s->log > 0) {
            got = read_checkpoints(s, &logs, &read_ms, err);
            s->log = MIN(s->log, (int64_t)logs.n);
        }
    }
    stored_logs_free(&logs);
    return got;
}

static status upload_store(session *s, diag *err)
{
    upload_outcome *upload = &s->outcome->upload;
    duty_outcome *o = &s->outcome->of[DUTY_ARCHIVE];
    diag failure;
    status got =
        archive_upload(s->plan->archive, &s->folder, s->db, s->cancelled, upload, &failure);
    o->added = upload->segments;
    o->uncovered = upload->uncovered;
    o->is_done = got == OK;
    if (got != OK)
        o->failure = failure;
    return sql_finish(s->db, OK, err);
}

static status ask_parties(session *s, diag *err)
{
    TRY(anchor_logs(s, err));
    for (duty d = 0; d < DUTY_ARCHIVE; d++)
        s->outcome->of[d].is_done = s->outcome->of[d].uncovered == 0;
    return OK;
}

static status run_session(const anchor_plan *plan, const atomic_bool *cancelled,
                          const char *lock_file, status (*work)(session *s, diag *err),
                          round_outcome *out, diag *err)
{
    session s = {
        plan, cancelled, out, .folder.lock = -1, .turn = -1, .db_lock = PTHREAD_MUTEX_INITIALIZER};
    status got = open_session(&s, lock_file, err);
    if (got == OK)
        got = work(&s, err);
    anchor_free(&s.anchor);
    sql_close(s.db);
    store_folder_close(&s.folder);
    if (s.turn >= 0)
        close(s.turn);
    return got;
}

status anchor_round(const anchor_plan *plan, const atomic_bool *cancelled, round_outcome *out,
                    diag *err)
{
    *out = (round_outcome){0};
    status got = OK;
    if (plan->timestamp_url || plan->witnesses)
        got = run_session(plan, cancelled, NULL, ask_parties, out, err);
    if (got == OK && plan->archive)
        got = run_session(plan, cancelled, "archive.lock", upload_store, out, err);
    for (duty d = 0; got != OK && d < N_DUTIES; d++) {
        out->of[d].is_done = false;
        note_failure(&out->of[d], err);
    }
    return got;
}
