/* An architecture as version 1 of the job has it: one Llama layer, repeated. This is frozen. */
#pragma once

#include "engine/job/arch.h"
#include "engine/job/value_encoding.h"

typedef struct {
    int32_t layers, hidden, mlp, vocab, max_positions;
    int32_t heads, kv_heads, head_dim;
    float norm_eps;
    bool tied, qkv_bias, out_bias, mlp_bias, qk_norm;
    rope_spec rope;
    int32_t window; /* of the layers that slide; 0 if none does */
    bool slides[ARCH_MAX_LAYERS];
} arch_version1;

/* Fails only on the number of layers. */
status arch_lift(const arch_version1 *old, arch *out, diag *err);

/* False if version 1 cannot express it. */
bool arch_lower(const arch *a, arch_version1 *out);

/* Of an arch_version1; and of an arch that arch_lower takes, in the same JSON. */
extern const codec arch_version1_codec, lifted_arch_codec;
