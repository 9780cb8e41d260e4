#include "app/eval/ab/load.h"

#include <math.h>

#include "app/eval/ab/response.h"
#include "base/clock.h"
#include "base/json_read.h"
#include "base/json_write.h"

/* The engine's counters at one moment. */
typedef struct {
    uint64_t steps, turns; /* a turn is one sequence's part in one step */
} tick;

/* Summed over requests that have ended, fillers too. */
typedef struct {
    double tokens, seconds;
} work;

typedef struct {
    const ab_arm *arm;
    const ab_design *design;
    ab_schedule schedule;
    size_t load;
    ab_meter *meter;

    size_t n_answered;
    bool done; /* with the measured requests */
    buf answers;
    char *system_fingerprint;
    double began_at, done_at;
    work all, later; /* the second leaves out the requests that opened the load */

    /* One before the start, and one for each reply, which lets the next request in. */
    VEC(tick) ticks;
    uint64_t earlier_peak_pages;
    double peak_kv_bytes;
} running_load;

/* A request that has just ended held `positions_freed` a moment ago. */
static void read_counters(running_load *l, size_t positions_freed)
{
    if (!l->arm->service)
        return;
    engine_stats s = engine_get_stats(service_model(l->arm->service)->engine);
    if (!l->ticks.n)
        l->earlier_peak_pages = s.peak_pages_in_use;
    vec_push(&l->ticks, (tick){s.steps, s.prefill_chunks + s.decode_tokens - s.accepted_drafts});
    /* The engine's own peak spans its whole life, so it counts only if this load raised it. */
    uint64_t pages = MAX(s.pages_in_use, CEIL_DIV(positions_freed, PAGE_TOKENS));
    if (s.peak_pages_in_use > l->earlier_peak_pages)
        pages = s.peak_pages_in_use;
    l->peak_kv_bytes = fmax(l->peak_kv_bytes, (double)(pages * s.page_bytes));
}

static double mean_batch(const running_load *l, size_t request)
{
    if (!l->ticks.n)
        return NAN;
    tick sent = l->ticks.at[request < l->load ? 0 : request - l->load + 1];
    tick ended = l->ticks.at[l->ticks.n - 1];
    return (double)(ended.turns - sent.turns) / (double)(ended.steps - sent.steps);
}

static void keep_answer(running_load *l, const client_reply *reply, const json_t *response)
{
    jw_object(&l->answers, NULL);
    jw_int(&l->answers, "prompt", l->schedule.prompts.at[reply->index]);
    ab_response_write(&l->answers, response);
    jw_f32(&l->answers, "latency_ms", (float)((reply->ended_at - reply->sent_at) * 1e3));
    jw_f32(&l->answers, "batch", (float)mean_batch(l, reply->index));
    jw_object_end(&l->answers);
    if (!l->system_fingerprint)
        l->system_fingerprint = str_copy(json_member_text(response, "system_fingerprint"));
    l->done = ++l->n_answered == l->schedule.n_measured;
    l->done_at = reply->ended_at;
    l->meter->show(l->meter->label, ++l->meter->done, l->meter->total);
}

static status take_reply(running_load *l, const client_reply *reply, diag *err)
{
    int32_t prompt = l->schedule.prompts.at[reply->index];
    json_t *response = NULL;
    *err = reply->error;
    if (err->code != OK || ab_response_parse(buf_span(&reply->body), &response, err) != OK)
        return diag_prefix(err, "%s",
                           prompt < 0 ? "a filler" : l->design->prompts.at[prompt].label);
    read_counters(l, ab_response_usage(response, "total_tokens"));
    double tokens = (double)ab_response_usage(response, "completion_tokens");
    double seconds = reply->ended_at - reply->sent_at;
    l->all = (work){l->all.tokens + tokens, l->all.seconds + seconds};
    if (reply->index >= l->load)
        l->later = (work){l->later.tokens + tokens, l->later.seconds + seconds};
    if (prompt >= 0)
        keep_answer(l, reply, response);
    json_decref(response);
    return OK;
}

/* The fillers that are left are of no use, but must have ended before the next load is timed.
 * Another server may go on with a request after a hang-up, so its fillers are waited for. */
static status on_reply(void *user, client_reply *reply, diag *err)
{
    running_load *l = user;
    if (!l->done)
        TRY(take_reply(l, reply, err));
    if (l->done && l->arm->service)
        service_cancel_all(l->arm->service);
    return OK;
}

/* Unfinished fillers have tokens that no reply shows. But every place in the load is always taken,
 * so it yields that many times one request's pace. The opening requests find no queue, which would
 * flatter a server that has one: the pace is at most that of the later ones. */
static double tokens_per_s(const running_load *l)
{
    double pace = fmin(l->all.tokens / l->all.seconds, l->later.tokens / l->later.seconds);
    double delivered = l->all.tokens / (l->done_at - l->began_at);
    return l->all.tokens ? fmax((double)l->load * pace, delivered) : NAN;
}

static status add_round(const running_load *l, ab_place place, ab_results *to, diag *err)
{
    buf line = {0};
    jw_object(&line, NULL);
    jw_int(&line, "load", place.load);
    jw_int(&line, "round", place.round);
    jw_f32(&line, "tokens_per_s", (float)tokens_per_s(l));
    jw_real(&line, "peak_kv_bytes", l->peak_kv_bytes > 0 ? l->peak_kv_bytes : NAN);
    jw_text(&line, "system_fingerprint", l->system_fingerprint);
    jw_array(&line, "answers");
    buf_add_span(&line, buf_span(&l->answers));
    buf_add_text(&line, "]}\n");
    status s = ab_results_add(to, buf_span(&line), l->design, err);
    buf_free(&line);
    return s;
}

status ab_run_load(ab_arm *arm, const ab_design *d, ab_place place, ab_meter *meter, diag *err)
{
    running_load l = {
        .arm = arm,
        .design = d,
        .schedule = ab_schedule_for(d, place, client_model_name(arm->client), arm->rules),
        .load = (size_t)MAX(place.load, 1),
        .meter = meter,
    };
    read_counters(&l, 0);
    client_pace pace = {.load = l.load, .on_reply = on_reply, .user = &l, .enough = &l.done};
    l.began_at = clock_seconds();
    status s = client_run(arm->client, l.schedule.requests.at, l.schedule.requests.n, &pace, err);
    if (s == OK && place.round != AB_WARM_UP)
        s = add_round(&l, place, &arm->results, err);
    ab_schedule_free(&l.schedule);
    buf_free(&l.answers);
    vec_free(&l.ticks);
    free(l.system_fingerprint);
    return s;
}
