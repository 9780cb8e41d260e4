#include "replay/replay_session.h"

#include "audit/verify/verify.h"
#include "base/clock.h"
#include "base/device/cpu.h"
#include "base/json_write.h"
#include "base/terminal.h"

enum { FOLLOW_ATTEST_SECONDS = 60, RESULTS_IN_A_RECORD = 10000 };

/* ---- Attesting ---- */

static status open_attester(replay_session *s, diag *err)
{
    buf manifest = {0};
    manifest_write(&manifest, NULL, s->config.container);
    audit_options options = {.folder = s->attesting_store,
                             .signing_key = s->signing_key,
                             .manifest = buf_span(&manifest)};
    status opened = audit_writer_open(&options, &s->attester, err);
    buf_free(&manifest);
    return opened == OK ? OK : diag_prefix(err, "cannot attest");
}

/* Signs the results since the last record, if there are any and no record has failed. */
static void attest(replay_session *s)
{
    attestation *a = &s->pending;
    diag *err = &s->attestation_error;
    if (a->counts.results == 0 || err->code != OK)
        return;
    buf fields = {0}, report = {0};
    jw_object(&fields, NULL);
    replay_counts_write(&fields, &a->counts);
    jw_object_end(&fields);

    jw_object(&report, NULL);
    jw_raw(&report, "runtime", a->runtime.n ? buf_span(&a->runtime) : span_of("null"));
    jw_array(&report, "results");
    buf_add_span(&report, buf_span(&a->results));
    jw_array_end(&report);
    jw_object_end(&report);

    /* Not the command line, since its --where may hold content, and a reason is never erased. */
    const char *why = s->summary.sampled ? "a random sample" : "asked for";
    if (audit_record_replay(s->attester, buf_span(&fields), buf_span(&report), why, err) != OK)
        diag_prefix(err, "cannot attest");
    buf_free(&fields);
    buf_free(&report);
    buf_truncate(&a->runtime, 0);
    buf_truncate(&a->results, 0);
    a->counts = (replay_counts){0};
}

/* A record covers one engine, and a bounded number of results. */
static void add_to_attestation(replay_session *s, const replay_result *r)
{
    attestation *a = &s->pending;
    if (r->runtime.n && a->runtime.n && !span_equal(r->runtime, buf_span(&a->runtime)))
        attest(s);
    if (r->runtime.n && !a->runtime.n)
        buf_add_span(&a->runtime, r->runtime);
    jw_object(&a->results, NULL);
    replay_verdicts_write(&a->results, r);
    jw_text(&a->results, "envelope",
            r->receipt ? digest_label(sha256(r->receipt->envelope)).text : NULL);
    jw_object_end(&a->results);
    replay_count(&a->counts, r);
    if (a->counts.results == RESULTS_IN_A_RECORD)
        attest(s);
}

/* ---- The session ---- */

status replay_session_open(replay_session *s, diag *err)
{
    s->summary = (replay_summary){.sampled = s->rule.asked, .seed = s->rule.seed};
    if (s->attesting_store)
        TRY(open_attester(s, err));
    return replay_feed_open(&s->chosen, s->rule, &s->part, &s->summary, &s->feed, err);
}

void replay_session_close(replay_session *s)
{
    audit_writer_close(s->attester);
    buf_free(&s->pending.runtime);
    buf_free(&s->pending.results);
    replay_feed_close(s->feed);
    str_list_free(&s->models);
    free(s->attesting_store);
    selection_close(&s->chosen);
    vec_free(&s->part.places);
    json_decref(s->summary.shard);
    buf_free(&s->summary.log.why);
    buf_free(&s->excuse);
}

/* Each receipt is verified as it is loaded, which cannot show that one is missing. A store is held
 * to its own keys here, so that the trust file may list other replicas' logs. */
status replay_session_verify_logs(replay_session *s, diag *err)
{
    if (s->part.index || s->chosen.narrowed || s->summary.sampled || s->follows)
        return OK;
    verify_options options = {.trust_file = s->chosen.has_bundle ? s->trust_file : NULL,
                              .threads = cpu_usable_cores()};
    audit_report *v;
    TRY(verify_logs((const char *const *)s->chosen.paths.at, s->chosen.paths.n, &options, &v, err));
    status found = audit_report_status(v);
    if (found == OK)
        s->summary.log.value = VERDICT_PASS;
    else
        replay_verdict_set(&s->summary.log,
                           found == ERR_CHECK_FAILED ? VERDICT_FAIL : VERDICT_UNCHECKED, "%s",
                           v->findings.n ? v->findings.at[0].message : "no verdict");
    audit_report_free(v);
    return OK;
}

static void on_result(void *user, const replay_result *r)
{
    replay_session *s = user;
    replay_standing standing = replay_standing_of(r);
    replay_count(&s->summary.counts, r);
    if (!s->excuse.n && (standing == REPLAY_UNCHECKED ||
                         (standing == REPLAY_EXEMPT && s->chosen.ids.n && !r->receipt->is_event)))
        terminal_text(&s->excuse, replay_first_reason(r), false);
    s->host.on_result(s->host.user, &s->summary, r);
    if (s->attester)
        add_to_attestation(s, r);
}

static status add_receipt(void *r, audit_receipt *receipt, diag *err)
{
    return replayer_add(r, receipt, err);
}

static void add_unverified(void *r, const char *id, const diag *why)
{
    replayer_add_unverified(r, id, why);
}

static void expect(void *r, size_t receipts, size_t tokens)
{
    replayer_expect(r, receipts, tokens);
}

static status feed_all(replay_session *s, replayer *r, diag *err)
{
    receipt_sink sink = {add_receipt, add_unverified, expect, r};
    double attested_at = clock_seconds();
    while (s->attestation_error.code == OK) {
        bool ended;
        TRY(replay_feed_next(s->feed, &sink, &ended, err));
        if (ended && !s->follows)
            break;
        if (ended)
            replayer_drain(r);
        if (s->host.carries_on && !s->host.carries_on(s->host.user, ended))
            break;
        if (s->follows && clock_seconds() - attested_at > FOLLOW_ATTEST_SECONDS) {
            attest(s);
            attested_at = clock_seconds();
        }
    }
    return OK;
}

static status judge(const replay_session *s, diag *err)
{
    const replay_counts *c = &s->summary.counts;
    const replay_verdict *log = &s->summary.log;
    size_t unchecked = s->chosen.ids.n ? replay_skipped(c) : c->unchecked;
    if (log->value == VERDICT_FAIL)
        return diag_set(err, ERR_CHECK_FAILED, "the log does not verify: %s", log->why.at);
    if (c->mismatched)
        return diag_set(err, ERR_CHECK_FAILED, "%zu of %zu receipts did not match", c->mismatched,
                        c->results - c->events);
    if (unchecked)
        return diag_set(err, ERR_UNAVAILABLE, "%zu of %zu receipts could not be checked: %s",
                        unchecked, c->results - c->events, buf_span(&s->excuse).at);
    if (log->why.n)
        return diag_set(err, ERR_UNAVAILABLE, "the log could not be verified: %s", log->why.at);
    if (s->summary.only_events && c->results == c->events && !s->follows)
        return diag_set(err, ERR_UNAVAILABLE,
                        "only events were selected, and they have nothing to replay; `verbatim "
                        "verify` checks them");
    if (c->results + s->part.total == 0 && !s->follows)
        return diag_set(err, ERR_UNAVAILABLE, "no receipt was selected, so nothing was replayed");
    return OK;
}

/* For --merge, which has no other way to know. */
static void note_shard_ending(const replay_session *s)
{
    diag ending = {0};
    int exit = status_exit_code(judge(s, &ending));
    json_object_set_new(s->summary.shard, "status", json_integer(exit));
    json_object_set_new(s->summary.shard, "message", json_string(ending.message));
}

/* What the session and its host will come to take, beside the receipts in hand. */
static size_t memory_to_come(const replay_session *s)
{
    enum { READER_BYTES = 3 << 20, ATTESTED_BYTES = 2048 };
    size_t results = s->follows ? RESULTS_IN_A_RECORD : s->summary.expected;
    size_t attesting = MIN(results, RESULTS_IN_A_RECORD) * ATTESTED_BYTES;
    if (s->follows || results > RESULTS_IN_A_RECORD)
        attesting += AUDIT_WRITER_CACHE_BYTES;
    return s->host.memory + s->chosen.paths.n * READER_BYTES + (s->attester ? attesting : 0);
}

/* One cap that would do for all is more use than the first receipt's. */
static void note_shortfall(replay_session *s, const replayer *r)
{
    diag why;
    if (!replayer_shortfall(r, &why))
        return;
    buf_truncate(&s->excuse, 0);
    buf_add_text(&s->excuse, why.message);
}

status replay_session_run(replay_session *s, diag *err)
{
    TRY(replay_session_verify_logs(s, err));
    s->config.places.folders = (const char *const *)s->models.at;
    s->config.places.n_folders = s->models.n;
    s->config.on_result = on_result;
    s->config.user = s;
    s->config.watcher = s->host.watcher;
    s->config.engine.callers_memory = memory_to_come(s);
    replayer *r = replayer_new(&s->config);
    if (feed_all(s, r, err) != OK)
        s->trouble = *err;
    replayer_drain(r);
    note_shortfall(s, r);
    replayer_free(r);
    if (s->summary.shard)
        note_shard_ending(s);
    attest(s);
    if (s->trouble.code == OK)
        s->trouble = s->attestation_error;
    return OK;
}

status replay_session_conclude(const replay_session *s, diag *err)
{
    status found = judge(s, err);
    if (found == ERR_CHECK_FAILED || s->trouble.code == OK)
        return found;
    *err = s->trouble;
    return err->code;
}
