/* What only some models ask of the kernels: gate rules, caps, sinks, gains, and windows whose pages
 * are freed. */
#include "base/random.h"
#include "engine/blocks/random_weights.h"
#include "engine/blocks/weight_summary.h"
#include "engine/forward/selftest_model.h"
#include "kernels_invariant/reference/reference.h"
#include "tests/kernels_invariant/plain_tables.h"
#include "tests/support/support.h"

enum { VALUES = 4099 };

static const gate_rule rules[] = {
    {.function = GATE_SILU}, {.function = GATE_GELU}, {GATE_CLAMPED, 7, 1.702f}};

/* On a CPU, an operand of one row is a plain row, with room after it. */
static float got[2 * VALUES], want[2 * VALUES], x[2 * VALUES];

START_TEST(gates_and_caps_match_the_reference_over_all_of_binary32)
{
    kernel_table *t = open_plain_table(kernel_sets[_i]);
    kernel_table *reference = open_plain_table(&reference_kernels);
    rng r = {1};
    for (uint64_t u = 0; u >> 32 == 0;) {
        for (size_t i = 0; i < VALUES; i++, u += soaking() ? 7 : 16384) {
            x[i] = f32_from_bits((uint32_t)u);
            x[VALUES + i] = i % 2 ? f32_from_bits((uint32_t)rng_next(&r)) : 9 * rng_signed(&r);
        }
        for (const gate_rule *rule = rules; rule < rules + COUNT_OF(rules); rule++) {
            t->activate(t, &(activate_args){1, VALUES, ACTIVATION_GATE, x, got, *rule});
            reference->activate(reference,
                                &(activate_args){1, VALUES, ACTIVATION_GATE, x, want, *rule});
            assert_same_values(got, want, VALUES, x);
        }
        t->scale(t, &(scale_args){1, VALUES, x, got, 1, .cap = 30});
        reference->scale(reference, &(scale_args){1, VALUES, x, want, 1, .cap = 30});
        assert_same_values(got, want, VALUES, x);
    }
    close_plain_table(t);
    close_plain_table(reference);
}
END_TEST

START_TEST(a_gate_by_itself_gives_the_bits_of_a_gated_matrix)
{
    enum { OUTPUTS = 45, INPUTS = 300 };
    static float weights[2 * OUTPUTS * INPUTS];
    kernel_table *t = open_plain_table(kernel_sets[_i]);
    rng r = {2};
    for (size_t i = 0; i < COUNT_OF(weights); i++)
        x[i % VALUES] = weights[i] = rng_signed(&r);
    matrix gated = {{.type = DTYPE_F32}, OUTPUTS, INPUTS, true, .bias = x + INPUTS};
    matrix both = {{.type = DTYPE_F32}, 2 * OUTPUTS, INPUTS, .bias = gated.bias};
    gated.packed = mem_new(t->packed_bytes(&gated), 1);
    both.packed = mem_new(t->packed_bytes(&both), 1);
    t->pack_weights(t, &(pack_args){&both, 0, 0, 2 * OUTPUTS, {.values = weights}});
    for (int32_t part = 0; part < 2; part++)
        t->pack_weights(
            t,
            &(pack_args){&gated, part, 0, OUTPUTS, {.values = weights + part * OUTPUTS * INPUTS}});
    t->matmul(t, &(matmul_args){&both, 1, x, x + VALUES, false});
    for (size_t i = 0; i < COUNT_OF(rules); i++) {
        gated.rule = rules[i];
        t->matmul(t, &(matmul_args){&gated, 1, x, want, false});
        t->activate(t, &(activate_args){1, OUTPUTS, ACTIVATION_GATE, x + VALUES, got, rules[i]});
        ck_assert(isnormal(want[OUTPUTS - 1]));
        assert_same_values(got, want, OUTPUTS, x + VALUES);
    }
    free(gated.packed);
    free(both.packed);
    close_plain_table(t);
}
END_TEST

enum { DIM = 32, WINDOW = 256, KEPT_PAGES = WINDOW / PAGE_TOKENS + 1 };

/* Decodes at `position`, with the same keys in its window wherever that is. The pages before it
 * have numbers that lie far outside any memory. */
static void decode_at(kernel_table *t, int32_t position, const float *sinks, float *out)
{
    int32_t first_page = (position - WINDOW + 1) / PAGE_TOKENS, pages[64], fault = 0;
    for (int32_t i = 0; i < (int32_t)COUNT_OF(pages); i++)
        pages[i] = i < first_page ? INT32_MAX : i - first_page;
    float qkv[3 * DIM];
    rope_args a = {.qkv = qkv, .rotations = x, .faults = &fault, {1, 1, DIM}, .unturned = DIM};
    a.cache.stride = t->kv_layer_bytes(t, a.shape);
    a.cache.base = mem_new(KEPT_PAGES, a.cache.stride);
    row_span span = {0, 1, first_page * PAGE_TOKENS - 1, 0};
    int32_t slot = -1;
    a.rows = (step_rows){1, 1, 1, &span.first_position, &slot, &span, pages};
    for (rng r = {3}; span.first_position < position;) {
        span.first_position++;
        slot++;
        for (size_t i = 0; i < COUNT_OF(qkv); i++)
            qkv[i] = rng_signed(&r);
        t->rope_store_kv(t, &a);
    }
    t->attention(t, &(attention_args){a.rows, qkv, a.cache, WINDOW, out, a.shape, .sinks = sinks});
    free(a.cache.base);
}

START_TEST(attention_touches_no_page_before_its_window)
{
    diag err;
    kernel_limits limits = {1, 1, 11 * WINDOW, 1, 1, DIM, .vocab = 32};
    for (size_t i = 0; i < 2 * n_profiles; i++) {
        backend b = {cpu_device_new(2), &profiles[i / 2], kernel_sets[_i],
                     .fast = i % 2 && kernel_sets[_i] != &reference_kernels ? FAST_ALL : 0};
        kernel_table *t;
        assert_ok(backend_open_table(&b, &limits, &t, &err));
        decode_at(t, 2 * WINDOW + 9, NULL, want);
        decode_at(t, 10 * WINDOW + 9, NULL, got);
        ck_assert(isnormal(want[0]));
        assert_same_values(got, want, DIM, want);
        close_plain_table(t);
    }
}
END_TEST

/* With S the keys' sum of exponentials, a sink s leaves S / (S + e^s) of the result. So its odds
 * against the keys grow as e^s, and are not scaled as scores are. */
START_TEST(a_sink_takes_its_share_of_the_softmax)
{
    diag err;
    kernel_table *t;
    kernel_limits limits = {1, 1, 2 * WINDOW, 1, 1, DIM, .vocab = 32};
    assert_ok(reference_kernels.open(&profiles[_i], cpu_device_new(1), &limits, &t, &err));
    decode_at(t, WINDOW + 9, NULL, want);
    for (int sink = 3; sink <= 9; sink += 3) {
        decode_at(t, WINDOW + 9, &(float){(float)sink}, got);
        /* A scaled score has a variance of 1/9, so S is about WINDOW e^(1/18). */
        ck_assert_double_eq_tol(exp(sink) / (want[0] / got[0] - 1) / WINDOW, exp(1 / 18.0), 0.07);
    }
    decode_at(t, WINDOW + 9, &(float){-INFINITY}, got);
    assert_same_values(got, want, DIM, want);
    close_plain_table(t);
}
END_TEST

/* Each is something that a model may have, and that a wrong table ignores. */
typedef enum {
    MLP_RULE,
    CODED_MLP_RULE,
    EXPERT_RULE,
    CODED_EXPERT_RULE,
    GATE_BIASES,
    DOWN_BIASES,
    EXPERT_GAINS,
    ACCUMULATION,
    RESCALE,
    CAP,
    SINKS,
    V_NORM,
    QUERY_GAINS,
    LONE_GATE,   /* which adapters need */
    HELD_TOKENS, /* and these, a split model */
    CODED_HELD_TOKENS,
    NAMED_TOKENS,
    NO_FEATURE,
} feature;

static const char *const refusals[] = {
    [MLP_RULE] = "matmul with gate rules differs",
    [CODED_MLP_RULE] = "quantised gate rules differs",
    [EXPERT_RULE] = ": biased experts differs",
    [CODED_EXPERT_RULE] = "quantised biased experts differs",
    [GATE_BIASES] = "biased experts differs",
    [DOWN_BIASES] = "biased experts differs",
    [EXPERT_GAINS] = "route with gains differs",
    [ACCUMULATION] = "accumulating norm differs",
    [RESCALE] = "accumulating norm differs",
    [CAP] = "capped scale differs",
    [SINKS] = "attention with sinks differs",
    [V_NORM] = "normed v and query gains differs",
    [QUERY_GAINS] = "normed v and query gains differs",
    [LONE_GATE] = "activate as a gate differs",
    [HELD_TOKENS] = ": embed of a share differs",
    [CODED_HELD_TOKENS] = "quantised embed of a share differs",
    [NAMED_TOKENS] = "embed of a share differs",
};

static const weight_format mxfp4 = {CODES_E2M1, .scales = SCALES_E8M0, .group = 32};

static kernel_table right;
static feature ignored;

#define IGNORE(feature, member) (ignored == (feature) ? memset(&(member), 0, sizeof(member)) : NULL)

static void wrong_matmul(kernel_table *t, const matmul_args *given)
{
    matmul_args a = *given;
    matrix m = *a.weights;
    IGNORE(m.format.codes ? CODED_MLP_RULE : MLP_RULE, m.rule);
    a.weights = &m;
    right.matmul(t, &a);
}

static void wrong_experts(kernel_table *t, const experts_args *given)
{
    experts_args a = *given;
    matrix gate_up = *a.gate_up, down = *a.down;
    IGNORE(down.format.codes ? CODED_EXPERT_RULE : EXPERT_RULE, gate_up.rule);
    IGNORE(GATE_BIASES, gate_up.bias);
    IGNORE(DOWN_BIASES, down.bias);
    a.gate_up = &gate_up;
    a.down = &down;
    right.experts(t, &a);
}

static void wrong_embed(kernel_table *t, const embed_args *given)
{
    embed_args a = *given;
    IGNORE(a.table->format.codes ? CODED_HELD_TOKENS : HELD_TOKENS, a.held.first);
    right.embed(t, &a);
    if (a.named)
        IGNORE(NAMED_TOKENS, a.named[0]);
}

#define WRONG_ENTRY(entry, type, ...)                                                              \
    static void wrong_##entry(kernel_table *t, const type *given)                                  \
    {                                                                                              \
        type a = *given;                                                                           \
        __VA_ARGS__;                                                                               \
        right.entry(t, &a);                                                                        \
    }

WRONG_ENTRY(route, route_args, IGNORE(EXPERT_GAINS, a.gains))
WRONG_ENTRY(norm, norm_args, IGNORE(ACCUMULATION, a.accumulate), IGNORE(RESCALE, a.rescale))
WRONG_ENTRY(scale, scale_args, IGNORE(CAP, a.cap))
WRONG_ENTRY(attention, attention_args, IGNORE(SINKS, a.sinks))
WRONG_ENTRY(rope_store_kv, rope_args, IGNORE(V_NORM, a.v_norm), IGNORE(QUERY_GAINS, a.query_gains))
WRONG_ENTRY(activate, activate_args, IGNORE(LONE_GATE, a.rule))

static status open_wrong(const profile *p, device *d, const kernel_limits *limits,
                         kernel_table **out, diag *err)
{
    TRY(reference_kernels.open(p, d, limits, out, err));
    kernel_table *t = *out;
    right = *t;
    t->embed = wrong_embed;
    t->matmul = wrong_matmul;
    t->experts = wrong_experts;
    t->route = wrong_route;
    t->norm = wrong_norm;
    t->scale = wrong_scale;
    t->attention = wrong_attention;
    t->rope_store_kv = wrong_rope_store_kv;
    t->activate = wrong_activate;
    return OK;
}

/* Of a model that has that one feature. */
static status test_at_start_up(feature f, diag *err)
{
    norm_spec norm = {.eps = 1e-5f};
    arch a = {32, 32, 64, 1, .head = {HEAD_LOGITS, norm, 1, .cap = f == CAP ? 30 : 0}};
    block_spec blocks[] = {
        {BLOCK_ATTENTION, norm, 1,
         .attention = {1, 1, 16, .rope.theta = 1e4, .v_norm = f == V_NORM, .sinks = f == SINKS,
                       .growth = f == QUERY_GAINS, .growth_span = f == QUERY_GAINS}},
        {BLOCK_MLP, norm, 1, .normed_after = f == ACCUMULATION || f == RESCALE,
         .rescaled = f == RESCALE,
         .mlp = {32, .activation = f <= CODED_MLP_RULE ? MLP_GATED_GELU : MLP_GATED_SILU}},
        {BLOCK_EXPERTS, norm, 1,
         .experts = {2, 1, 32, .bias = f == GATE_BIASES || f == DOWN_BIASES,
                     .expert_gains = f == EXPERT_GAINS}}};
    if (f == EXPERT_RULE || f == CODED_EXPERT_RULE)
        blocks[2].experts =
            (experts_spec){2, 1, 32, .activation = MLP_GATED_CLAMPED, .limit = 7, .slope = 1};
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        TRY(arch_add(&a, &blocks[i], err));
    weight_recipe recipe = {.type = DTYPE_BF16};
    if (ignored == CODED_MLP_RULE || ignored == CODED_EXPERT_RULE || ignored == CODED_HELD_TOKENS)
        recipe.quantised = mxfp4;
    weight_source weights = random_weights(&recipe);
    device_group *g = cpu_group_new(f >= HELD_TOKENS && f <= NAMED_TOKENS ? 2 : 1, 1);
    backend b = {.device = g->at[0],
                 .profile = &profiles[0],
                 .set = &(kernel_set){.name = "wrong", .open = open_wrong},
                 .group = g};
    status s = selftest_model(&a, &b, &weights, f == LONE_GATE, err);
    backend_close(&b);
    return s;
}

START_TEST(the_start_up_self_test_refuses_a_wrong_entry_only_for_a_model_that_needs_it)
{
    diag err;
    ignored = (feature)_i;
    assert_ok(test_at_start_up(NO_FEATURE, &err));
    assert_fails(test_at_start_up(ignored, &err), ERR_CHECK_FAILED, refusals[_i]);
}
END_TEST

/* Their biases lie between them in the list of tensors. */
START_TEST(experts_that_have_biases_stay_quantised)
{
    diag err;
    norm_spec norm = {.eps = 1e-5f};
    arch a = {32, 32, 64, 1, .head = {HEAD_LOGITS, norm, 1, .tied = true}};
    assert_ok(arch_add(
        &a, &(block_spec){BLOCK_EXPERTS, norm, 1, .experts = {3, 1, 64, .bias = true}}, &err));
    weight_recipe recipe = {.type = DTYPE_BF16, .quantised = mxfp4, .experts_alone = true};
    weight_source weights = random_weights(&recipe);
    weight_summary summary;
    assert_ok(weights_summarise(&a, &weights, &profiles[0], &summary, &err));
    ck_assert_double_eq(summary.expert_bytes, 3 * 3 * 64 * (16 + 1));
}
END_TEST

void add_tests(TCase *tests)
{
    const device cpu = {.kind = DEVICE_CPU};
    for (int i = 0; i < (int)n_kernel_sets; i++) {
        if (!kernel_set_runs(kernel_sets[i], &cpu, &profiles[0]))
            continue;
        tcase_add_loop_test(tests, a_gate_by_itself_gives_the_bits_of_a_gated_matrix, i, i + 1);
        tcase_add_loop_test(tests, attention_touches_no_page_before_its_window, i, i + 1);
        if (kernel_sets[i] != &reference_kernels)
            tcase_add_loop_test(tests, gates_and_caps_match_the_reference_over_all_of_binary32, i,
                                i + 1);
    }
    tcase_add_test(tests, experts_that_have_biases_stay_quantised);
    tcase_add_loop_test(tests, a_sink_takes_its_share_of_the_softmax, 0, (int)n_profiles);
    tcase_add_loop_test(tests,
                        the_start_up_self_test_refuses_a_wrong_entry_only_for_a_model_that_needs_it,
                        0, (int)COUNT_OF(refusals));
}
