#include "engine/model/families/decoder.h"

static status read_config(const json_t *config, arch *out, diag *err)
{
    decoder d = {.max_positions = 32768, .attention = {.kv_heads = 32, .head_dim = 128, .qk_norm = true}};
    TRY(decoder_read(config, &d, err));
    TRY(decoder_read_attention_bias(config, &d, err));
    TRY(decoder_read_late_window(config, &d, err));
    return decoder_stack(config, &d, out, err);
}

const family qwen3_family = {"qwen3", "Qwen3ForCausalLM", .read = read_config};
