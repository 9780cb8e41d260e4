/* Mistral, with experts in place of every MLP. */
#include "engine/model/families/stack.h"

/* As Mistral published it, and then as transformers 5 may save it. */
static const tensor_name names[] = {
    {"experts.router", "block_sparse_moe.gate", STORED_MODULE},
    {"experts.router", "mlp.gate", STORED_MODULE},
    {"experts.gate", "block_sparse_moe.experts.#.w1", STORED_EACH},
    {"experts.gate", "mlp.experts.#.gate_proj", STORED_EACH},
    {"experts.gate", "block_sparse_moe.experts.gate_up_proj", STORED_FUSED},
    {"experts.gate", "mlp.experts.gate_up_proj", STORED_FUSED},
    {"experts.up", "block_sparse_moe.experts.#.w3", STORED_EACH},
    {"experts.up", "mlp.experts.#.up_proj", STORED_EACH},
    {"experts.up", "block_sparse_moe.experts.gate_up_proj", STORED_FUSED},
    {"experts.up", "mlp.experts.gate_up_proj", STORED_FUSED},
    {"experts.down", "block_sparse_moe.experts.#.w2", STORED_EACH},
    {"experts.down", "mlp.experts.#.down_proj", STORED_EACH},
    {"experts.down", "block_sparse_moe.experts.down_proj", STORED_FUSED},
    {"experts.down", "mlp.experts.down_proj", STORED_FUSED},
    {0},
};

static status read_config(const json_t *config, arch *out, diag *err)
{
    stack s = {.max_positions = 131072,
               .eps = 1e-5,
               .attention = {.kv_heads = 8, .rope.theta = 1e6},
               .mlp.width = 14336,
               .experts = {.count = 8, .chosen = 2, .renormalise = true}};
    TRY(stack_read(config, &s, err));
    TRY(stack_read_window(config, 0, &s, err));
    TRY(stack_read_experts(config, &s, err));
    s.experts.width = s.mlp.width;
    return stack_build(config, &s, out, err);
}

const model_family mixtral_family = {"mixtral", "MixtralForCausalLM", read_config, .names = names};
