/* What each share of a published model allocates. No weight is written, so none of it is resident.
 */
#include <stdio.h>

#include "app/eval/shapes.h"
#include "engine/blocks/random_weights.h"
#include "engine/forward/forward.h"
#include "tests/support/support.h"

static const struct {
    const char *shape, *format;
    int fewest_kv_heads;
} models[] = {
    {"qwen3.6-27b", "fp8", 4},      {"qwen3.6-35b-a3b", "fp8", 2}, {"llama-3.3-70b", "bf16", 8},
    {"gemma-4-26b-a4b", "bf16", 2}, {"gpt-oss-20b", "mxfp4", 8},
};

static status stream_nothing(void *self, const tensor_list *wanted, weight_sink *sink,
                             void *context, diag *err)
{
    (void)self, (void)wanted, (void)sink, (void)context, (void)err;
    return OK;
}

/* As the devices counted them. */
typedef struct {
    size_t loaded, of[STATE_UNITS];
} allocations;

/* Steps of one row leave little but the weights. */
static void measure(size_t model, int n, allocations *out)
{
    diag err;
    arch a;
    backend b;
    forward *f;
    weight_recipe recipe = {.type = DTYPE_BF16};
    assert_ok(named_shape(models[model].shape, &a, &err));
    assert_ok(named_format(models[model].format, &recipe.quantised, &err));
    weight_source source = random_weights(&recipe);
    source.stream = stream_nothing;
    assert_ok(
        backend_open(&(backend_options){"cpu", .threads = 1, .shares = n}, DTYPE_BF16, &b, &err));
    step_limits limits = {.rows = 1, .sequences = 1, .positions = 2048, .spans = 1, .lag = 4};
    assert_ok(forward_open(&a, &b, &source, (adapter_list){0}, &limits, &f, &err));
    assert_ok(forward_load(f, &source, &err));
    for (int i = 0; i < n; i++) {
        out[i].loaded = b.group->at[i]->allocated;
        ck_assert_double_eq_tol((double)forward_share_bytes(f, i).weights / (double)out[i].loaded,
                                1, 0.05);
    }
    for (state_unit unit = 0; unit < STATE_UNITS; unit++) {
        assert_ok(forward_reserve_state(f, unit, 1, &err));
        for (int i = 0; i < n; i++) {
            out[i].of[unit] = b.group->at[i]->allocated - out[i].loaded;
            ck_assert_uint_eq(forward_share_bytes(f, i).states, out[i].of[unit]);
        }
        assert_ok(forward_reserve_state(f, unit, 0, &err));
    }
    forward_close(f);
    for (int i = 0; i < n; i++)
        ck_assert_uint_eq(b.group->at[i]->allocated, 0);
    backend_close(&b);
}

static void expect_part(size_t own, size_t whole, int n, const char *what)
{
    double part = (double)whole / n;
    ck_assert_msg(fabs((double)own - part) <= part / 10, "%s: %zu bytes of %zu, among %d", what,
                  own, whole, n);
}

START_TEST(each_share_takes_its_part_of_the_whole_within_a_tenth)
{
    allocations whole, each[MAX_SHARES];
    measure((size_t)_i, 1, &whole);
    for (int n = 2; n <= 4; n *= 2) {
        measure((size_t)_i, n, each);
        size_t most = 0;
        for (const allocations *own = each; own < each + n; own++) {
            expect_part(own->loaded, whole.loaded, n, "weights");
            expect_part(own->of[STATE_CELL], whole.of[STATE_CELL], n, "a cell");
            expect_part(own->of[STATE_SLIDING_PAGE], whole.of[STATE_SLIDING_PAGE], n,
                        "a sliding page");
            expect_part(own->of[STATE_PAGE], whole.of[STATE_PAGE],
                        MIN(n, models[_i].fewest_kv_heads), "a page");
            most = MAX(most, own->loaded);
        }
        if (soaking())
            printf(
                "%s in %s: %zu MiB whole, and at most %zu MiB among %d, which is %.3f of a part\n",
                models[_i].shape, models[_i].format, whole.loaded >> 20, most >> 20, n,
                (double)most * n / (double)whole.loaded);
    }
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, each_share_takes_its_part_of_the_whole_within_a_tenth, 0,
                        COUNT_OF(models));
}
