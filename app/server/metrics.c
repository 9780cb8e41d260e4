#include "app/server/metrics.h"

static const double seconds[] = {0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75,
                                 1,     2.5,   5,    7.5,  10,   20,   40,   80,  160,  640, 0};
static const double tokens[] = {1,    2,    5,    10,    20,    50,    100,    200, 500,
                                1000, 2000, 5000, 10000, 20000, 50000, 100000, 0};

enum {
    /* Counted as requests end. */
    PROMPT_TOKENS,
    GENERATED_TOKENS,
    SUCCESSES,
    FIRST_TOKEN_TIME,
    TOKEN_GAP,
    TIME_PER_TOKEN,
    TOTAL_TIME,
    QUEUE_TIME,
    PREFILL_TIME,
    DECODE_TIME,
    PROMPT_LENGTH,
    GENERATED_LENGTH,
    POLICY_REQUESTS,
    POLICY_FINISHES,
    POLICY_ERRORS,
    POLICY_TOKENS,
    POLICY_TOTAL_TIME,
    POLICY_FIRST_TOKEN_TIME,
    JSON_ANSWERS,
    JSON_FAILURES,
    UNDELIVERED,
    EVENTS,
    /* Read afresh for each scrape. */
    RUNNING,
    WAITING,
    KV_USAGE,
    CACHE_QUERIES,
    CACHE_HITS,
    SNAPSHOT_HITS,
    SNAPSHOT_BYTES,
    PREEMPTIONS,
    DRAFTS,
    ACCEPTED_DRAFTS,
    POLICY_INFO,
    FILE_INFO,
    FILE_REFUSED,
    CONNECTIONS,
    IN_FLIGHT,
    DROPPED_LINES,
    MEMORY_TAKEN,
    MEMORY_BOUND,
    ANCHOR_FAILURES,
    ANCHOR_UNCOVERED,
    ANCHOR_BEHIND,
    ANCHOR_REFUSED,
    N_FAMILIES,
    FIRST_READING = RUNNING,
};

#define COUNTER(name, help, ...) {name, METRIC_COUNTER, {__VA_ARGS__}, help, NULL}
#define GAUGE(name, help, ...) {name, METRIC_GAUGE, {__VA_ARGS__}, help, NULL}
#define HISTOGRAM(name, help, bounds, ...) {name, METRIC_HISTOGRAM, {__VA_ARGS__}, help, bounds}

static const metric_family families[N_FAMILIES] = {
    [PROMPT_TOKENS] = COUNTER("vllm:prompt_tokens_total", "Prompt tokens of ended requests.", 0),
    [GENERATED_TOKENS] =
        COUNTER("vllm:generation_tokens_total", "Output tokens of ended requests.", 0),
    [SUCCESSES] = COUNTER("vllm:request_success_total", "Ended choices.", "finished_reason"),
    [FIRST_TOKEN_TIME] = HISTOGRAM("vllm:time_to_first_token_seconds",
                                   "Time to a request's first token.", seconds, 0),
    [TOKEN_GAP] = HISTOGRAM("vllm:inter_token_latency_seconds", "Time between a stream's events.",
                            seconds, 0),
    [TIME_PER_TOKEN] = HISTOGRAM("vllm:request_time_per_output_token_seconds",
                                 "A request's mean time for each token but its first.", seconds, 0),
    [TOTAL_TIME] = HISTOGRAM("vllm:e2e_request_latency_seconds",
                             "Time to a request's durable receipt.", seconds, 0),
    [QUEUE_TIME] =
        HISTOGRAM("vllm:request_queue_time_seconds", "Time to a request's first step.", seconds, 0),
    [PREFILL_TIME] = HISTOGRAM("vllm:request_prefill_time_seconds",
                               "Time from the first step to the first token.", seconds, 0),
    [DECODE_TIME] = HISTOGRAM("vllm:request_decode_time_seconds",
                              "Time from the first token to the receipt.", seconds, 0),
    [PROMPT_LENGTH] =
        HISTOGRAM("vllm:request_prompt_tokens", "Prompt tokens in a request.", tokens, 0),
    [GENERATED_LENGTH] =
        HISTOGRAM("vllm:request_generation_tokens", "Output tokens in a request.", tokens, 0),
    [POLICY_REQUESTS] =
        COUNTER("verbatim_requests_total", "Admitted requests that ended.", "policy", "status"),
    [POLICY_FINISHES] = COUNTER("verbatim_finishes_total", "Ended choices.", "policy", "reason"),
    [POLICY_ERRORS] = COUNTER("verbatim_errors_total", "Requests that were refused or cut short.",
                              "policy", "class"),
    [POLICY_TOKENS] =
        COUNTER("verbatim_tokens_total", "Tokens of ended requests.", "policy", "kind"),
    [POLICY_TOTAL_TIME] = HISTOGRAM("verbatim_request_seconds",
                                    "Time to a request's durable receipt.", seconds, "policy"),
    [POLICY_FIRST_TOKEN_TIME] = HISTOGRAM("verbatim_first_token_seconds",
                                          "Time to a request's first token.", seconds, "policy"),
    [JSON_ANSWERS] =
        COUNTER("verbatim_json_answers_total", "Ended choices that should be JSON.", "policy"),
    [JSON_FAILURES] = COUNTER("verbatim_json_parse_failures_total",
                              "Ended choices that should be JSON, and do not parse.", "policy"),
    [RUNNING] = GAUGE("vllm:num_requests_running", "Sequences in the batch.", 0),
    [WAITING] = GAUGE("vllm:num_requests_waiting", "Sequences waiting for the batch.", 0),
    [KV_USAGE] = GAUGE("vllm:kv_cache_usage_perc", "The KV cache's share in use, 0 to 1.", 0),
    [CACHE_QUERIES] =
        COUNTER("vllm:prefix_cache_queries_total", "Tokens sought in the prefix cache.", 0),
    [CACHE_HITS] = COUNTER("vllm:prefix_cache_hits_total", "Tokens found in the prefix cache.", 0),
    [SNAPSHOT_HITS] =
        COUNTER("verbatim_snapshot_hits_total", "Starts from a cached recurrent state.", 0),
    [SNAPSHOT_BYTES] = GAUGE("verbatim_snapshot_bytes", "Recurrent state in the prefix cache.", 0),
    [PREEMPTIONS] = COUNTER("vllm:num_preemptions_total", "Sequences set aside for room.", 0),
    [DRAFTS] = COUNTER("vllm:spec_decode_num_draft_tokens_total", "Drafted tokens.", 0),
    [ACCEPTED_DRAFTS] =
        COUNTER("vllm:spec_decode_num_accepted_tokens_total", "Drafted tokens that held.", 0),
    [POLICY_INFO] =
        GAUGE("verbatim_policy_info", "Each policy of the file in force.", "policy", "digest"),
    [FILE_INFO] = GAUGE("verbatim_policy_file_info", "The policy file in force.", "digest"),
    [FILE_REFUSED] =
        GAUGE("verbatim_policy_file_refused", "1 if the policy file on disk was refused.", 0),
    [CONNECTIONS] = GAUGE("verbatim_connections", "Open connections.", 0),
    [IN_FLIGHT] = GAUGE("verbatim_requests_in_flight", "Requests queued or running.", 0),
    [UNDELIVERED] = COUNTER("verbatim_responses_undelivered_total",
                            "Responses whose connection ended before their last byte was sent.", 0),
    [EVENTS] = COUNTER("verbatim_events_total", "Events signed into the log.", 0),
    [MEMORY_TAKEN] = GAUGE("verbatim_request_memory_bytes", "Charged to requests in flight.", 0),
    [MEMORY_BOUND] = GAUGE("verbatim_request_memory_limit_bytes", "The bound on that.", 0),
    [ANCHOR_FAILURES] = COUNTER("verbatim_anchor_failures_total",
                                "Rounds of anchoring in which a party failed.", "kind"),
    [ANCHOR_UNCOVERED] = GAUGE("verbatim_anchor_uncovered_records",
                               "Records that the last round left uncovered.", "kind"),
    [ANCHOR_BEHIND] = GAUGE("verbatim_anchor_lag_seconds",
                            "How long anchoring has been trying without success.", "kind"),
    [ANCHOR_REFUSED] = GAUGE("verbatim_anchor_refused",
                             "1 if the last round met another history of the log.", "kind"),
    [DROPPED_LINES] =
        COUNTER("verbatim_log_lines_dropped_total", "Log lines that stderr did not take.", 0),
};

static void add(meter r, size_t family, double value)
{
    metric_add(r, family, NULL, NULL, value);
}

static meter meter_for(meter whole, const char *model_name)
{
    return model_name ? (meter){whole.registry, model_name} : whole;
}

meter metrics_new(const model_set *models)
{
    meter whole = {registry_new(families, N_FAMILIES), models->n == 1 ? models->at[0].name : NULL};
    vec_foreach (const served_model, m, models) {
        add(meter_for(whole, m->name), PROMPT_TOKENS, 0);
        add(meter_for(whole, m->name), GENERATED_TOKENS, 0);
    }
    add(whole, EVENTS, 0);
    return whole;
}

static void count_times(meter r, const service_summary *s, size_t choices)
{
    add(r, TOTAL_TIME, s->total_seconds);
    metric_add(r, POLICY_TOTAL_TIME, s->policy, NULL, s->total_seconds);
    if (!s->tally.completion_tokens)
        return;
    double decoding = s->total_seconds - s->first_token_seconds;
    double length = (double)s->tally.completion_tokens / (double)choices;
    add(r, QUEUE_TIME, s->queue_seconds);
    add(r, FIRST_TOKEN_TIME, s->first_token_seconds);
    metric_add(r, POLICY_FIRST_TOKEN_TIME, s->policy, NULL, s->first_token_seconds);
    add(r, PREFILL_TIME, s->first_token_seconds - s->queue_seconds);
    add(r, DECODE_TIME, decoding);
    if (length > 1)
        add(r, TIME_PER_TOKEN, decoding / (length - 1));
}

void metrics_count_answer(meter whole, const service_summary *s)
{
    static const char *const vllm_reasons[] = {[FINISH_STOP] = "stop",
                                               [FINISH_LENGTH] = "length",
                                               [FINISH_CANCELLED] = "abort",
                                               [FINISH_FAILED] = "error"};
    meter r = meter_for(whole, s->model);
    size_t choices = 0;
    for (finish_reason f = FINISH_STOP; f <= FINISH_FAILED; f++) {
        choices += s->tally.finishes[f];
        metric_add(r, SUCCESSES, vllm_reasons[f], NULL, (double)s->tally.finishes[f]);
        metric_add(r, POLICY_FINISHES, s->policy, finish_name(f), (double)s->tally.finishes[f]);
    }
    double prompt = (double)s->prompt_tokens, generated = (double)s->tally.completion_tokens;
    add(r, PROMPT_TOKENS, prompt);
    add(r, PROMPT_LENGTH, prompt);
    add(r, GENERATED_TOKENS, generated);
    add(r, GENERATED_LENGTH, generated);
    metric_add(r, POLICY_TOKENS, s->policy, "prompt", prompt);
    metric_add(r, POLICY_TOKENS, s->policy, "completion", generated);
    metric_add(r, POLICY_REQUESTS, s->policy, s->tally.status, 1);
    metric_add(r, JSON_ANSWERS, s->policy, NULL, (double)(s->json_parsed + s->json_unparsed));
    metric_add(r, JSON_FAILURES, s->policy, NULL, (double)s->json_unparsed);
    count_times(r, s, choices);
}

void metrics_count_token_gap(meter whole, const char *model_name, double gap)
{
    add(meter_for(whole, model_name), TOKEN_GAP, gap);
}

void metrics_count_error(meter whole, const char *model_name, const char *policy_name,
                         const char *code)
{
    metric_add(meter_for(whole, model_name), POLICY_ERRORS, policy_name ? policy_name : "", code,
               1);
}

void metrics_count_undelivered(meter whole, const char *model_name)
{
    add(meter_for(whole, model_name), UNDELIVERED, 1);
}

void metrics_count_event(meter whole)
{
    add(whole, EVENTS, 1);
}

static void read_policies(meter whole, const policy_file *file, const model_set *models)
{
    metric_add(whole, FILE_INFO, digest_label(sha256(policy_file_text(file))).text, NULL, 1);
    for (size_t i = 0; i < policy_file_count(file); i++) {
        const policy *p = policy_file_at(file, i);
        metric_add(whole, POLICY_INFO, policy_id(p), digest_label(policy_digest(p)).text, 1);
        /* Prometheus sees a rise only in a series that it has seen before. */
        vec_foreach (const served_model, m, models) {
            metric_add(meter_for(whole, m->name), JSON_ANSWERS, policy_id(p), NULL, 0);
            metric_add(meter_for(whole, m->name), JSON_FAILURES, policy_id(p), NULL, 0);
        }
    }
}

static void read_engine(meter r, engine_stats e)
{
    add(r, RUNNING, (double)e.running);
    add(r, WAITING, (double)e.waiting);
    add(r, KV_USAGE,
        MAX((double)e.pages_in_use / (double)e.pages,
            (double)e.sliding_in_use / (double)MAX(e.sliding_pages, 1)));
    add(r, CACHE_QUERIES, (double)e.cache_queried_tokens);
    add(r, CACHE_HITS, (double)e.cache_hit_tokens);
    add(r, SNAPSHOT_HITS, (double)e.snapshot_hits);
    add(r, SNAPSHOT_BYTES, (double)(e.snapshots * e.cell_bytes));
    add(r, PREEMPTIONS, (double)e.preemptions);
    add(r, DRAFTS, (double)e.drafts);
    add(r, ACCEPTED_DRAFTS, (double)e.accepted_drafts);
}

static void read_duty(meter whole, const char *kind, const duty_reading *r)
{
    metric_add(whole, ANCHOR_FAILURES, kind, NULL, (double)r->failures);
    metric_add(whole, ANCHOR_UNCOVERED, kind, NULL, (double)r->uncovered);
    metric_add(whole, ANCHOR_BEHIND, kind, NULL, r->behind_seconds);
    metric_add(whole, ANCHOR_REFUSED, kind, NULL, r->is_refused);
}

void metrics_write(meter whole, const server_readings *now, buf *out)
{
    for (size_t family = FIRST_READING; family < N_FAMILIES; family++)
        metric_clear(whole.registry, family);
    vec_foreach (const served_model, m, now->models)
        if (m->leads)
            read_engine(meter_for(whole, m->name), engine_get_stats(m->loaded.engine));
    add(whole, FILE_REFUSED, now->policies_refused);
    add(whole, CONNECTIONS, (double)now->connections);
    add(whole, IN_FLIGHT, (double)now->requests);
    add(whole, MEMORY_TAKEN,
        (double)(quota_taken(now->memory->held) + quota_taken(now->memory->working)));
    add(whole, MEMORY_BOUND, (double)now->memory->bound);
    add(whole, DROPPED_LINES, (double)now->dropped_log_lines);
    for (duty d = 0; d < N_DUTIES; d++)
        if (now->duties[d].is_planned)
            read_duty(whole, duty_names[d], &now->duties[d]);
    if (now->policies)
        read_policies(whole, now->policies, now->models);
    registry_write(whole.registry, out);
}
