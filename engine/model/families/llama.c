/* Llama, whose defaults and names of tensors are those of any family that gives none. */
#include "engine/model/families/stack.h"

static status read_config(const json_t *config, arch *out, diag *err)
{
    stack s = {0};
    TRY(stack_read(config, &s, err));
    TRY(stack_read_attention_bias(config, &s, err));
    TRY(config_switch(config, "mlp_bias", &s.mlp.bias, err));
    return stack_build(config, &s, out, err);
}

const model_family llama_family = {"llama", "LlamaForCausalLM", .read = read_config};
