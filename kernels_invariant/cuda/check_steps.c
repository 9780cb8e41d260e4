/* The bare tensor-core instruction against the scalar step, and which corner rules it follows. */
#include "kernels_invariant/cuda/check.h"
#include "kernels_invariant/cuda/check_values.h"
#include "kernels_invariant/reference/tensor_step.h"

enum {
    STEP_CASES = 8 * STEP_FAMILIES,
    STEPS_IN_CASE = 16 * 8,
    STEPS = STEP_CASES * STEPS_IN_CASE,
    PAIRS = 16,
};

/* One output of one instruction. */
typedef struct {
    const uint16_t *a, *b;
    float c, d;
} recorded_step;

static recorded_step step_at(const step_case *cases, int index)
{
    const step_case *c = &cases[index / STEPS_IN_CASE];
    int row = index / 8 % 16, column = index % 8;
    return (recorded_step){c->a[row], c->b[column], c->c[row][column], c->d[row][column]};
}

static float expected(const profile *rules, recorded_step s)
{
    return tensor_chain(rules, s.a, s.b, PAIRS, s.c);
}

static bool same_bits(float x, float y)
{
    return f32_bits(x) == f32_bits(y) || (isnan(x) && isnan(y));
}

static void compare(const profile *rules, const step_case *cases, kernel_finding *f)
{
    for (int i = 0; i < STEPS; i++, f->cases++) {
        recorded_step s = step_at(cases, i);
        if (!finding_count_float(f, s.d, expected(rules, s), true))
            continue;
        finding_set_place(f, "step %d, on %s", i, family_name(i / STEPS_IN_CASE % STEP_FAMILIES));
        finding_add_operand(f, "a", s.a, PAIRS, sizeof *s.a);
        finding_add_operand(f, "b", s.b, PAIRS, sizeof *s.b);
        finding_add_operand(f, "c", &s.c, 1, sizeof s.c);
    }
}

/* It stops counting at `enough`. */
static int count_misfits(const profile *rules, const step_case *cases, int enough)
{
    int count = 0;
    for (int i = 0; i < STEPS && count < enough; i++)
        count += !same_bits(step_at(cases, i).d, expected(rules, step_at(cases, i)));
    return count;
}

/* Counts through every choice of alternatives. False when it has come round to the first. */
static bool next_corners(profile *rules)
{
    for (int rule = 0; rule < CORNER_RULES; rule++)
        if ((rules->corners[rule] = (rules->corners[rule] + 1) % corner_rules[rule].count))
            return true;
    return false;
}

/* The rules are chosen together, since one step may rest on several. `own` wins a tie. */
static profile best_fit(const profile *own, const step_case *cases)
{
    profile best = *own, tried = *own;
    int least = count_misfits(own, cases, STEPS);
    memset(tried.corners, 0, sizeof tried.corners);
    do {
        int misfits = count_misfits(&tried, cases, least);
        if (misfits < least) {
            best = tried;
            least = misfits;
        }
    } while (next_corners(&tried));
    return best;
}

static bool is_decided_by(int rule, profile rules, recorded_step s, float result)
{
    int fitted = rules.corners[rule];
    for (int other = 0; other < corner_rules[rule].count; other++) {
        rules.corners[rule] = other;
        if (other != fitted && !same_bits(expected(&rules, s), result))
            return true;
    }
    return false;
}

static void find_corners(const profile *own, const step_case *cases, kernel_finding *f)
{
    profile fitted = best_fit(own, cases);
    f->has_corners = f->explained = true;
    for (int rule = 0; rule < CORNER_RULES; rule++)
        f->corners[rule].alternative = fitted.corners[rule];
    for (int i = 0; i < STEPS; i++) {
        recorded_step s = step_at(cases, i);
        float want = expected(&fitted, s);
        f->explained &= s.d == want || same_bits(s.d, want);
        for (int rule = 0; rule < CORNER_RULES; rule++) {
            bool decided = is_decided_by(rule, fitted, s, want);
            f->corners[rule].cases += decided;
            f->corners[rule].misfits += decided && !same_bits(s.d, want);
        }
    }
}

static void record(const step_case *cases, buf *out)
{
    for (int i = 0; i < STEPS; i++) {
        recorded_step s = step_at(cases, i);
        for (int k = 0; k < 2 * PAIRS; k++)
            buf_printf(out, "%04x ", k < PAIRS ? s.a[k] : s.b[k - PAIRS]);
        buf_printf(out, "%08x %08x\n", f32_bits(s.c), f32_bits(s.d));
    }
}

status cuda_check_steps(cuda_table *t, buf *recording, kernel_finding *f, diag *err)
{
    device *d = t->base.device;
    rng r = {1};
    step_case *cases = mem_new(STEP_CASES, sizeof *cases);
    for (int i = 0; i < STEP_CASES; i++)
        fill_step_case(&cases[i], i % STEP_FAMILIES, &r);
    d->ops->upload(d, t->scratch, cases, STEP_CASES * sizeof *cases);
    cuda_run_steps(t, t->scratch, STEP_CASES);
    d->ops->download(d, cases, t->scratch, STEP_CASES * sizeof *cases);
    status result = device_finish(d, err);
    if (result == OK) {
        compare(t->base.profile, cases, f);
        find_corners(t->base.profile, cases, f);
    }
    if (result == OK && recording)
        record(cases, recording);
    free(cases);
    return result;
}
