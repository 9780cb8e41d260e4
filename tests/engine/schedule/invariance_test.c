/* The promise, as a property: under any load and schedule, on any kernels and any count of devices,
 * a job gets the bits that it gets alone on the reference. A failure prints the seeds that
 * reproduce it. */
#include <stdio.h>

#include "tests/engine/schedule/tiny.h"
#include "tests/support/grammars.h"

enum { JOBS = 12, LONGEST_PROMPT = 560, LONGEST_OUTPUT = 70 };
enum { FIRST_RECURRENT_SEED = 24, FIRST_SLIDING_SEED = 48 };

static bool one_in(rng *r, int32_t n)
{
    return rng_between(r, 1, n) == 1;
}

static void random_sampling(rng *r, job *j)
{
    sampling *s = &j->sampling;
    s->seed = rng_next(r);
    s->temperature = one_in(r, 3) ? 0 : 0.2f * (float)rng_between(r, 1, 8);
    s->top_k = one_in(r, 3) ? rng_between(r, 1, 50) : 0;
    s->top_p = one_in(r, 3) ? 0.1f * (float)rng_between(r, 3, 9) : 1;
    s->min_p = one_in(r, 4) ? 0.05f : 0;
    s->repetition_penalty = one_in(r, 5) ? 1.3f : 1;
    s->frequency_penalty = one_in(r, 6) ? 0.5f : 0;
    s->presence_penalty = one_in(r, 6) ? -0.5f : 0;
    if (one_in(r, 3))
        vec_push(&s->bias, (token_bias){TINY_EOS, 3});
    /* With few tokens to choose from, the output repeats itself, and drafts are often right. */
    for (int32_t i = one_in(r, 2) ? 0 : 3; i < 3; i++)
        vec_push(&s->allowed, 'a' + i);
}

static void random_ending(rng *r, job *j)
{
    vec_push(&j->stop.tokens, TINY_EOS);
    j->stop.min_tokens = one_in(r, 3) ? j->stop.max_tokens / 2 : 0;
    if (one_in(r, 4)) {
        buf stop = {0};
        buf_add_text(&stop, "abca");
        vec_push(&j->stop.strings, stop);
    }
    diag err;
    if (!j->sampling.allowed.n && one_in(r, 2))
        assert_ok(
            compile_regex(span_of("(first [a-d]{2,9}, then [0-9]+; ){1,2}end"), &j->grammar, &err));
    if (one_in(r, 4) && !j->sampling.allowed.n)
        j->reasoning =
            (reasoning){.start_token = 'z', .end_token = '!', .open = one_in(r, 2), .budget = 5};
}

/* The first job crosses two segments' ends, and the next few share parts of its prompt. */
static job random_job(const tiny *m, rng *r, size_t index, const job *first)
{
    int32_t length = index == 0  ? LONGEST_PROMPT - 30
                     : index < 3 ? rng_between(r, 150, 270)
                                 : rng_between(r, 1, 100);
    job j = tiny_job(m, r, length, rng_between(r, index < 8 ? 40 : 0, LONGEST_OUTPUT));
    if (index && index % 3 != 0)
        memcpy(j.prompts.at[0].at, first->prompts.at[0].at,
               (size_t)rng_between(r, length / 2, length) * sizeof(int32_t));
    /* As if it were a chat, whose turns end where the engine takes snapshots. */
    if (index == 0)
        j.prompts.at[0].at[40] = j.prompts.at[0].at[66] = TINY_EOS;
    random_sampling(r, &j);
    random_ending(r, &j);
    j.samples = index % 5 == 4 ? 3 : 1;
    j.logprobs = rng_between(r, -1, 2);
    j.prompt_logprobs = index > 2 && one_in(r, 3) ? rng_between(r, 0, 2) : -1;
    return j;
}

/* Rounds take turns at the extremes, so that a few of them reach every mechanism, and this many
 * reach every combination. */
enum { FEW_ROUNDS = 10, ALL_ROUNDS = 60 };

static engine_config random_config(rng *r, int round, const profile *p)
{
    engine_config c = {
        .backend = {.arithmetic = p->name, .threads = rng_between(r, 1, 4)},
        .max_batch = round % 4 == 3 ? rng_between(r, 1, 4) : rng_between(r, 8, 24),
        .prefill_chunk = round % 2 ? rng_between(r, 1, 70) : rng_between(r, 70, 700),
        .kv_tokens =
            round % 3 == 1 ? 4096 : LONGEST_PROMPT + LONGEST_OUTPUT + rng_between(r, 0, 300),
        .no_prefix_cache = round % 5 == 4,
        .speculate = round % 4 == 2 ? 0 : rng_between(r, 1, 12),
        .look_ahead = round % 3 == 1 || one_in(r, 2) ? LOOK_AHEAD_ON : LOOK_AHEAD_OFF,
    };
    c.snapshot_bytes = round % 3 == 2 ? (size_t)(round % 4) * 100000 + 1 : 0; /* a few, or none */
    /* One round on the reference costs as much as ten to thirty others. */
    int32_t pick = soaking() && round == 0 ? 0 : rng_between(r, 1, (int32_t)n_kernel_sets - 1);
    const kernel_set *set = kernel_sets[pick];
    if (!getenv("VERBATIM_TEST_DEVICE") && kernel_set_runs(set, &(device){.kind = DEVICE_CPU}, p))
        c.backend.isa = set->name;
    return c;
}

static void add_stats(engine_stats *total, engine_stats s)
{
    total->max_batch = MAX(total->max_batch, s.max_batch);
    total->max_adapters = MAX(total->max_adapters, s.max_adapters);
    total->mixed_steps += s.mixed_steps;
    total->overlapped_steps += s.overlapped_steps;
    total->prefill_chunks = MAX(total->prefill_chunks, s.prefill_chunks);
    total->cache_hits += s.cache_hits;
    total->snapshot_hits += s.snapshot_hits;
    total->preemptions += s.preemptions;
    total->drafts += s.drafts;
    total->accepted_drafts += s.accepted_drafts;
}

/* Every job, in a random order, and replays of some. Several owners take room from each other, and
 * have end users whose fences lie within the prompts' common parts. */
static engine_stats run_mix(const tiny *m, engine_config config, size_t n_owners, rng *r,
                            const job *jobs, const outcome *alone, const char *label)
{
    submission batch[2 * JOBS] = {0};
    size_t n = 0;
    for (size_t i = 0; i < JOBS; i++)
        for (int replay = one_in(r, 3); replay >= 0; replay--) {
            size_t place = (size_t)rng_between(r, 0, (int32_t)n);
            submission s = {.job = &jobs[i], .proposed = replay ? &alone[i] : NULL};
            s.owner = n % n_owners;
            s.unrepeated = (int32_t)i % 7;
            if (n_owners > 1)
                s.fence = (cache_fence){.position = 60 + 4 * (int32_t)n_owners, .tag = i / 4};
            batch[n++] = batch[place];
            batch[place] = s;
        }
    diag err;
    outcome got[2 * JOBS];
    engine *e = tiny_engine(m, config);
    assert_ok(engine_run_batch(e, batch, n, got, &err));
    engine_stats stats = engine_get_stats(e);
    ck_assert_msg(!stats.pages_in_use && !stats.kv_bytes && !stats.running && !stats.waiting,
                  "%s: a leak", label);
    expect_shares(&stats, config.backend.shares);
    ck_assert_uint_le(stats.snapshots * stats.cell_bytes, engine_settings(e)->snapshot_bytes);
    engine_close(e);
    for (size_t i = 0; i < n; i++) {
        char *which = str_format("%s, job %td", label, batch[i].job - jobs);
        expect_same_outcome(&got[i], &alone[batch[i].job - jobs], which);
        outcome_free(&got[i]);
        free(which);
    }
    return stats;
}

/* All the jobs' replays, twice over, block by block. */
static void sweep_all(const tiny *m, const profile *p, adapter_list adapters, const job *jobs,
                      const outcome *alone)
{
    submission batch[2 * JOBS];
    outcome got[2 * JOBS];
    for (size_t i = 0; i < COUNT_OF(batch); i++)
        batch[i] = (submission){.job = &jobs[i % JOBS], .proposed = &alone[i % JOBS]};
    diag err;
    engine *e = tiny_engine(m, (engine_config){.backend = {.arithmetic = p->name, .threads = 2},
                                               .adapters = adapters,
                                               .max_memory = SIZE_MAX});
    assert_ok(engine_run_batch(e, batch, COUNT_OF(batch), got, &err));
    engine_stats stats = engine_get_stats(e);
    ck_assert(stats.sweeps == 1 && (double)stats.swept_rows < stats.swept_tokens - 500);
    engine_close(e);
    for (size_t i = 0; i < COUNT_OF(batch); i++) {
        expect_same_outcome(&got[i], &alone[i % JOBS], "block by block");
        outcome_free(&got[i]);
    }
}

/* In an engine that has no adapter but the job's own. */
static outcome run_alone(const tiny *m, const profile *p, const job *j, const adapter *own)
{
    engine *reference =
        tiny_engine(m, (engine_config){.backend = {.arithmetic = p->name, .isa = "reference"},
                                       .adapters = {own, own != NULL},
                                       .max_batch = 1,
                                       .no_prefix_cache = true});
    outcome o = run_one(reference, (submission){.job = j});
    engine_close(reference);
    return o;
}

START_TEST(a_job_gets_the_bits_that_it_gets_alone_on_the_reference)
{
    rng r = {(uint64_t)_i};
    const profile *p = tiny_profile(_i);
    bool recurrent = _i >= FIRST_RECURRENT_SEED && _i < FIRST_SLIDING_SEED;
    tiny *m =
        tiny_new(_i >= FIRST_SLIDING_SEED ? TINY_GEMMA + (_i + _i / 12) % 3
                                          : (recurrent ? TINY_HYBRID : 0) + (_i + _i / 4) % 2);
    static const weight_format quantised[] = {
        {CODES_INT4, .scales = SCALES_F16, .group = 16, .zeros = true},
        {CODES_E4M3, .scales = SCALES_F32, .group = 128, .banded = true},
        {CODES_E2M1, .scales = SCALES_E4M3_OVER, .group = 16},
        {CODES_INT8, .group = 40, .zero = 128}};
    if (_i > 1 && _i % 3 == 1)
        m->recipe.quantised = quantised[_i / 3 % COUNT_OF(quantised)];
    /* More heads are dear where a CPU imitates tensor cores. */
    int most_shares = p->block && !soaking() && !getenv("VERBATIM_TEST_DEVICE") ? 2 : 4;
    tiny_allow_shares(m, most_shares);
    job jobs[JOBS];
    outcome alone[JOBS];
    adapter adapters[TINY_ADAPTERS];
    tiny_adapters(m, adapters);
    adapter_list loaded = {adapters, _i % 2 ? TINY_ADAPTERS : 0};
    for (size_t i = 0; i < JOBS; i++) {
        jobs[i] = random_job(m, &r, i, jobs);
        const adapter *own = i % (loaded.n + 1) ? &adapters[i % (loaded.n + 1) - 1] : NULL;
        jobs[i].adapter = own ? own->digest : (digest){0};
        alone[i] = run_alone(m, p, &jobs[i], own);
        ck_assert_msg(alone[i].error.code == OK, "job %zu: %s", i, alone[i].error.message);
    }

    sweep_all(m, p, loaded, jobs, alone);

    engine_stats seen = {0};
    /* A CPU is ten times as slow under a tensor profile, whose seeds share the rounds out. */
    int first = _i / 4 * FEW_ROUNDS, rounds = soaking() && !p->block ? ALL_ROUNDS : FEW_ROUNDS;
    for (int round = first; round < first + rounds; round++) {
        char label[64];
        snprintf(label, sizeof label, "%s, seed %d, round %d", p->name, _i, round);
        size_t n_owners = (round + _i) % 2 ? 1 : 2 + (size_t)round % 3;
        engine_config config = random_config(&r, round, p);
        config.backend.shares = 1 + (round + round / 4 + _i) % most_shares;
        config.adapters = loaded;
        adapter first_one = adapters[0]; /* their order changes */
        adapters[0] = adapters[1 + round % 2];
        adapters[1 + round % 2] = first_one;
        add_stats(&seen, run_mix(m, config, n_owners, &r, jobs, alone, label));
    }
    ck_assert_uint_ge(seen.max_batch, 8);
    ck_assert_uint_eq(seen.max_adapters, loaded.n + 1);
    ck_assert_uint_gt(seen.prefill_chunks, 2 * JOBS);
    ck_assert_uint_gt(seen.mixed_steps, 0);
    ck_assert_uint_gt(seen.overlapped_steps, 0);
    ck_assert_uint_gt(seen.cache_hits, 0);
    ck_assert_uint_eq(seen.snapshot_hits > 0, recurrent);
    ck_assert_uint_gt(seen.preemptions, 0);
    ck_assert_uint_gt(seen.accepted_drafts, 0);
    ck_assert_uint_gt(seen.drafts, seen.accepted_drafts);

    for (size_t i = 0; i < JOBS; i++) {
        outcome_free(&alone[i]);
        job_free(&jobs[i]);
    }
    tiny_adapters_free(adapters);
    tiny_free(m);
}
END_TEST

static void add_seeds(TCase *tests, int first, int end)
{
    tcase_add_loop_test(tests, a_job_gets_the_bits_that_it_gets_alone_on_the_reference, first, end);
}

void add_tests(TCase *tests)
{
    /* The short form has the first, which has every kind of block, and adapters. Three of the rest
     * are a tensor profile's, which are dear. */
    static const int few[] = {25, 0, 1, 2, 4, 24, 27, 28, 48, 49, 50};
    /* On a GPU seed 0 is portable-1's, and tools/gpu-check runs it apart. */
    char *seeds = getenv("VERBATIM_TEST_SEEDS");
    if (seeds) {
        int first = (int)strtol(seeds, &seeds, 10);
        add_seeds(tests, first, (int)strtol(seeds, NULL, 10));
    } else if (soaking()) {
        add_seeds(tests, 0, FIRST_RECURRENT_SEED + 16);
        add_seeds(tests, FIRST_SLIDING_SEED, FIRST_SLIDING_SEED + 24);
    } else {
        for (size_t i = 0; i < (brief() ? 1 : COUNT_OF(few)); i++)
            add_seeds(tests, few[i], few[i] + 1);
    }
}
