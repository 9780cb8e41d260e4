/* Mistral: Llama, with no biases, and with a window in every layer or in none. */
#include "engine/model/families/stack.h"

static status read_config(const json_t *config, arch *out, diag *err)
{
    stack s = {.max_positions = 131072, .attention.kv_heads = 8, .window = 4096};
    TRY(stack_read(config, &s, err));
    TRY(stack_read_window(config, 0, &s, err));
    return stack_build(config, &s, out, err);
}

const model_family mistral_family = {"mistral",
                                     "MistralForCausalLM",
                                     read_config,
                                     .outer_type = "mistral3",
                                     .outer_class = "Mistral3ForConditionalGeneration",
                                     .usual_inner_type = "mistral"};
