/* A small seeded generator, for test inputs, benchmarks and samples. Not for secrets. */
#pragma once

#include <stdint.h>

typedef struct {
    uint64_t state;
} rng;

/* SplitMix64. */
static inline uint64_t rng_next(rng *r)
{
    uint64_t z = r->state += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
}

/* From `low` to `high`, both included. */
static inline int32_t rng_between(rng *r, int32_t low, int32_t high)
{
    return (int32_t)(low + (int64_t)(rng_next(r) % (uint64_t)((int64_t)high - low + 1)));
}

/* Uniform in [-1, 1), on a grid of 2^-23. */
static inline float rng_signed(rng *r)
{
    return (float)((int32_t)(rng_next(r) >> 40) - (1 << 23)) * 0x1p-23f;
}
