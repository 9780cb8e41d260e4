#include "engine/model/families/dense.h"

static status read_config(const json_t *config, arch *out, diag *err)
{
    dense d = {.max_positions = 32768, .attention = {.kv_heads = 32, .qkv_bias = true}};
    TRY(dense_read(config, &d, err));
    TRY(dense_read_late_window(config, &d, err));
    return dense_stack(config, &d, out, err);
}

const model_family qwen2_family = {"qwen2", "Qwen2ForCausalLM", .read = read_config};
