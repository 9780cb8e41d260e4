/* The simulated tensor core: the reference's scalar step, eight columns at a time where the values
 * are ordinary enough for binary32 to do it exactly. */
#pragma once

#include <cstdint>

using floats = float __attribute__((vector_size(32)));
using ints = int32_t __attribute__((vector_size(32)));

/* Eight rows of 16 bf16 values. Fill `bits`, then call `decode`. */
struct factors {
    uint16_t bits[8][16];
    floats values[16]; /* by k, a row to a lane */
    ints exponents[16];
    ints extreme, has_nan;

    void decode();
};

/* d[i][j] += row i of a . row j of b, as the GPU of shim.capability rounds it. */
void multiply_8x8(const factors &a, const factors &b, floats d[8]);
