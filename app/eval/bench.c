#include "app/eval/bench.h"

#include "app/eval/statistics.h"
#include "base/number.h"
#include "base/random.h"
#include "engine/blocks/random_adapter.h"
#include "engine/schedule/batch.h"

enum { REPEATED_TOKENS = 16 }; /* end a prompt, for the first draft to match */

static bool take_word(const char **text, const char *word)
{
    bool found = span_starts_with(span_of(*text), span_of(word));
    *text += found ? strlen(word) : 0;
    return found;
}

static bool take_count(const char **text, const char *before, int32_t most, int32_t *out)
{
    if (!take_word(text, before))
        return false;
    uint64_t value;
    span digits = {*text, strspn(*text, "0123456789")};
    *text += digits.n;
    if (!decimal_parse(digits, &value) || value < 1 || value > (uint64_t)most)
        return false;
    *out = (int32_t)value;
    return true;
}

status workload_parse(const char *text, workload *out, diag *err)
{
    const char *at = text;
    *out = (workload){0};
    bool valid = take_count(&at, "", JOB_MAX_PROMPTS, &out->sequences) &&
                 take_count(&at, "x", ARCH_MAX_POSITIONS, &out->prompt_tokens) &&
                 (*at != '+' || take_count(&at, "+", ARCH_MAX_POSITIONS, &out->new_tokens));
    while (valid && *at)
        if (take_word(&at, ",adapters"))
            out->adapters = true;
        else if (!out->new_tokens)
            valid = false;
        else if (take_word(&at, ",top-p"))
            out->top_p = true;
        else
            valid = out->drafts = out->may_draft = take_word(&at, ",drafts");
    if (valid)
        return OK;
    return diag_set(err, ERR_BAD_INPUT,
                    "the workload \"%s\" is neither SEQUENCESxPROMPT, such as 1x512, nor "
                    "SEQUENCESxPROMPT+NEW, such as 16x128+32, which \",top-p\" and \",drafts\" may "
                    "follow; \",adapters\" may follow either",
                    text);
}

static job job_for(const arch *a, workload w, rng *random)
{
    job j = job_defaults(a);
    j.adapter = w.adapter;
    j.stop.max_tokens = w.new_tokens + 1;
    if (w.top_p) {
        j.sampling.temperature = 1;
        j.sampling.top_p = 0.9f;
    }
    if (w.drafts)
        vec_push(&j.sampling.bias, (token_bias){0, 100});
    for (int32_t i = 0; i < w.sequences; i++) {
        token_list prompt = {0};
        for (int32_t t = 0; t < w.prompt_tokens; t++)
            vec_push(&prompt, rng_between(random, 0, a->vocab - 1));
        for (int32_t t = MAX(w.prompt_tokens - REPEATED_TOKENS, 0); w.drafts && t < w.prompt_tokens;
             t++)
            prompt.at[t] = 0;
        vec_push(&j.prompts, prompt);
    }
    return j;
}

/* Each has a run of the job's prompts, and its own adapter. Returns their count. */
static size_t split_job(const job *j, workload w, job parts[BENCH_ADAPTERS])
{
    size_t n = w.adapters ? MIN(j->prompts.n, BENCH_ADAPTERS) : 1;
    for (size_t i = 0; i < n; i++) {
        size_t first = i * j->prompts.n / n;
        parts[i] = *j;
        parts[i].prompts.at += first;
        parts[i].prompts.n = (i + 1) * j->prompts.n / n - first;
        parts[i].adapter = w.adapters ? random_adapter_digest(i) : j->adapter;
    }
    return n;
}

/* By the clock, so that scheduling and sampling count. */
static status time_job(engine *e, const job *j, workload w, double *seconds, diag *err)
{
    job parts[BENCH_ADAPTERS];
    submission batch[BENCH_ADAPTERS];
    outcome results[BENCH_ADAPTERS];
    size_t n = split_job(j, w, parts), cached = 0;
    for (size_t i = 0; i < n; i++)
        batch[i] = (submission){.job = &parts[i], .no_drafts = !w.may_draft};
    TRY(engine_run_batch(e, batch, n, results, err));
    bool decoding = j->stop.max_tokens > 1;
    double began = INFINITY, ended = 0;
    err->code = OK;
    for (outcome *result = results; result < results + n; result++) {
        began = MIN(began, decoding ? result->first_token_at : result->queued_at);
        ended = MAX(ended, result->ended_at);
        cached += result->cached_tokens;
        if (result->error.code != OK)
            *err = result->error;
        outcome_free(result);
    }
    *seconds = ended - began;
    if (decoding && cached < j->prompts.n * (j->prompts.at[0].n - 1))
        diag_set(err, ERR_BAD_INPUT,
                 "decoding is timed from the prefix cache, which did not hold the prompts; raise "
                 "--kv-tokens or --snapshot-memory, and leave out --no-prefix-cache");
    return err->code;
}

typedef struct {
    sample seconds, bandwidths, fma_peaks;
} measurements;

/* On a device of their own, since the engine's belongs to its thread. */
static status measure_peaks(engine *e, measurements *into, diag *err)
{
    const kernel_set *set = engine_backend(e)->set;
    device_peaks peaks = {0};
    status s = OK;
    if (set->measure_peaks) {
        device *cpu = cpu_device_new(engine_settings(e)->backend.threads);
        s = set->measure_peaks(cpu, &peaks, err);
        device_close(cpu);
    }
    sample_add(&into->bandwidths, peaks.bytes_per_second);
    sample_add(&into->fma_peaks, peaks.fmas_per_second);
    return s;
}

/* On one sequence, since all of a workload that is too long might not fit in memory. */
static status check_length(engine *e, const arch *a, workload w, diag *err)
{
    w.sequences = 1;
    job one = job_for(a, w, &(rng){0});
    status s = engine_check(e, &one, err);
    job_free(&one);
    return s;
}

/* Decoding runs on the same prompts each time, which a first run leaves in the cache. */
static status measure(engine *e, const arch *a, workload w, int32_t repeats, job *j,
                      measurements *into, diag *err)
{
    rng random = {engine_get_stats(e).steps}; /* no workload meets another's prompts in the cache */
    double seconds;
    *j = job_for(a, w, &random);
    TRY(engine_check(e, j, err));
    if (w.new_tokens) {
        j->stop.max_tokens = 1;
        TRY(time_job(e, j, w, &seconds, err));
        j->stop.max_tokens = w.new_tokens + 1;
    }
    for (int32_t i = 0; i < repeats; i++) {
        TRY(measure_peaks(e, into, err));
        TRY(time_job(e, j, w, &seconds, err));
        sample_add(&into->seconds, seconds);
        if (!w.new_tokens) {
            job_free(j);
            *j = job_for(a, w, &random);
        }
    }
    return measure_peaks(e, into, err);
}

status workload_time(engine *e, const arch *a, workload w, int32_t repeats, workload_timing *out,
                     diag *err)
{
    TRY(check_length(e, a, w, err));
    job j;
    measurements m = {0};
    uint64_t accepted_before = engine_get_stats(e).accepted_drafts;
    status s = measure(e, a, w, repeats, &j, &m, err);
    double tokens = (double)w.sequences * (w.new_tokens ? w.new_tokens : w.prompt_tokens);
    *out = (workload_timing){
        tokens / sample_quantile(&m.seconds, 0.5),
        (double)(engine_get_stats(e).accepted_drafts - accepted_before) / (tokens * repeats),
        {sample_quantile(&m.bandwidths, 0.5), sample_quantile(&m.fma_peaks, 0.5)}};
    job_free(&j);
    vec_free(&m.seconds);
    vec_free(&m.bandwidths);
    vec_free(&m.fma_peaks);
    return s;
}

/* The keys that a timed token attends to, on average. */
static double mean_keys(int32_t window, workload w)
{
    double first = w.new_tokens ? w.prompt_tokens : 0, last = w.prompt_tokens + w.new_tokens;
    double most = window ? MIN(window, last) : last;
    double growing = MAX(most - first, 0); /* tokens whose window is not yet full */
    return most - growing * growing / 2 / (last - first);
}

/* What one token asks of a block, with its weights read by the step as a whole. */
typedef struct {
    double fmas, state_bytes;
    /* Among those, what only its output needs and not its state: in matrices, and on the keys. */
    double output_fmas, key_fmas;
    bool has_state;
} block_cost;

static block_cost cost_of_block(const block_spec *b, double hidden, workload w)
{
    if (b->type == BLOCK_ATTENTION) {
        const attention_spec *at = &b->attention;
        double q = at->heads * at->head_dim, kv = at->kv_heads * at->head_dim;
        double keys = mean_keys(at->window, w), output = hidden * q * (1 + at->gated);
        return (block_cost){hidden * (q + 2 * kv) + output + 2 * q * keys,
                            2 * kv * keys * sizeof(uint16_t), output, 2 * q * keys, true};
    }
    if (b->type == BLOCK_DELTA_NET) {
        const delta_spec *d = &b->delta;
        double keys = d->key_heads * d->key_dim, values = d->value_heads * d->value_dim;
        double state = values * d->key_dim;
        return (block_cost){hidden * (2 * keys + 3 * values + 2 * d->value_heads) + 4 * state,
                            2 * state * sizeof(float), hidden * values, 0, true};
    }
    const experts_spec *e = &b->experts;
    double fmas = b->type == BLOCK_MLP
                      ? 3 * hidden * b->mlp.width
                      : hidden * (3.0 * (e->chosen * e->width + e->shared_width + e->beside_width) +
                                  e->count + (e->shared_width > 0));
    return (block_cost){fmas, 0, fmas, 0, false};
}

double step_bytes_for(const arch *a, const weight_summary *weights, int32_t rows)
{
    const block_spec *b = arch_first(a, BLOCK_EXPERTS);
    double unread = b ? pow(1 - (double)b->experts.chosen / b->experts.count, rows) : 0;
    return weights->step_bytes - unread * weights->expert_bytes;
}

workload_cost workload_cost_of(const arch *a, const weight_summary *weights, workload w)
{
    double head = (double)a->hidden * a->vocab, fmas = head, state_bytes = 0;
    /* Past the last block's state, only a prompt's last row has work to do. */
    double spared = 0, spared_on_keys = 0;
    for (size_t i = 0; i < a->blocks.n; i++) {
        block_cost cost = cost_of_block(arch_block(a, i), a->hidden, w);
        fmas += cost.fmas;
        state_bytes += cost.state_bytes;
        spared = (cost.has_state ? 0 : spared) + cost.output_fmas;
        spared_on_keys = cost.has_state ? cost.key_fmas : spared_on_keys;
    }
    int32_t rows = w.sequences * (w.new_tokens ? 1 : w.prompt_tokens);
    double bytes = step_bytes_for(a, weights, rows) / rows;
    if (w.new_tokens)
        return (workload_cost){bytes + state_bytes, fmas};
    return (workload_cost){bytes,
                           fmas - (spared + head) * (1 - 1.0 / w.prompt_tokens) - spared_on_keys};
}
