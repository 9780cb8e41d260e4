/* The experts' kernels against the reference, with routes and variants that the trials lack. */
#include "engine/forward/selftest.h"
#include "engine/forward/trials/rig.h"
#include "kernels_fast/fast.h"
#include "kernels_invariant/cuda/experts.h"
#include "tests/kernels_invariant/cuda/shim_table.h"
#include "tests/support/support.h"

/* Of quantised.c's formats. */
enum {
    PLAIN = -1,
    INT4 = 1,
    UNSTREAMED = 2,
    MAPPED_INT4 = 3,
    INT8 = 4,
    FP8 = 7,
    MXFP4 = 11,
    NVFP4 = 13
};

typedef enum { AT_RANDOM, ALL_ALIKE, IN_TURN, SKEWED, ROUTINGS } routing;

typedef struct {
    experts_shape shape;
    int32_t rows;
    int format;
    routing routing;
    int32_t first, end;             /* the experts that the matrices hold; all if `end` is 0 */
    const grouped_variant *variant; /* NULL leaves it to dispatch */
    int replays;                    /* as a graph, each with the next kind of routing */
} experts_case;

static experts_case current;

static void draw_routes(rng *r, routing kind, expert_route *routes)
{
    experts_shape s = current.shape;
    for (int32_t row = 0; row < current.rows; row++) {
        bool chosen[MAX_EXPERTS + 1] = {0};
        for (int32_t j = 0; j < s.chosen; j++) {
            int32_t e = kind == ALL_ALIKE ? s.count - 1
                        : kind == IN_TURN ? row * s.chosen % s.count
                                          : rng_between(r, 0, s.count - 1);
            e = kind == SKEWED ? rng_between(r, 0, e) / 2 * 2 : e;
            while (chosen[e])
                e = (e + 1) % s.count;
            chosen[e] = true;
        }
        chosen[s.count] = s.shared;
        for (int32_t e = 0; e <= s.count; e++)
            if (chosen[e])
                *routes++ = (expert_route){e, rng_signed(r)};
    }
}

static matrix some_members(trial_rig *r, matrix m)
{
    m.count = (current.end ? current.end : current.shape.count) - current.first;
    if (current.format == PLAIN)
        return random_matrix(r, m, false, false);
    fill_with_codes(r, &m, current.format);
    return m;
}

typedef struct {
    kernel_table *t;
    experts_args a;
} call;

static void make_call(void *context)
{
    const call *c = context;
    if (current.variant && c->t->device->kind == DEVICE_CUDA)
        cuda_experts_by((cuda_table *)c->t, (experts_choice){current.variant, current.variant},
                        &c->a);
    else
        c->t->experts(c->t, &c->a);
}

/* Its number gives the gate rule, and whether there are biases. The bytes after the work memory are
 * recorded too. */
static void try_current(trial_rig *r, int number)
{
    enum { GUARD = 64 };
    experts_shape s = current.shape;
    device *d = r->t->device;
    matrix gate_up = some_members(r, (matrix){.outputs = s.width, .inputs = s.hidden, .gated = 1});
    matrix down = some_members(r, (matrix){.outputs = s.hidden, .inputs = s.width});
    gate_up.rule = (gate_rule){(gate_function)(number % 3), .limit = 0.4f, .slope = 1.702f};
    if (number / 2 % 2) {
        gate_up.bias = random_input(r, NULL, BY_ALL, gate_up.count, 2 * s.width, 1);
        down.bias = random_input(r, NULL, BY_ALL, down.count, s.hidden, 1);
    }
    size_t bytes = (size_t)current.rows * (size_t)routes_per_row(s) * sizeof(expert_route);
    expert_route *drawn = mem_new(bytes, 1), *routes = rig_blank(r, bytes);
    call c = {r->t, {s, current.rows, routes, &gate_up, &down, .first_expert = current.first}};
    c.a.work = rig_blank(r, r->t->experts_work_bytes(r->t, s));
    const float *guard = random_input(r, NULL, BY_ROW, 1, GUARD, 1);
    c.a.results = random_input(r, NULL, BY_ROW, current.rows, s.chosen * s.hidden, 1);
    c.a.in = plain_operand(r, current.rows, s.hidden);
    for (int i = 0; i <= current.replays; i++) {
        draw_routes(&r->random, (current.routing + i) % ROUTINGS, drawn);
        d->ops->upload(d, routes, drawn, bytes);
        d->ops->run(d, current.replays ? (uint64_t)number + 1 : 0, make_call, &c);
        record_floats(r, "the results", c.a.results, current.rows, s.chosen * s.hidden);
    }
    record_floats(r, "the guard", guard, 1, GUARD);
    free(drawn);
}

static void assert_matches(cuda_table *t, experts_case c, dtype weights)
{
    static int seed;
    current = c;
    shim.reversed = ++seed % 2;
    ck_assert_msg(
        case_matches(&t->base, &(trial){.run = try_current, .with = WITH_EXPERTS}, seed, weights),
        "%s, %s: %d rows, %d of %d experts of %d by %d, format %d, routing %d",
        t->base.profile->name, c.variant ? c.variant->tile.name : "as dispatched", c.rows,
        c.shape.chosen, c.shape.count, c.shape.hidden, c.shape.width, c.format, c.routing);
}

static const struct {
    const char *profile;
    int capability;
    dtype weights;
} arithmetics[] = {
    {"hopper-1", 90, DTYPE_BF16},  {"ampere-1", 86, DTYPE_BF16},  {"portable-1", 90, DTYPE_BF16},
    {"portable-1", 80, DTYPE_F16}, {"portable-1", 80, DTYPE_F32},
};
enum { TENSOR_PROFILES = 2, PROFILES = 3 };

static cuda_table *open_arithmetic(int index, int32_t max_rows)
{
    kernel_limits limits = trial_limits(64, 1, 32);
    limits.max_rows = max_rows;
    return open_table(arithmetics[index].capability, arithmetics[index].profile, limits);
}

/* The first goes round the ring. The next have a group of two tiles, and two tiles of weights. */
static experts_case ragged_case(const grouped_variant *v, int number, rng *r)
{
    static const int streamed[] = {FP8, INT4, MAPPED_INT4, INT8, NVFP4};
    const matmul_variant *tile = &v->tile;
    experts_case c = {{3, number % 4 == 3 ? 2 : 1, rng_between(r, 1, 40), rng_between(r, 1, 20),
                       .shared = number % 2},
                      rng_between(r, 3, 9),
                      variant_streams_codes(v) ? streamed[number % COUNT_OF(streamed)] : PLAIN,
                      number % ROUTINGS,
                      .variant = v};
    if (number % 5 == 0)
        c.shape.hidden += tile->inputs_in_flight;
    if (number % 5 == 1 || number > 10)
        c.rows += tile->token_rows * rng_between(r, 1, number > 10 ? 2 : 1) - 2;
    if (number % 5 == 2)
        c.shape.width += tile->weight_rows * MAX(tile->cluster, 1) / 2;
    return c;
}

START_TEST(every_variant_matches_the_reference_on_ragged_shapes)
{
    rng r = {(uint64_t)_i};
    cuda_table *t = open_arithmetic(_i, MAX_ROWS);
    for (const grouped_variant *v = grouped_variants; v < grouped_variants + n_grouped_variants;
         v++)
        for (int n = 0; (t->with_wgmma || !v->tile.wgmma) && n < (soaking() ? 60 : 5); n++)
            assert_matches(t, ragged_case(v, n, &r), DTYPE_BF16);
    close_with_device(t);
}
END_TEST

/* In turn, each expert has one row more than whole tiles, which takes the most tiles and slots. */
START_TEST(any_routes_fit_the_grid_and_the_work_memory)
{
    static const experts_case cases[] = {
        {{37, 3, 9, 5, true}, 1, .format = PLAIN},
        {{2, 1, 9, 5, false}, 34, .format = PLAIN},
        {{2, 1, 9, 5, false}, 130, .format = PLAIN},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        experts_case c = cases[i];
        cuda_table *t = open_arithmetic(_i, c.rows);
        for (c.routing = 0; c.routing < ROUTINGS; c.routing++)
            assert_matches(t, c, arithmetics[_i].weights);
        close_with_device(t);
    }
}
END_TEST

START_TEST(a_few_of_the_most_experts_are_found_among_many_routes)
{
    cuda_table *t = open_arithmetic(0, 140);
    experts_case c = {
        {MAX_EXPERTS, MAX_CHOSEN_EXPERTS, 3, 2, true}, 140, PLAIN, SKEWED, 500, .end = 540};
    assert_matches(t, c, DTYPE_BF16);
    close_with_device(t);
}
END_TEST

START_TEST(the_results_of_experts_outside_the_range_are_left_alone)
{
    cuda_table *t = open_arithmetic(_i, MAX_ROWS);
    for (routing kind = 0; kind < ROUTINGS; kind++) {
        experts_case c = {{7, 3, 20, 9, true}, 19, kind % 2 ? PLAIN : FP8, kind, 2,
                          .end = 3 + kind};
        assert_matches(t, c, DTYPE_BF16);
    }
    close_with_device(t);
}
END_TEST

/* The scratch memory holds two members of `gate_up`, and four of `down`. It ends where its
 * allocation does, so the shim sees a copy from beyond it. */
START_TEST(experts_are_widened_a_few_at_a_time)
{
    cuda_table *t = open_arithmetic(_i, MAX_ROWS);
    cuda_table whole = *t;
    t->scratch_bytes = (size_t)4 * TILE_VALUES * (uses_tiles(&t->base) ? 2 : 4);
    t->scratch = (char *)t->scratch + whole.scratch_bytes - t->scratch_bytes;
    for (routing kind = 0; kind < ROUTINGS; kind++) {
        experts_case c = {{7, 2, 64, 64, false}, kind ? 20 : 2, UNSTREAMED, .routing = kind};
        assert_matches(t, c, DTYPE_BF16);
    }
    if (t->with_wgmma)
        assert_matches(t, (experts_case){{3, 1, 64, 9, false}, 150, UNSTREAMED, .routing = SKEWED},
                       DTYPE_BF16);
    *t = whole;
    close_with_device(t);
}
END_TEST

START_TEST(one_graph_serves_any_routes)
{
    static const int formats[] = {PLAIN, INT4, UNSTREAMED};
    cuda_table *t = open_arithmetic(_i, MAX_ROWS);
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        shim_record before = shim_seen;
        assert_matches(t, (experts_case){{6, 2, 20, 9, true}, 18, formats[i], .replays = ROUTINGS},
                       DTYPE_BF16);
        ck_assert_int_eq(shim_seen.graphs_recorded, before.graphs_recorded + 1);
        ck_assert_int_ge(shim_seen.graphs_launched, before.graphs_launched + ROUTINGS);
    }
    close_with_device(t);
}
END_TEST

static experts_choice choice(const cuda_table *t, experts_shape s, weight_format f, int32_t rows)
{
    matrix gate_up = {f, s.width, s.hidden, .gated = true}, down = {f, s.hidden, .inputs = s.width};
    gate_up.format.groups = f.group ? CEIL_DIV(s.hidden, f.group) : f.groups;
    down.format.groups = f.group ? CEIL_DIV(s.width, f.group) : f.groups;
    return choose_for_experts(t, &(experts_args){s, rows, .gate_up = &gate_up, .down = &down});
}

static const experts_shape qwen = {256, 8, 2048, 512, true}, mixtral = {8, 2, 4096, 14336, false};
static const weight_format model_formats[] = {
    {.type = DTYPE_BF16},
    {CODES_E4M3, .scales = SCALES_BF16, .group = 128, .banded = true},
    {CODES_INT4, .scales = SCALES_F16, .groups = 112, .zero = 1, .zeros = true},
};

START_TEST(dispatch_goes_by_the_rows_of_an_expert_and_drops_what_its_twin_failed)
{
    weight_format plain = model_formats[0], fp8 = model_formats[1];
    cuda_table *t = open_arithmetic(0, MAX_ROWS);
    ck_assert_str_eq(choice(t, qwen, plain, 32).down->tile.name, "experts-mma-32x16-w2x2-d2-s4");
    ck_assert_str_eq(choice(t, qwen, fp8, 32).down->tile.name, "experts-codes-64x16-w4x1-d4-s3");
    ck_assert_str_eq(choice(t, qwen, fp8, 4096).down->tile.name, "experts-codes-128x64-w4x1-d1-s5");
    ck_assert(choice(t, qwen, plain, 4096).down->tile.wgmma);
    ck_assert(choice(t, mixtral, fp8, 4096).down->tile.wgmma);
    for (size_t i = 0; i < n_matmul_variants; i++)
        if (matmul_variants[i].wgmma)
            rule_out_variant(t, &matmul_variants[i]);
    ck_assert(!choice(t, qwen, plain, 4096).down->tile.wgmma);
    ck_assert(variant_streams_codes(choice(t, mixtral, fp8, 4096).down));
    for (size_t i = 0; i < n_coded_variants; i++)
        rule_out_coded_variant(t, &coded_variants[i]);
    ck_assert(!variant_streams_codes(choice(t, qwen, fp8, 1).down));
    close_with_device(t);
}
END_TEST

/* gpt-oss's two sizes, and Gemma 4's 26B. */
START_TEST(experts_in_four_bit_floats_stream_until_wgmma_pays)
{
    static const experts_shape shapes[] = {
        {32, 4, 2880, 2880, false}, {128, 4, 2880, 2880, false}, {128, 8, 2816, 704, false}};
    static const weight_format formats[] = {{CODES_E2M1, .scales = SCALES_E8M0, .group = 32},
                                            {CODES_E2M1, .scales = SCALES_E4M3_TIMES, .group = 16}};
    cuda_table *t = open_arithmetic(_i, MAX_ROWS);
    for (size_t i = 0; i < COUNT_OF(shapes) * COUNT_OF(formats); i++) {
        experts_shape s = shapes[i / COUNT_OF(formats)];
        weight_format f = formats[i % COUNT_OF(formats)];
        ck_assert_str_eq(choice(t, s, f, 32).gate_up->tile.name, "experts-codes-64x16-w4x1-d4-s3");
        ck_assert_str_eq(choice(t, s, f, 2048).down->tile.name, "experts-codes-128x64-w4x1-d1-s5");
        ck_assert_int_eq(choice(t, s, f, 32768).down->tile.wgmma, t->with_wgmma);
    }
    if (soaking())
        assert_matches(t, (experts_case){{2, 1, 2880, 2880, false}, 2, MXFP4, .routing = IN_TURN},
                       DTYPE_BF16);
    close_with_device(t);
}
END_TEST

/* A bit for each variant, and one for widening. */
static unsigned kernels_of(experts_choice c, bool coded_gate_up, bool coded_down)
{
    bool widens = (coded_gate_up && !variant_streams_codes(c.gate_up)) ||
                  (coded_down && !variant_streams_codes(c.down));
    return 1u << (c.gate_up - grouped_variants) | 1u << (c.down - grouped_variants) |
           (unsigned)widens << n_grouped_variants;
}

static unsigned reached;

static void note_kernels(kernel_table *t, const experts_args *a)
{
    reached |= kernels_of(choose_for_experts((cuda_table *)t, a), a->gate_up->format.codes,
                          a->down->format.codes);
}

static void run_quick_cases(const char *name, trial_subject on)
{
    diag err;
    const trial *which = trial_named(name);
    for (int number = 0; number < which->quick_cases; number++) {
        trial_record record = {0};
        assert_ok(trial_run(which, which->first_quick_case + number, on, &record, &err));
        trial_record_free(&record);
    }
}

START_TEST(the_quick_self_test_reaches_each_kernel_that_a_model_can)
{
    const weight_format *f = &model_formats[_i / TENSOR_PROFILES];
    cuda_table *t = open_arithmetic(_i % TENSOR_PROFILES, MAX_ROWS);
    trial_subject on = trial_subject_of(&t->base, DTYPE_BF16);
    t->base.experts = note_kernels;
    reached = 0;
    run_quick_cases("experts and mix", on);
    on.codes = f;
    if (f->codes)
        run_quick_cases("quantised experts", on);
    for (int32_t rows = 1; rows <= 8192; rows++)
        for (int i = 0; i < 2; i++) {
            experts_choice c = choice(t, i ? mixtral : qwen, *f, rows);
            if (kernels_of(c, f->codes, f->codes) & ~reached)
                ck_abort_msg("%d rows take %s and %s", rows, c.gate_up->tile.name,
                             c.down->tile.name);
        }
    close_with_device(t);
}
END_TEST

START_TEST(where_wgmma_errs_the_experts_pass_the_self_test_without_it)
{
    diag err;
    shim.fault = "wgmma";
    cuda_table *t = open_arithmetic(0, MAX_ROWS);
    ck_assert(!case_matches(&t->base, trial_named("experts and mix"), QUICK_EXPERT_SHAPES - 1,
                            DTYPE_BF16));
    backend b = {.device = t->base.device, .profile = t->base.profile, .set = &cuda_kernels};
    selftest_options quick = {.head_dim = 64, .group = 1, .with = WITH_EXPERTS};
    assert_ok(selftest_run(&b, DTYPE_BF16, &quick, &err));
    close_with_device(t);
}
END_TEST

START_TEST(fast_mode_keeps_the_experts_bits)
{
    diag err;
    kernel_table *t = &open_arithmetic(0, MAX_ROWS)->base;
    assert_ok(cuda_fast_set.take_over(FAST_ALL, &t, &err));
    ck_assert(case_matches(t, trial_named("experts and mix"), 1, DTYPE_BF16));
    ck_assert(case_matches(t, trial_named("quantised experts"), UNSTREAMED, DTYPE_BF16));
    close_with_device((cuda_table *)t);
}
END_TEST

START_TEST(routes_match_with_ties_and_extremes)
{
    cuda_table *t = open_arithmetic(_i, MAX_ROWS);
    const trial *which = trial_named("route");
    for (int number = 0; number < which->cases; number++)
        ck_assert_msg(case_matches(&t->base, which, number, DTYPE_BF16), "case %d", number);
    close_with_device(t);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, routes_match_with_ties_and_extremes, 0, PROFILES);
    tcase_add_loop_test(tests, every_variant_matches_the_reference_on_ragged_shapes, 0,
                        TENSOR_PROFILES);
    tcase_add_loop_test(tests, any_routes_fit_the_grid_and_the_work_memory, 0,
                        COUNT_OF(arithmetics));
    tcase_add_test(tests, a_few_of_the_most_experts_are_found_among_many_routes);
    tcase_add_loop_test(tests, the_results_of_experts_outside_the_range_are_left_alone, 0,
                        PROFILES);
    tcase_add_loop_test(tests, experts_are_widened_a_few_at_a_time, 0, PROFILES);
    tcase_add_loop_test(tests, one_graph_serves_any_routes, 0, PROFILES);
    tcase_add_test(tests, dispatch_goes_by_the_rows_of_an_expert_and_drops_what_its_twin_failed);
    tcase_add_loop_test(tests, the_quick_self_test_reaches_each_kernel_that_a_model_can, 0,
                        TENSOR_PROFILES * COUNT_OF(model_formats));
    tcase_add_loop_test(tests, experts_in_four_bit_floats_stream_until_wgmma_pays, 0,
                        TENSOR_PROFILES);
    tcase_add_test(tests, where_wgmma_errs_the_experts_pass_the_self_test_without_it);
    tcase_add_test(tests, fast_mode_keeps_the_experts_bits);
}
