#include "engine/model/families/decoder.h"

static status read_config(const json_t *config, arch *out, diag *err)
{
    decoder d = {.max_positions = 131072, .attention.kv_heads = 8, .window = 4096};
    TRY(decoder_read(config, &d, err));
    TRY(decoder_read_window(config, 0, &d, err));
    return decoder_stack(config, &d, out, err);
}

const family mistral_family = {"mistral", "MistralForCausalLM", .read = read_config};
