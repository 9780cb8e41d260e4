#include "engine/model/families/dense.h"

static status read_config(const json_t *config, arch *out, diag *err)
{
    dense d = {.max_positions = 131072, .attention.kv_heads = 8, .window = 4096};
    TRY(dense_read(config, &d, err));
    TRY(dense_read_window(config, 0, &d, err));
    return dense_stack(config, &d, out, err);
}

const model_family mistral_family = {"mistral",
                                     "MistralForCausalLM",
                                     read_config,
                                     .outer_type = "mistral3",
                                     .outer_class = "Mistral3ForConditionalGeneration",
                                     .usual_inner_type = "mistral"};
