#include "app/eval/whatif/whatif.h"

#include "app/eval/whatif/row.h"
#include "app/eval/whatif/tally.h"
#include "base/json_write.h"

/* A batch: enough to keep an engine busy, in memory that does not grow with the selection. */
enum { BATCH_STEPS = 1024, BATCH_BYTES = 32 << 20 };

static status add_receipt(void *user, audit_receipt *receipt, diag *err)
{
    (void)err;
    whatif *w = user;
    w->batch_bytes += receipt->request.n + receipt->context.n + receipt->job.n + receipt->trace.n +
                      receipt->output.n + (w->change.system ? strlen(w->change.system) : 0);
    vec_push(&w->batch, step_new(receipt, &w->change));
    return OK;
}

static void add_unverified(void *user, const char *id, const diag *why)
{
    whatif *w = user;
    vec_push(&w->batch, step_unverified(id, why));
}

static void clear_batch(whatif *w)
{
    vec_foreach (whatif_step *, s, &w->batch)
        step_free(*s);
    w->given += w->batch.n;
    w->batch.n = w->batch_bytes = 0;
}

static void tell_progress(void *user, size_t done)
{
    const whatif *w = user;
    w->host.on_progress("steps", w->given + done, w->source.summary.expected);
}

static status run_batch(whatif *w, diag *err)
{
    batch_watcher watcher = {tell_progress, w};
    TRY(w->remote ? remote_run(w->remote, w->batch.at, w->batch.n, watcher, err)
                  : local_run(w->local, w->batch.at, w->batch.n, watcher, err));
    vec_foreach (whatif_step *, s, &w->batch) {
        json_t *row = row_of(*s, &w->change);
        bool carries_on = w->host.on_row(w->host.user, row);
        json_decref(row);
        if (!carries_on)
            return diag_set(err, ERR_UNAVAILABLE, "cannot write the output");
    }
    clear_batch(w);
    return OK;
}

/* A shard may never load a model, and must still show that it was given the same as the others. */
static status hash_models(whatif_change *c, diag *err)
{
    for (replacement *m = c->models; m < c->models + HEAD_TYPES; m++) {
        if (!m->at.folder || *m->digest.text)
            continue;
        digest found;
        TRY(model_location_digest(&m->at, &found, err));
        m->digest = digest_label(found);
    }
    return OK;
}

/* Machines may keep one model in different places, and reach different replicas. */
static void add_change_to_work(json_t *about_shard, const json_t *summary)
{
    json_t *change = json_deep_copy(json_member(summary, "change")), *part;
    const char *key;
    json_object_foreach (change, key, part)
        if (json_member(part, "digest"))
            json_object_del(part, "model");
    if (json_member(change, "url"))
        json_object_set_new(change, "url", json_true());
    buf work = {0};
    jw_value(&work, NULL, json_member(about_shard, "work"));
    jw_value(&work, NULL, change);
    jw_value(&work, NULL, json_member(summary, "fields"));
    json_set_span(about_shard, "work", span_of(digest_label(sha256(buf_span(&work))).text));
    buf_free(&work);
    json_decref(change);
}

static void describe(const whatif *w, json_t *summary)
{
    const replay_summary *read = &w->source.summary;
    json_t *fields = json_array();
    vec_foreach (const char *const, pointer, &w->change.fields)
        json_array_append_new(fields, json_string(*pointer));
    json_object_update_new(summary,
                           json_pack("{so, so, ss, sI}", "change", change_describe(&w->change),
                                     "fields", fields, "log", replay_verdict_names[read->log.value],
                                     "erased_unsearched", (json_int_t)read->unsearched));
    if (read->log.why.n)
        json_object_set_new(summary, "log_reason", json_string_lossy(buf_span(&read->log.why)));
    if (w->local)
        json_object_set_new(summary, "engine", local_counters(w->local));
    if (read->sampled)
        json_object_set_new(summary, "seed", json_sprintf("%llu", (unsigned long long)read->seed));
    if (read->shard) {
        add_change_to_work(read->shard, summary);
        json_object_set(summary, "shard", read->shard);
    }
}

status whatif_run(whatif *w, json_t *summary, diag *err)
{
    replay_session *source = &w->source;
    if (!source->summary.expected && !source->part.total)
        return diag_set(err, ERR_UNAVAILABLE, "no receipt was selected, so nothing was compared");
    TRY(replay_session_verify_logs(source, err));
    if (!w->remote)
        w->local = local_runner_new(&w->change, &source->config.engine, &source->config.places);
    receipt_sink sink = {.add = add_receipt, .add_unverified = add_unverified, .user = w};
    for (bool ended = false; !ended;) {
        TRY(replay_feed_next(source->feed, &sink, &ended, err));
        if (ended || w->batch.n >= BATCH_STEPS || w->batch_bytes > BATCH_BYTES)
            TRY(run_batch(w, err));
    }
    if (source->part.count)
        TRY(hash_models(&w->change, err));
    describe(w, summary);
    return OK;
}

void whatif_close(whatif *w)
{
    clear_batch(w);
    vec_free(&w->batch);
    local_runner_free(w->local);
    remote_runner_free(w->remote);
    replay_session_close(&w->source);
    change_free(&w->change);
}

static status fail_if_any(const json_t *summary, skip_reason reason, status code, const char *what,
                          diag *err)
{
    const char *name = skip_terms[reason].name;
    size_t n = count_in(json_member(summary, "skipped_as"), name);
    size_t all = count_in(summary, "changed") + count_in(summary, "unchanged") +
                 count_in(summary, "skipped");
    if (!n)
        return OK;
    return diag_set(err, code, "%zu of %zu steps %s: %s", n, all, what,
                    json_span(json_member(json_member(summary, "reasons"), name)).at);
}

status whatif_conclude(const json_t *summary, diag *err)
{
    const char *log_reason = json_span(json_member(summary, "log_reason")).at;
    if (json_member_is(summary, "log", replay_verdict_names[VERDICT_FAIL]))
        return diag_set(err, ERR_CHECK_FAILED, "the log does not verify: %s", log_reason);
    TRY(fail_if_any(summary, SKIP_UNVERIFIED, ERR_CHECK_FAILED, "did not verify", err));
    TRY(fail_if_any(summary, SKIP_UNCHECKED, ERR_UNAVAILABLE, "could not be run", err));
    if (*log_reason)
        return diag_set(err, ERR_UNAVAILABLE, "the log could not be verified: %s", log_reason);
    if (count_in(summary, "changed") || count_in(summary, "unchanged") ||
        count_in(json_member(summary, "skipped_as"), skip_terms[SKIP_REFUSED].name) ||
        json_member(summary, "shard"))
        return OK;
    return diag_set(err, ERR_UNAVAILABLE, "every step was skipped, so nothing was compared");
}
