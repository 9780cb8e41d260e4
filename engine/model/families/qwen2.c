/* Qwen2 and 2.5: Llama, with biases on q, k and v. Its later layers may slide. */
#include "engine/model/families/stack.h"

static status read_config(const json_t *config, arch *out, diag *err)
{
    stack s = {.max_positions = 32768, .attention = {.kv_heads = 32, .qkv_bias = true}};
    TRY(stack_read(config, &s, err));
    TRY(stack_read_late_window(config, &s, err));
    return stack_build(config, &s, out, err);
}

const model_family qwen2_family = {"qwen2", "Qwen2ForCausalLM", .read = read_config};
