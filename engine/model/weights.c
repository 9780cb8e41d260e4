#include "engine/model/weights.h"

bool weight_at(const arch *a, size_t index, weight_shape *out)
{
    int32_t h = a->hidden, q = a->heads * a->head_dim, kv = a->kv_heads * a->head_dim;
    /* A tensor that this architecture lacks has no rows. */
    const int32_t shapes[WEIGHT_ROLES][2] = {
        [WEIGHT_EMBED] = {a->vocab, h},
        [WEIGHT_FINAL_NORM] = {1, h},
        [WEIGHT_HEAD] = {a->tied ? 0 : a->vocab, h},
        [WEIGHT_ATTENTION_NORM] = {1, h},
        [WEIGHT_Q] = {q, h},
        [WEIGHT_K] = {kv, h},
        [WEIGHT_V] = {kv, h},
        [WEIGHT_OUT] = {h, q},
        [WEIGHT_MLP_NORM] = {1, h},
        [WEIGHT_GATE] = {a->mlp, h},
        [WEIGHT_UP] = {a->mlp, h},
        [WEIGHT_DOWN] = {h, a->mlp},
        [WEIGHT_Q_NORM] = {a->qk_norm, a->head_dim},
        [WEIGHT_K_NORM] = {a->qk_norm, a->head_dim},
        [WEIGHT_Q_BIAS] = {a->qkv_bias, q},
        [WEIGHT_K_BIAS] = {a->qkv_bias, kv},
        [WEIGHT_V_BIAS] = {a->qkv_bias, kv},
        [WEIGHT_OUT_BIAS] = {a->out_bias, h},
        [WEIGHT_GATE_BIAS] = {a->mlp_bias, a->mlp},
        [WEIGHT_UP_BIAS] = {a->mlp_bias, a->mlp},
        [WEIGHT_DOWN_BIAS] = {a->mlp_bias, h},
    };
    for (weight_role role = 0; role < WEIGHT_ROLES; role++) {
        size_t copies = !shapes[role][0] ? 0 : role < WEIGHT_ATTENTION_NORM ? 1 : (size_t)a->layers;
        if (index < copies) {
            *out = (weight_shape){role, (int32_t)index, shapes[role][0], shapes[role][1]};
            return true;
        }
        index -= copies;
    }
    return false;
}
