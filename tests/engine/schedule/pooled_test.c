/* The promise, for models that pool: an input gets the bits that it gets alone on the reference. */
#include <stdio.h>

#include "engine/job/job_encoding.h"
#include "engine/job/trace_encoding.h"
#include "tests/engine/schedule/tiny.h"

enum {
    JOBS = 8,
    LONGEST = 300,
    ROUNDS = 6,
    MOST_SHARES = 4,
    POOLED_VARIANTS = TINY_VARIANTS - TINY_ENCODER
};

static void add_input(const tiny *m, rng *r, job *j, int32_t length)
{
    token_list prompt = {0};
    for (int32_t i = 0; i < length; i++)
        vec_push(&prompt, rng_between(r, 1, TINY_VOCAB - 2));
    vec_push(&j->prompts, prompt);
    if (m->arch.head.type == HEAD_SCORE)
        vec_push(&j->pooling.second_parts, rng_between(r, 0, length));
}

/* The first crosses a segment's end, and the next two start as it does. */
static job random_job(const tiny *m, rng *r, size_t index, const job *first)
{
    job j = job_defaults(&m->arch);
    j.pooling.normalise = index % 2;
    j.pooling.skipped = m->arch.head.pooling == POOL_MEAN && index % 3 == 1 ? 2 : 0;
    j.pooling.dimensions = m->arch.head.type == HEAD_VECTOR && index % 4 > 1 ? 7 : 0;
    add_input(m, r, &j, index == 0 ? LONGEST : index < 3 ? 140 : 1 + j.pooling.skipped);
    if (index == 1 || index == 2)
        memcpy(j.prompts.at[0].at, first->prompts.at[0].at, 130 * sizeof(int32_t));
    for (size_t i = 0; i < index / 2; i++)
        add_input(m, r, &j, rng_between(r, 3, 70));
    return j;
}

/* Every job, and a replay of each. */
static engine_stats run_all(const tiny *m, engine_config config, size_t n_owners, const job *jobs,
                            const outcome *alone, const char *label)
{
    submission batch[2 * JOBS];
    outcome got[2 * JOBS];
    for (size_t i = 0; i < COUNT_OF(batch); i++)
        batch[i] = (submission){&jobs[i % JOBS], i < JOBS ? NULL : &alone[i % JOBS],
                                .owner = i % n_owners};
    diag err;
    engine *e = tiny_engine(m, config);
    assert_ok(engine_run_batch(e, batch, COUNT_OF(batch), got, &err));
    engine_stats stats = engine_get_stats(e);
    ck_assert_msg(!stats.pages_in_use && !stats.running && !stats.waiting, "%s: a leak", label);
    engine_close(e);
    for (size_t i = 0; i < COUNT_OF(batch); i++) {
        expect_same_outcome(&got[i], &alone[i % JOBS], label);
        outcome_free(&got[i]);
    }
    return stats;
}

static engine_config config_for(rng *r, int round, const profile *p)
{
    engine_config c = {
        .backend = {.arithmetic = p->name, .threads = rng_between(r, 1, 4)},
        .max_batch = round % 3 == 2 ? rng_between(r, 1, 3) : 0,
        .prefill_chunk = round % 2 ? rng_between(r, 1, 50) : rng_between(r, 400, 900),
        .kv_tokens = round % 3 == 1 ? LONGEST + rng_between(r, 0, 200) : 0,
        .look_ahead = round / 2 % 2 ? LOOK_AHEAD_OFF : LOOK_AHEAD_ON,
    };
    const kernel_set *set = kernel_sets[rng_between(r, 1, (int32_t)n_kernel_sets - 1)];
    if (!getenv("VERBATIM_TEST_DEVICE") && kernel_set_runs(set, &(device){.kind = DEVICE_CPU}, p))
        c.backend.isa = set->name;
    return c;
}

START_TEST(an_input_gets_the_bits_that_it_gets_alone_on_the_reference)
{
    rng r = {(uint64_t)_i};
    const profile *p = tiny_profile(_i / POOLED_VARIANTS % 3 ? _i / POOLED_VARIANTS % 3 + 1 : 0);
    tiny *m = tiny_new(TINY_ENCODER + _i % POOLED_VARIANTS);
    tiny_allow_shares(m, MOST_SHARES);
    bool whole = arch_takes_whole_prompts(&m->arch);
    job jobs[JOBS];
    outcome alone[JOBS];
    uint64_t inputs = 0, tokens = 0;
    engine *reference =
        tiny_engine(m, (engine_config){.backend = {.arithmetic = p->name, .isa = "reference"},
                                       .max_batch = 1,
                                       .no_prefix_cache = true});
    for (size_t i = 0; i < JOBS; i++) {
        jobs[i] = random_job(m, &r, i, jobs);
        alone[i] = run_one(reference, (submission){.job = &jobs[i]});
        vec_foreach (const choice, c, &alone[i].choices)
            ck_assert(c->finish == FINISH_STOP && c->rows.hashes.n == 1 && !c->rows.tokens.n &&
                      c->values.n == (size_t)job_values(&jobs[i]));
        inputs += 2 * jobs[i].prompts.n;
        tokens += 2 * job_prompt_tokens(&jobs[i]);
    }
    engine_close(reference);

    engine_config by_blocks = {.backend = {.arithmetic = p->name, .threads = 2},
                               .max_memory = SIZE_MAX};
    engine_stats swept = run_all(m, by_blocks, 1, jobs, alone, "block by block");
    ck_assert(swept.sweeps == 1 && (swept.swept_rows == tokens) == whole);

    engine_stats seen = {0};
    for (int round = 0; round < (soaking() && !p->block ? 5 : 1) * ROUNDS; round++) {
        char label[64];
        snprintf(label, sizeof label, "%s, seed %d, round %d", p->name, _i, round);
        engine_config config = config_for(&r, round, p);
        config.backend.shares = 1 + (round + round / MOST_SHARES + _i) % MOST_SHARES;
        engine_stats s = run_all(m, config, 1 + (size_t)round / 3 % 3, jobs, alone, label);
        expect_shares(&s, config.backend.shares);
        ck_assert(!whole || (s.prefill_chunks == inputs && s.prefill_tokens == tokens));
        seen.max_batch = MAX(seen.max_batch, s.max_batch);
        seen.prefill_chunks = MAX(seen.prefill_chunks, s.prefill_chunks);
        seen.overlapped_steps += s.overlapped_steps;
        seen.cache_hits += s.cache_hits;
    }
    ck_assert_uint_ge(seen.max_batch, 8);
    ck_assert_uint_gt(seen.overlapped_steps, 0);
    ck_assert((seen.cache_hits > 0) == !whole && (seen.prefill_chunks > inputs) == !whole);

    for (size_t i = 0; i < JOBS; i++) {
        outcome_free(&alone[i]);
        job_free(&jobs[i]);
    }
    tiny_free(m);
}
END_TEST

START_TEST(a_vector_has_the_same_bits_alone_and_among_a_thousand)
{
    enum { INPUTS = 1000, CHUNK = 2048 };
    rng r = {1};
    tiny *m = tiny_new(TINY_ENCODER);
    job all = job_defaults(&m->arch);
    for (size_t i = 0; i < INPUTS; i++)
        add_input(m, &r, &all, rng_between(&r, 1, soaking() && i % 10 == 0 ? 600 : 9));
    /* With the cache that it gets by default, which tiny_engine would replace. */
    diag err;
    engine *e;
    engine_config config = {.backend = {.device = "cpu", .threads = 2}, .prefill_chunk = CHUNK};
    assert_ok(engine_open(&m->arch, &m->weights, m->vocab, &config, &e, &err));
    outcome together = run_one(e, (submission){.job = &all});
    engine_stats stats = engine_get_stats(e);
    ck_assert_uint_le(stats.steps, CEIL_DIV(job_prompt_tokens(&all), CHUNK));
    ck_assert_uint_lt(stats.pages, INPUTS);

    for (size_t i = 0; i < INPUTS; i += soaking() ? 1 : 37) {
        job one = all;
        one.prompts.at += i;
        one.prompts.n = 1;
        outcome alone = run_one(e, (submission){.job = &one}), among = together;
        among.choices.at += i;
        among.choices.n = 1;
        expect_same_outcome(&among, &alone, "among a thousand");
        outcome_free(&alone);
    }
    engine_close(e);
    outcome_free(&together);
    job_free(&all);
    tiny_free(m);
}
END_TEST

/* ---- One small job ---- */

static tiny *model;
static job pair;

static void make_pair(int variant)
{
    rng r = {2};
    model = tiny_new(variant);
    pair = job_defaults(&model->arch);
    add_input(model, &r, &pair, 5);
    add_input(model, &r, &pair, 9);
}

static void free_pair(void)
{
    job_free(&pair);
    tiny_free(model);
}

START_TEST(a_replay_diverges_where_the_hash_is_another)
{
    make_pair(TINY_ENCODER + _i);
    engine *e = tiny_engine(model, (engine_config){0});
    outcome recorded = run_one(e, (submission){.job = &pair});
    buf text = {0};
    trace signed_trace;
    diag err;
    trace_encode(&recorded, &text);
    assert_ok(trace_decode(buf_span(&text), &signed_trace, &err));
    assert_ok(trace_check(&signed_trace, &pair, &err));
    signed_trace.outcome.choices.at[1].rows.hashes.at[0] ^= 1;
    outcome again = run_one(e, (submission){&pair, .proposed = &signed_trace.outcome});
    ck_assert(again.choices.at[0].finish == FINISH_STOP &&
              again.choices.at[1].finish == FINISH_DIVERGED);
    expect_same_rows(&again.choices.at[1].rows, &recorded.choices.at[1].rows, "diverged");

    job generating = pair;
    generating.model.head.type = HEAD_LOGITS;
    ck_assert_int_eq(trace_check(&signed_trace, &generating, &err), ERR_CHECK_FAILED);
    signed_trace.outcome.choices.at[0].rows.hashes.n = 0;
    ck_assert_int_eq(trace_check(&signed_trace, &pair, &err), ERR_CHECK_FAILED);
    engine_close(e);
    trace_free(&signed_trace);
    buf_free(&text);
    outcome_free(&again);
    outcome_free(&recorded);
    free_pair();
}
END_TEST

static weight_source honest;
static const char *spoiled;
static weight_sink *honest_sink;

/* Of the embedding it spoils one token's row, and of another tensor the first. */
static status spoil(void *context, const weight_piece *piece, diag *err)
{
    const tensor *t = piece->tensor;
    size_t row = t->never_multiplied ? TINY_VOCAB - 1 : 0;
    if (strcmp(t->name, spoiled) == 0)
        dtype_store(t->format.type, (void *)piece->rows.values, row * (size_t)t->columns, NAN);
    return honest_sink(context, piece, err);
}

static status stream_spoiled(void *self, const tensor_list *wanted, weight_sink *sink,
                             void *context, diag *err)
{
    honest_sink = sink;
    return honest.stream(self, wanted, spoil, context, err);
}

START_TEST(a_nan_fails_only_the_inputs_that_reach_it)
{
    bool in_head = _i >= POOLED_VARIANTS;
    make_pair(TINY_ENCODER + _i % POOLED_VARIANTS);
    pair.prompts.at[1].at[3] = TINY_VOCAB - 1;
    pair.pooling.normalise = true;
    spoiled = in_head ? "head.norm" : "embedding";
    honest = model->weights;
    model->weights.stream = stream_spoiled;
    engine *e = tiny_engine(model, (engine_config){0});
    outcome o = run_one(e, (submission){.job = &pair});
    const choice *failed = &o.choices.at[1];
    ck_assert_int_eq(o.choices.at[0].finish, in_head ? FINISH_FAILED : FINISH_STOP);
    ck_assert(failed->finish == FINISH_FAILED && !failed->values.n && !failed->rows.hashes.n);
    ck_assert_ptr_nonnull(strstr(o.error.message, in_head ? "non-finite value" : "at position 3"));
    engine_close(e);
    outcome_free(&o);
    free_pair();
}
END_TEST

static status round_trip(const job *j, diag *err)
{
    buf text = {0}, field = {0};
    job again;
    job_encode(j, &text);
    status s = job_decode(buf_span(&text), &again, err);
    if (s == OK) {
        ck_assert_msg(!job_difference(j, &again, &field), "%s", field.at);
        job_free(&again);
    }
    buf_free(&text);
    return s;
}

#define REFUSED(change, words)                                                                     \
    do {                                                                                           \
        job j = pair;                                                                              \
        change;                                                                                    \
        ck_assert_msg(round_trip(&j, &err) == ERR_BAD_INPUT && strstr(err.message, words),         \
                      "%s: %s", #change, err.message);                                             \
    } while (0)

START_TEST(a_job_that_the_engine_would_not_run_is_refused)
{
    diag err = {0};
    make_pair(TINY_RERANKER);
    pair.pooling.normalise = true;
    assert_ok(round_trip(&pair, &err));
    REFUSED(j.samples = 2, "samples is for generating");
    REFUSED(j.sampling.seed = 1, "sampling is for generating");
    REFUSED(j.stop.max_tokens = 1, "stop is for generating");
    REFUSED(j.prompt_logprobs = 0, "prompt_logprobs is for generating");
    REFUSED(j.pooling.dimensions = 1, "dimensions");
    REFUSED(j.pooling.skipped = 1, "skipped");
    REFUSED(j.pooling.second_parts.n = 1, "an entry for each prompt");
    REFUSED(j.model.added.parts = 1, "a model of two parts");
    REFUSED(j.model.added.first_position = 3, "first position");
    REFUSED(j.model.max_positions = 8, "input 1 is too long");
    REFUSED(j.model.kinds.at[0].attention.window = 4, "with a window");
    REFUSED(j.model.kinds.at[0].attention.both_ways = false, "outside an encoder");
    REFUSED(j.model.head.norm.plus_one = true, "plus_one");
    REFUSED(j.model.head = ((head_spec){HEAD_LOGITS, .gain = 1}), "an encoder that gives logits");
    pair.pooling.second_parts.at[0] = 6;
    REFUSED((void)j, "second_parts is 6");
    free_pair();

    make_pair(TINY_MEAN);
    assert_ok(round_trip(&pair, &err));
    REFUSED(j.pooling.skipped = 5, "input 0 has no token past the 5");
    REFUSED(j.pooling.dimensions = j.model.hidden + 1, "dimensions");
    REFUSED(j.model.head.pooling = POOL_FIRST, "first token");
    REFUSED(j.model.kinds.at[1].keeps_norm = true, "outside an encoder");
    REFUSED(j.model.added.parts = 2, "outside an encoder");
    pair.model.head = (head_spec){HEAD_LOGITS, pair.model.head.norm, .gain = 1};
    pair.pooling.normalise = true;
    ck_assert(job_check(&pair, 600, &err) != OK && strstr(err.message, "the model generates"));
    free_pair();
}
END_TEST

void add_tests(TCase *tests)
{
    /* Each profile in turn, for all the variants. A CPU is slow under all but the first. */
    int seeds = POOLED_VARIANTS * (soaking() ? 3 : getenv("VERBATIM_TEST_DEVICE") ? 2 : 1);
    tcase_add_loop_test(tests, an_input_gets_the_bits_that_it_gets_alone_on_the_reference, 0,
                        seeds);
    tcase_add_test(tests, a_vector_has_the_same_bits_alone_and_among_a_thousand);
    tcase_add_loop_test(tests, a_replay_diverges_where_the_hash_is_another, 0, POOLED_VARIANTS);
    tcase_add_loop_test(tests, a_nan_fails_only_the_inputs_that_reach_it, 0, 2 * POOLED_VARIANTS);
    tcase_add_test(tests, a_job_that_the_engine_would_not_run_is_refused);
}
