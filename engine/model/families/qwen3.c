#include "engine/model/families/dense.h"

static status read_config(const json_t *config, arch *out, diag *err)
{
    dense d = {.max_positions = 32768,
               .attention = {.kv_heads = 32, .head_dim = 128, .qk_norm = true}};
    TRY(dense_read(config, &d, err));
    TRY(dense_read_attention_bias(config, &d, err));
    TRY(dense_read_late_window(config, &d, err));
    return dense_stack(config, &d, out, err);
}

const model_family qwen3_family = {"qwen3", "Qwen3ForCausalLM", .read = read_config};
