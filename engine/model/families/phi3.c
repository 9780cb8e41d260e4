/* Phi-3 and Phi-4: Llama, with q, k and v in one tensor, and the gate and up in another. */
#include "engine/model/families/stack.h"

static const tensor_name names[] = {
    {"attention.q", "self_attn.qkv_proj", STORED_MODULE},
    {"attention.k", "self_attn.qkv_proj", STORED_MODULE},
    {"attention.v", "self_attn.qkv_proj", STORED_MODULE},
    {"mlp.gate", "mlp.gate_up_proj", STORED_MODULE},
    {"mlp.up", "mlp.gate_up_proj", STORED_MODULE},
    {0},
};

static status read_config(const json_t *config, arch *out, diag *err)
{
    stack s = {.max_positions = 4096, .eps = 1e-5};
    TRY(stack_read(config, &s, err));
    if (s.attention.rope.kind != ROPE_DEFAULT) /* its early configs call longrope "yarn" */
        return diag_set(err, ERR_BAD_MODEL,
                        "rope_scaling is not supported under phi3, where it means longrope");
    TRY(stack_read_window(config, 0, &s, err));
    return stack_build(config, &s, out, err);
}

const model_family phi3_family = {"phi3", "Phi3ForCausalLM", read_config, .names = names};
