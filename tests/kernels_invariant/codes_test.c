/* Quantised matrices on the CPU, against the plain matrices that they stand for. */
#include "base/device/cpu.h"
#include "engine/blocks/random_weights.h"
#include "engine/forward/backend.h"
#include "kernels_invariant/reference/reference.h"
#include "tests/support/support.h"

START_TEST(narrow_floats_have_the_values_that_their_fields_define)
{
    static const float e2m1[] = {0, 0.5f, 1, 1.5f, 2, 3, 4, 6};
    for (uint32_t code = 0; code < 16; code++)
        ck_assert(e2m1_value(code) == (code < 8 ? e2m1[code] : -e2m1[code - 8]));
    for (int code = 0; code < 127; code++) {
        float value =
            code < 8 ? ldexpf((float)code, -9) : ldexpf((float)(8 + code % 8), code / 8 - 10);
        ck_assert(e4m3_value((uint32_t)code) == value &&
                  e4m3_value(128u + (uint32_t)code) == -value);
    }
    for (int byte = 0; byte < 255; byte++)
        ck_assert(scale_load(SCALES_E8M0, &(uint8_t){(uint8_t)byte}, 0, 0) ==
                  ldexpf(1, byte - 127));
}
END_TEST

static weight_format any_format(rng *r, int32_t inputs)
{
    weight_format f = {.codes = (code_type)rng_between(r, CODES_INT4, CODES_E4M3),
                       .scales = (scale_type)rng_between(r, 0, SCALES_E4M3_OVER),
                       .group = GROUP_UNIT * rng_between(r, 0, 4) * rng_between(r, 1, 6)};
    f.groups = f.group ? CEIL_DIV(inputs, f.group) : rng_between(r, 1, MAX_MAPPED_GROUPS);
    if (codes_are_integers(f.codes)) {
        f.zeros = rng_between(r, 0, 1);
        f.zero = f.zeros ? rng_between(r, 0, 1) : 1 << (code_bits(f.codes) - 1);
    }
    f.banded = !f.zeros && rng_between(r, 0, 2) == 0;
    return f;
}

typedef struct {
    kernel_table *table;
    matrix m;
} subject;

static subject subject_new(const kernel_set *set, const profile *p, device *d, matrix m)
{
    diag err;
    subject s = {.m = m};
    assert_ok(set->open(p, d, &(kernel_limits){128, 1, 64, 1, 1, 16, .vocab = 32}, &s.table, &err));
    s.m.packed = mem_new(s.table->packed_bytes(&m), 1);
    return s;
}

/* The caller frees the product. */
static float *multiply_and_close(subject s, const float *x, int32_t rows)
{
    kernel_table *t = s.table;
    void *operand = mem_new(t->operand_bytes(rows, s.m.inputs), 1);
    float *y = mem_new((size_t)rows * (size_t)s.m.outputs, sizeof *y);
    t->norm(t, &(norm_args){rows, s.m.inputs, x, .weight = x, .out = operand});
    t->matmul(t, &(matmul_args){&s.m, rows, operand, y, false});
    free(operand);
    free(s.m.packed);
    t->close(t);
    return y;
}

static void *plain_twin(const matrix *m, const weight_rows *codes, dtype type)
{
    size_t inputs = (size_t)m->inputs, n = (size_t)m->outputs * inputs;
    void *values = mem_new(n, dtype_size(type));
    for (size_t i = 0; i < n; i++)
        dtype_store(type, values, i,
                    weight_load(&m->format, codes, m->inputs, i / inputs, i % inputs));
    return values;
}

/* The twin runs on `twin_set`. Zeros may differ in sign. */
static void assert_matches_twin(const kernel_set *set, const kernel_set *twin_set, const profile *p,
                                matrix m, int32_t rows, float spread, uint64_t seed)
{
    rng r = {seed};
    device *d = cpu_device_new(1);
    weight_rows codes = random_codes(&r, &m.format, m.outputs, m.inputs, spread);
    int32_t *map = mem_new((size_t)m.inputs, sizeof *map);
    for (int32_t k = 0; k < m.inputs; k++)
        map[k] = rng_between(&r, 0, m.format.groups - 1);
    codes.group_of = map;
    float *x = mem_new((size_t)rows * (size_t)m.inputs, sizeof *x);
    for (int32_t i = 0; i < rows * m.inputs; i++)
        x[i] = rng_signed(&r);

    dtype type = p->block ? DTYPE_BF16 : DTYPE_F32;
    void *values = plain_twin(&m, &codes, type);
    subject packed = subject_new(set, p, d, m);
    subject twin = subject_new(
        twin_set, p, d, (matrix){.format.type = type, .outputs = m.outputs, .inputs = m.inputs});
    packed.table->pack_weights(packed.table, &(pack_args){&packed.m, 0, 0, m.outputs, codes});
    twin.table->pack_weights(twin.table,
                             &(pack_args){&twin.m, 0, 0, m.outputs, {.values = values}});
    float *got = multiply_and_close(packed, x, rows), *want = multiply_and_close(twin, x, rows);
    for (int32_t i = 0; i < rows * m.outputs; i++)
        if (got[i] != want[i])
            ck_abort_msg("%s, %s, seed %llu, value %d: got %a, want %a", set->name, p->name,
                         (unsigned long long)seed, i, got[i], want[i]);
    free(got);
    free(want);
    free(values);
    free(x);
    free(map);
    random_codes_free(&codes);
    device_close(d);
}

/* From subnormal scales up to MAX_SCALE, where folding a power of two into one could round. */
START_TEST(any_format_matches_its_twin_over_the_whole_range_of_scales)
{
    for (uint64_t seed = 0; seed < (soaking() ? 40000 : brief() ? 200 : 1200); seed++) {
        rng r = {seed};
        matrix m = {.outputs = rng_between(&r, 1, 40),
                    .inputs = GROUP_UNIT * rng_between(&r, 1, 20)};
        m.inputs -= seed % 5 ? 0 : rng_between(&r, 1, GROUP_UNIT - 1);
        m.format = any_format(&r, m.inputs);
        int octave = seed % 2 ? rng_between(&r, -145, -105) : rng_between(&r, -30, 100);
        if (m.format.scales == SCALES_F16)
            octave = rng_between(&r, -22, 16);
        if (m.format.scales == SCALES_E4M3_OVER)
            octave = MAX(octave, -115); /* or its divisor would overflow */
        const profile *p = &profiles[seed % 7 < n_profiles ? seed % 7 : 0];
        assert_matches_twin(kernel_sets[_i], &reference_kernels, p, m, rng_between(&r, 1, 7),
                            ldexpf(1, octave), seed);
    }
}
END_TEST

/* Large enough for several panels to share a task, which no case of the self-test is. */
START_TEST(a_wide_batch_matches_its_twin)
{
    for (uint64_t seed = 0; seed < (soaking() ? 40 : 4); seed++) {
        rng r = {seed};
        matrix m = {.outputs = 2090, .inputs = 1030};
        m.format = any_format(&r, m.inputs);
        assert_matches_twin(kernel_sets[_i], kernel_sets[_i], &profiles[0], m, 71, 1, seed);
    }
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, narrow_floats_have_the_values_that_their_fields_define);
    for (int set = 1; set < (int)n_kernel_sets; set++) {
        if (!kernel_set_runs(kernel_sets[set], &(device){.kind = DEVICE_CPU}, &profiles[0]))
            continue;
        tcase_add_loop_test(tests, any_format_matches_its_twin_over_the_whole_range_of_scales, set,
                            set + 1);
        tcase_add_loop_test(tests, a_wide_batch_matches_its_twin, set, set + 1);
    }
}
