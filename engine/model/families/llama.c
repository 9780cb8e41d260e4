#include "engine/model/families/dense.h"

static status read_config(const json_t *config, arch *out, diag *err)
{
    dense d = {0};
    TRY(dense_read(config, &d, err));
    TRY(dense_read_attention_bias(config, &d, err));
    TRY(config_switch(config, "mlp_bias", &d.mlp.bias, err));
    return dense_stack(config, &d, out, err);
}

const model_family llama_family = {"llama", "LlamaForCausalLM", .read = read_config};
