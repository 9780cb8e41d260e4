#include "engine/blocks/rope.h"

#include "base/mem.h"
#include "kernels_invariant/math/elementary.h"

#define TWO_PI (4 * F64_HALF_PI_HIGH)

static double clamp01(double x)
{
    return MIN(MAX(x, 0.0), 1.0);
}

/* The pair that turns `turns` times over the original context, as a real number. */
static double yarn_pair(const rope_spec *r, int32_t turned, double turns)
{
    return turned * log_f64(r->original_positions / (turns * TWO_PI)) / (2 * log_f64(r->theta));
}

/* How much of a pair's frequency is slowed by the factor, from 0 to 1. */
static double slowed_share(const rope_spec *r, int32_t turned, int32_t pair, double frequency)
{
    if (r->kind == ROPE_LLAMA3) {
        double turns = r->original_positions * frequency / TWO_PI;
        return clamp01((r->high_freq_factor - turns) / (r->high_freq_factor - r->low_freq_factor));
    }
    if (r->kind != ROPE_YARN)
        return 1.0;
    double low = yarn_pair(r, turned, r->beta_fast), high = yarn_pair(r, turned, r->beta_slow);
    low = MAX(r->truncate ? floor(low) : low, 0.0);
    high = MIN(r->truncate ? ceil(high) : high, turned - 1.0);
    return clamp01((pair - low) / (high == low ? 0.001 : high - low));
}

static float frequency_of(const rope_spec *r, int32_t turned, int32_t pair)
{
    if (r->kind == ROPE_NONE || pair >= turned / 2 - r->still_pairs)
        return 0;
    double plain = exp_f64(-2.0 * pair / turned * log_f64(r->theta));
    if (r->kind == ROPE_DEFAULT)
        return (float)plain;
    double share = slowed_share(r, turned, pair, plain);
    return (float)(plain / r->factor * share + plain * (1.0 - share));
}

void rope_rotations(const rope_spec *spec, int32_t turned, int32_t first, int32_t count, float *out)
{
    int32_t half = turned / 2;
    double gain = 1.0;
    if (spec->kind == ROPE_YARN)
        gain =
            spec->attention_factor > 0 ? spec->attention_factor : 0.1 * log_f64(spec->factor) + 1.0;
    for (int32_t pair = 0; pair < half; pair++) {
        float frequency = frequency_of(spec, turned, pair);
        for (int32_t i = 0; i < count; i++) {
            /* Models are trained on this binary32 product, not on the exact angle. */
            float angle = (float)(first + i) * frequency;
            double sine, cosine;
            sincos_f64(angle, &sine, &cosine);
            out[(size_t)i * turned + pair] = (float)(cosine * gain);
            out[(size_t)i * turned + half + pair] = (float)(sine * gain);
        }
    }
}

float rope_query_gain(const attention_spec *a, int32_t position)
{
    int32_t spans = position / a->growth_span;
    return (float)(a->growth * log_f64(spans + 1.0) + 1.0);
}
