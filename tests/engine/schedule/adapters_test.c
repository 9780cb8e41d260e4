/* LoRA adapters in the engine. invariance_test.c has them under every schedule. */
#include <xxhash.h>

#include "engine/forward/selftest_model.h"
#include "engine/sweep/budget.h"
#include "kernels_invariant/reference/reference.h"
#include "tests/engine/schedule/tiny.h"

/* ---- Against a model with W + scale x B A for its matrices ---- */

/* Rows count on from one of a name's tensors to the next. */
static float factor_value(const tensor *t, tensor_kind kind, int32_t row, int32_t column)
{
    int32_t place[] = {t->block, (int32_t)kind, row, column};
    rng r = {XXH64(place, sizeof place, XXH64(t->name, strlen(t->name), 0))};
    return rng_signed(&r) / 4;
}

static int32_t rows_before(const tensor_list *list, const tensor *t)
{
    int32_t rows = 0;
    for (const tensor *u = list->tensors.at; u < t; u++)
        if (u->block == t->block && u->kind == t->kind && strcmp(u->name, t->name) == 0)
            rows += u->rows;
    return rows;
}

/* The last piece first. */
static status stream_factors(void *self, const tensor_list *wanted, weight_sink *sink,
                             void *context, diag *err)
{
    (void)self;
    for (size_t i = wanted->tensors.n; i--;) {
        const tensor *t = &wanted->tensors.at[i];
        float *values = mem_new((size_t)t->rows * (size_t)t->columns, sizeof *values);
        for (int32_t j = 0, before = rows_before(wanted, t); j < t->rows * t->columns; j++)
            values[j] = factor_value(t, t->kind, before + j / t->columns, j % t->columns);
        for (int32_t row = ROUND_UP(t->rows, WEIGHT_PIECE_ROWS); (row -= WEIGHT_PIECE_ROWS) >= 0;) {
            weight_piece piece = {t,
                                  row,
                                  MIN(t->rows - row, WEIGHT_PIECE_ROWS),
                                  {.values = values + (size_t)row * (size_t)t->columns}};
            ck_assert_int_eq(sink(context, &piece, err), OK);
        }
        free(values);
    }
    return OK;
}

static struct {
    weight_source base;
    const adapter *adapter;
    const tensor_list *list;
    weight_sink *sink;
} merging;

static status merge_piece(void *context, const weight_piece *piece, diag *err)
{
    const tensor *t = piece->tensor;
    const adapted_projection *p = adapter_projection(merging.adapter, t->block, t->name);
    if (!p || t->kind != TENSOR_MATRIX)
        return merging.sink(context, piece, err);
    size_t columns = (size_t)t->columns, n = (size_t)piece->n_rows * columns;
    float *w = memcpy(mem_new(n, sizeof *w), piece->rows.values, n * sizeof *w);
    float *a = mem_new(columns, sizeof *a);
    int32_t first = rows_before(merging.list, t) + piece->first_row;
    for (int32_t j = 0; j < p->rank; j++) {
        for (int32_t k = 0; k < t->columns; k++)
            a[k] = factor_value(t, TENSOR_FACTOR_A, j, k);
        for (int32_t row = 0; row < piece->n_rows; row++) {
            float b = p->scale * factor_value(t, TENSOR_FACTOR_B, first + row, j);
            for (size_t k = 0; k < columns; k++)
                w[(size_t)row * columns + k] += b * a[k];
        }
    }
    weight_piece merged = *piece;
    merged.rows.values = w;
    status s = merging.sink(context, &merged, err);
    free(w);
    free(a);
    return s;
}

static status stream_merged(void *self, const tensor_list *wanted, weight_sink *sink, void *context,
                            diag *err)
{
    merging.list = wanted;
    merging.sink = sink;
    return merging.base.stream(self, wanted, merge_piece, context, err);
}

static outcome run_alone(const tiny *m, const job *j, const adapter *only)
{
    engine *e = tiny_engine(m, (engine_config){.adapters = {only, only != NULL}});
    outcome o = run_one(e, (submission){.job = j});
    ck_assert_msg(o.error.code == OK, "%s", o.error.message);
    engine_close(e);
    return o;
}

static float distance(const outcome *a, const outcome *b)
{
    const row_trace *x = &a->prompts.at[0], *y = &b->prompts.at[0];
    float most = 0;
    for (size_t i = 0; i < x->logprobs.n; i++)
        most = MAX(most, fabsf(x->logprobs.at[i] - y->logprobs.at[i]));
    return most;
}

static const int decoders[] = {1,           TINY_EXPERTS, TINY_GEMMA_EXPERTS, 0,
                               TINY_HYBRID, TINY_GEMMA,   TINY_GPT_OSS};
enum { USUAL_DECODERS = 3 }; /* the others are for a soak */

START_TEST(an_adapter_gives_what_merging_it_into_the_weights_gives)
{
    tiny *m = tiny_new(decoders[_i / 2]);
    m->recipe.type = DTYPE_F32;
    adapter all[TINY_ADAPTERS], *one = &all[_i % 2 * 2];
    tiny_adapters(m, all);
    one->weights.stream = stream_factors;
    job j = tiny_job(m, &(rng){1}, 24, 0);
    j.prompt_logprobs = 0;
    outcome base = run_alone(m, &j, NULL);
    j.adapter = one->digest;
    outcome adapted = run_alone(m, &j, one);
    merging.base = m->weights;
    merging.adapter = one;
    m->weights.stream = stream_merged;
    j.adapter = (digest){0};
    outcome merged = run_alone(m, &j, NULL);

    ck_assert_float_lt(distance(&adapted, &merged), 0.005f);
    ck_assert_float_gt(distance(&base, &merged), 0.2f);
    outcome_free(&base);
    outcome_free(&adapted);
    outcome_free(&merged);
    job_free(&j);
    tiny_adapters_free(all);
    tiny_free(m);
}
END_TEST

/* ---- Sharing ---- */

enum { KINDS = 1 + TINY_ADAPTERS };

static void expect_as_alone(const tiny *m, engine_config config, const job *jobs,
                            const outcome *alone)
{
    submission batch[2 * KINDS];
    outcome got[2 * KINDS];
    for (size_t i = 0; i < COUNT_OF(batch); i++)
        batch[i] = (submission){.job = &jobs[i], .proposed = config.max_memory ? &alone[i] : NULL};
    diag err;
    engine *e = tiny_engine(m, config);
    assert_ok(engine_run_batch(e, batch, COUNT_OF(batch), got, &err));
    ck_assert_uint_eq(engine_get_stats(e).max_adapters, KINDS);
    ck_assert_uint_eq(engine_get_stats(e).sweeps, config.max_memory != 0);
    engine_close(e);
    for (size_t i = 0; i < COUNT_OF(batch); i++) {
        expect_same_outcome(&got[i], &alone[i], config.backend.device ? "in shares" : "together");
        outcome_free(&got[i]);
    }
}

/* Each prompt goes with the base and with every adapter. */
START_TEST(adapters_keep_their_bits_in_a_batch_a_sweep_and_shares)
{
    tiny *m = tiny_new(_i);
    adapter all[TINY_ADAPTERS];
    tiny_adapters(m, all);
    job jobs[2 * KINDS];
    outcome alone[2 * KINDS];
    for (size_t i = 0; i < COUNT_OF(jobs); i++) {
        const adapter *own = i % KINDS ? &all[i % KINDS - 1] : NULL;
        jobs[i] = tiny_job(m, &(rng){i / KINDS}, i < KINDS ? 5 : 70, arch_pools(&m->arch) ? 0 : 3);
        jobs[i].adapter = own ? own->digest : (digest){0};
        alone[i] = run_alone(m, &jobs[i], own);
        if (own)
            ck_assert_uint_ne(alone[i].choices.at[0].rows.hashes.at[0],
                              alone[i - 1].choices.at[0].rows.hashes.at[0]);
    }
    adapter_list list = {all, TINY_ADAPTERS};
    expect_as_alone(m, (engine_config){.backend.threads = 2, .adapters = list}, jobs, alone);
    expect_as_alone(m, (engine_config){.adapters = list, .max_memory = SIZE_MAX}, jobs, alone);
    expect_as_alone(m, (engine_config){.backend.device = "cpu,cpu", .adapters = list}, jobs, alone);
    for (size_t i = 0; i < COUNT_OF(jobs); i++) {
        outcome_free(&alone[i]);
        job_free(&jobs[i]);
    }
    tiny_adapters_free(all);
    tiny_free(m);
}
END_TEST

START_TEST(the_prefix_cache_is_shared_only_within_an_adapter)
{
    tiny *m = tiny_new(_i ? TINY_HYBRID : 2);
    adapter all[TINY_ADAPTERS];
    tiny_adapters(m, all);
    engine *e = tiny_engine(m, (engine_config){.adapters = {all, TINY_ADAPTERS}});
    job j = tiny_job(m, &(rng){1}, 100, 1);
    for (size_t i = 0; i < (size_t)2 * KINDS; i++) {
        j.adapter = i % KINDS ? all[i % KINDS - 1].digest : (digest){0};
        outcome o = run_one(e, (submission){.job = &j});
        ck_assert_uint_eq(o.cached_tokens > 0, i >= KINDS);
        outcome_free(&o);
    }
    engine_close(e);
    job_free(&j);
    tiny_adapters_free(all);
    tiny_free(m);
}
END_TEST

/* ---- Memory and refusals ---- */

START_TEST(adapters_count_among_the_weights)
{
    tiny *m = tiny_new(0);
    adapter one = random_adapter(&m->arch, 1, MAX_RANK);
    diag err;
    backend cpu;
    assert_ok(backend_open(&(backend_options){.device = "cpu"}, DTYPE_BF16, &cpu, &err));
    step_limits limits = budget_limits(&m->arch, 64);
    forward *with, *without;
    assert_ok(
        forward_open(&m->arch, &cpu, &m->weights, (adapter_list){0}, &limits, &without, &err));
    assert_ok(
        forward_open(&m->arch, &cpu, &m->weights, (adapter_list){&one, 1}, &limits, &with, &err));
    size_t before = cpu.device->allocated, bytes = forward_adapter_bytes(with);
    ck_assert_uint_gt(bytes, 4 * forward_weight_bytes(without));
    ck_assert_uint_gt(forward_weight_bytes(with), bytes);
    assert_ok(forward_load_adapters(with, &err));
    ck_assert_uint_eq(cpu.device->allocated - before, bytes);
    forward_close(with);
    forward_close(without);
    backend_close(&cpu);
    random_adapter_free(&one);
    tiny_free(m);
}
END_TEST

static void adapt_nothing(kernel_table *t, const adapt_args *a)
{
    (void)t;
    (void)a;
}

static status open_faulty(const profile *p, device *d, const kernel_limits *limits,
                          kernel_table **out, diag *err)
{
    TRY(reference_kernels.open(p, d, limits, out, err));
    (*out)->adapt = adapt_nothing;
    return OK;
}

START_TEST(the_self_test_tries_the_kernel_where_a_model_has_adapters)
{
    tiny *m = tiny_new(2);
    diag err;
    backend cpu;
    assert_ok(backend_open(&(backend_options){.device = "cpu"}, DTYPE_BF16, &cpu, &err));
    cpu.set = &(kernel_set){.name = "faulty", .device = DEVICE_CPU, .open = open_faulty};
    assert_ok(selftest_model(&m->arch, &cpu, &m->weights, false, &err));
    ck_assert_int_eq(selftest_model(&m->arch, &cpu, &m->weights, true, &err), ERR_CHECK_FAILED);
    ck_assert_msg(strstr(err.message, "adapt"), "%s", err.message);
    backend_close(&cpu);
    tiny_free(m);
}
END_TEST

static void expect_refusal(const tiny *m, adapter_list adapters, const char *words)
{
    diag err;
    engine *e;
    engine_config config = {.backend = {.device = "cpu", .threads = 1}, .adapters = adapters};
    ck_assert_int_ne(engine_open(&m->arch, &m->weights, m->vocab, &config, &e, &err), OK);
    ck_assert_msg(strstr(err.message, words), "%s", err.message);
}

START_TEST(adapters_that_do_not_fit_the_model_are_refused)
{
    static const struct {
        adapted_projection both[2];
        const char *words;
    } cases[] = {
        {{{1, "experts.gate", 4, 1}}, "block 1 has no experts.gate that can be adapted"},
        {{{1, "experts.router", 4, 1}}, "has no experts.router"},
        {{{NO_BLOCK, "head", 4, 1}}, "has no head"},
        {{{99, "mlp.up", 4, 1}}, "block 99 has no"},
        {{{1, "experts.shared_up", 0, 1}}, "ranks are from 1 to 512"},
        {{{1, "experts.shared_up", MAX_RANK + 1, 1}}, "has the rank 513"},
        {{{1, "experts.shared_up", 4, NAN}}, "is not finite"},
        {{{1, "experts.shared_up", 4, 1}, {1, "experts.shared_up", 2, 1}}, "is adapted twice"},
    };
    tiny *m = tiny_new(TINY_EXPERTS);
    static adapter many[MAX_ADAPTERS + 1];
    for (size_t i = 0; i < COUNT_OF(many); i++)
        many[i].digest = random_adapter_digest(i);
    expect_refusal(m, (adapter_list){many, COUNT_OF(many)}, "at most 1024 adapters");
    many[1] = many[0];
    expect_refusal(m, (adapter_list){many, 2}, "a digest of its own");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        many[0].projections = cases[i].both;
        many[0].n_projections = cases[i].both[1].name ? 2 : 1;
        expect_refusal(m, (adapter_list){many, 1}, cases[i].words);
    }
    tiny_free(m);
}
END_TEST

START_TEST(a_job_whose_adapter_is_not_loaded_is_refused)
{
    tiny *m = tiny_new(2);
    adapter all[TINY_ADAPTERS];
    tiny_adapters(m, all);
    engine *e = tiny_engine(m, (engine_config){.adapters = {all, (size_t)_i}});
    job j = tiny_job(m, &(rng){1}, 3, 1);
    j.adapter = all[2].digest;
    diag err;
    ck_assert_int_eq(engine_check(e, &j, &err), ERR_BAD_INPUT);
    ck_assert(strstr(err.message, digest_label(j.adapter).text) &&
              strstr(err.message, "not loaded"));
    engine_close(e);
    job_free(&j);
    tiny_adapters_free(all);
    tiny_free(m);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, an_adapter_gives_what_merging_it_into_the_weights_gives, 0,
                        2 * (soaking() ? COUNT_OF(decoders) : USUAL_DECODERS));
    /* The invariance test has the decoders that do not pool. */
    for (int i = 0; i < TINY_VARIANTS; i++)
        if (soaking() || i == TINY_GEMMA_EXPERTS || i == TINY_ENCODER || i == TINY_LAST)
            tcase_add_loop_test(tests, adapters_keep_their_bits_in_a_batch_a_sweep_and_shares, i,
                                i + 1);
    tcase_add_loop_test(tests, the_prefix_cache_is_shared_only_within_an_adapter, 0, 2);
    tcase_add_test(tests, adapters_count_among_the_weights);
    tcase_add_test(tests, the_self_test_tries_the_kernel_where_a_model_has_adapters);
    tcase_add_test(tests, adapters_that_do_not_fit_the_model_are_refused);
    tcase_add_loop_test(tests, a_job_whose_adapter_is_not_loaded_is_refused, 0, 2);
}
