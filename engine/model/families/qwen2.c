#include "engine/model/families/decoder.h"

static status read_config(const json_t *config, arch *out, diag *err)
{
    decoder d = {.max_positions = 32768, .attention = {.kv_heads = 32, .qkv_bias = true}};
    TRY(decoder_read(config, &d, err));
    TRY(decoder_read_late_window(config, &d, err));
    return decoder_stack(config, &d, out, err);
}

const family qwen2_family = {"qwen2", "Qwen2ForCausalLM", .read = read_config};
