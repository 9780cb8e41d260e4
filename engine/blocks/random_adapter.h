/* Seeded adapters, for benchmarks and tests. */
#pragma once

#include "engine/blocks/adapter.h"
#include "engine/blocks/random_weights.h"

/* It adapts every projection that can be, at one rank, in binary32 as PEFT saves them. */
adapter random_adapter(const arch *a, uint64_t seed, int32_t rank);
void random_adapter_free(adapter *a); /* the contents */

digest random_adapter_digest(uint64_t seed);
