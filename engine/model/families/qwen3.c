/* Qwen3: Llama, with a norm on each head of q and k. Its later layers may slide. */
#include "engine/model/families/stack.h"

static status read_config(const json_t *config, arch *out, diag *err)
{
    stack s = {.max_positions = 32768,
               .attention = {.kv_heads = 32, .head_dim = 128, .qk_norm = true}};
    TRY(stack_read(config, &s, err));
    TRY(stack_read_attention_bias(config, &s, err));
    TRY(stack_read_late_window(config, &s, err));
    return stack_build(config, &s, out, err);
}

const model_family qwen3_family = {"qwen3", "Qwen3ForCausalLM", .read = read_config};
