#include "app/eval/ab/experiment.h"

#include <math.h>
#include <stdio.h>
#include <sys/resource.h>

#include "app/eval/ab/response.h"
#include "base/clock.h"
#include "base/json_read.h"
#include "base/json_write.h"
#include "base/note.h"
#include "kernels_fast/fast.h"

/* A GPU's caches would take nearly all of its memory, and leave none for the next arm. */
enum { SHARED_GPU_KV_TOKENS = 32768, SHARED_GPU_SNAPSHOT_BYTES = 1 << 30 };
enum { DEFAULT_BATCH = 256 };
enum { LONG_RUN_ANSWERS = 500 };

status ab_add_arm(ab_experiment *e, const char *text, diag *err)
{
    if (e->n_arms == AB_MAX_ARMS)
        return diag_set(err, ERR_BAD_INPUT, "there are more than %d arms", AB_MAX_ARMS);
    return ab_arm_parse(text, &e->setting, &e->arms[e->n_arms++], err);
}

static bool has_arm(const ab_experiment *e, const char *name)
{
    for (size_t i = 0; i < e->n_arms; i++)
        if (strcmp(e->arms[i].name, name) == 0)
            return true;
    return false;
}

status ab_add_ablations(ab_experiment *e, diag *err)
{
    for (size_t i = 0; i < FAST_OPERATIONS; i++) {
        char name[64];
        snprintf(name, sizeof name, "fast=%s", fast_operations[i]);
        if (!has_arm(e, name))
            TRY(ab_add_arm(e, name, err));
    }
    return OK;
}

size_t ab_count_arms(const ab_experiment *e, ab_arm_kind kind)
{
    size_t n = 0;
    for (size_t i = 0; i < e->n_arms; i++)
        n += e->arms[i].kind == kind;
    return n;
}

status ab_size_engines(ab_experiment *e, diag *err)
{
    int32_t highest = e->setting.design->tiers.at[e->setting.design->tiers.n - 1];
    backend probe;
    TRY(backend_open(&e->setting.engine.backend, DTYPE_BF16, &probe, err));
    e->shares_gpu = probe.device->kind == DEVICE_CUDA && ab_count_arms(e, ARM_LOCAL) > 1;
    backend_close(&probe);
    for (size_t i = 0; i < e->n_arms; i++) {
        engine_config *c = &e->arms[i].engine;
        if (!c->max_batch)
            c->max_batch = e->shares_gpu ? highest : MAX(highest, DEFAULT_BATCH);
        if (!c->kv_tokens && e->shares_gpu)
            c->kv_tokens = MAX(2 * PAGE_TOKENS * highest, SHARED_GPU_KV_TOKENS);
        if (!c->snapshot_bytes && e->shares_gpu)
            c->snapshot_bytes = SHARED_GPU_SNAPSHOT_BYTES;
    }
    return OK;
}

/* Each request in flight takes several descriptors, on both sides of a loopback server. */
static void allow_many_files(void)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
}

static status start_arms(ab_experiment *e, ab_arm_kind kind, diag *err)
{
    for (ab_arm *arm = e->arms; arm < e->arms + e->n_arms; arm++)
        if (arm->kind == kind && ab_arm_start(arm, &e->setting, err) != OK)
            return diag_prefix(err, "arm %s", arm->name);
    return OK;
}

/* Zeros for an arm with no engine. */
static engine_stats stats_of(const ab_arm *arm)
{
    return arm->service ? engine_get_stats(service_model(arm->service)->engine) : (engine_stats){0};
}

/* A later arm finds less memory for recurrent state, and would be timed with a smaller batch. Then
 * all start again, with the batch and the cells of the one that got the fewest. */
static status even_out_cells(ab_experiment *e, diag *err)
{
    uint64_t fewest = UINT64_MAX, most = 0;
    int32_t batch = 0;
    for (const ab_arm *arm = e->arms; arm < e->arms + e->n_arms; arm++) {
        uint64_t cells = stats_of(arm).cells;
        most = MAX(most, cells);
        if (cells && cells < fewest) {
            fewest = cells;
            batch = engine_settings(service_model(arm->service)->engine)->max_batch;
        }
    }
    if (most <= fewest)
        return OK;
    note_printf("the arms start again, each with a batch of %d", batch);
    for (ab_arm *arm = e->arms; arm < e->arms + e->n_arms; arm++) {
        if (arm->kind != ARM_LOCAL)
            continue;
        arm->engine.max_batch = batch;
        arm->engine.snapshot_bytes = MAX((fewest - (uint64_t)batch) * stats_of(arm).cell_bytes, 1);
        ab_arm_stop(arm);
    }
    return start_arms(e, ARM_LOCAL, err);
}

status ab_open_arms(ab_experiment *e, ab_arm_kind kind, diag *err)
{
    allow_many_files();
    TRY(start_arms(e, kind, err));
    if (kind == ARM_LOCAL && e->shares_gpu)
        TRY(even_out_cells(e, err));
    for (size_t i = 0; i < e->n_arms; i++) {
        ab_arm *arm = &e->arms[i];
        if (arm->kind != kind)
            continue;
        if (ab_arm_open_results(arm, i, &e->setting, err) != OK)
            return diag_prefix(err, "arm %s", arm->name);
        e->setting.over_http |= strcmp(ab_results_fact(&arm->results, "transport"), "http") == 0;
    }
    return OK;
}

/* ---- One load on one arm ---- */

/* Counts the measured answers, and shows each. */
typedef struct {
    ab_progress *show;
    char label[160]; /* the arm and the load, in words */
    uint64_t done, total;
} answer_count;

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
    answer_count *answered;

    size_t n_answered;
    bool done; /* with the measured requests */
    buf answers;
    char *system_fingerprint;
    double began_at, done_at;
    work all, later; /* the second leaves out the requests that opened the load */

    /* One before the start, and one for each reply, which lets the next request in. */
    VEC(tick) ticks;
    uint64_t earlier_peak_bytes;
    double peak_kv_bytes;
} running_load;

/* A request that has just ended held `positions_freed` a moment ago. */
static void read_counters(running_load *l, size_t positions_freed)
{
    if (!l->arm->service)
        return;
    engine_stats s = stats_of(l->arm);
    if (!l->ticks.n)
        l->earlier_peak_bytes = s.peak_kv_bytes;
    vec_push(&l->ticks, (tick){s.steps, s.prefill_chunks + s.decode_tokens - s.accepted_drafts});
    /* The engine's own peak spans its whole life, so it counts only if this load raised it. */
    uint64_t bytes = MAX(s.kv_bytes, CEIL_DIV(positions_freed, PAGE_TOKENS) * s.page_bytes);
    if (s.peak_kv_bytes > l->earlier_peak_bytes)
        bytes = s.peak_kv_bytes;
    l->peak_kv_bytes = fmax(l->peak_kv_bytes, (double)bytes);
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
    l->answered->show(l->answered->label, ++l->answered->done, l->answered->total);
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

/* Keeps the place's number of requests in flight until the last measured one has been answered,
 * and adds the round to the arm's results. Any request that fails ends it, and adds nothing. */
static status run_load(ab_arm *arm, const ab_design *d, ab_place place, answer_count *answered,
                       diag *err)
{
    running_load l = {
        .arm = arm,
        .design = d,
        .schedule = ab_schedule_for(d, place, client_model_name(arm->client), arm->rules),
        .load = (size_t)MAX(place.load, 1),
        .answered = answered,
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

/* ---- The schedule ---- */

typedef struct {
    ab_arm *arm;
    ab_place place;
} planned_load;

typedef VEC(planned_load) load_list;

/* An arm warms up before its first. */
static void add_load(load_list *list, planned_load next)
{
    size_t i = 0;
    while (i < list->n && list->at[i].arm != next.arm)
        i++;
    if (i == list->n)
        vec_push(list, (planned_load){next.arm, {0, AB_WARM_UP}});
    vec_push(list, next);
}

/* The arms take turns at each load, in an order that reverses every time, so that a machine's
 * drift favours none of them. */
static load_list list_loads(ab_experiment *e, size_t *resumed)
{
    const ab_design *d = e->setting.design;
    load_list list = {0};
    for (size_t turn = 0; turn <= d->tiers.n * (size_t)d->rounds; turn++) {
        ab_place place = {0};
        if (turn)
            place = (ab_place){d->tiers.at[(turn - 1) / (size_t)d->rounds],
                               (int32_t)(turn - 1) % d->rounds};
        for (size_t i = 0; i < e->n_arms; i++) {
            ab_arm *arm = &e->arms[turn % 2 ? e->n_arms - 1 - i : i];
            if (arm->kind != ARM_SAVED && ab_results_find(&arm->results, place))
                ++*resumed;
            else if (arm->kind != ARM_SAVED)
                add_load(&list, (planned_load){arm, place});
        }
    }
    return list;
}

status ab_run_schedule(ab_experiment *e, ab_progress *show, diag *err)
{
    size_t resumed = 0;
    load_list loads = list_loads(e, &resumed);
    if (resumed)
        note_printf("resuming from %s, with %zu loads done", e->setting.out, resumed);
    answer_count m = {.show = show};
    for (size_t i = 0; i < loads.n; i++)
        m.total +=
            e->setting.design->prompts.n * ab_repeats_at(e->setting.design, loads.at[i].place);
    if (!e->setting.out && m.total > LONG_RUN_ANSWERS)
        note_printf("without --out DIR, this run makes no report and cannot resume");
    status s = OK;
    vec_foreach (const planned_load, x, &loads) {
        snprintf(m.label, sizeof m.label, "%.120s at load %d", x->arm->name, MAX(x->place.load, 1));
        if (run_load(x->arm, e->setting.design, x->place, &m, err) != OK) {
            s = diag_prefix(err, "arm %s", m.label);
            break;
        }
    }
    vec_free(&loads);
    return s;
}
