/* Llama, with no RoPE in every fourth layer. */
#include "engine/model/families/stack.h"

static status read_layers_without_rope(const json_t *config, stack *s, diag *err)
{
    const json_t *listed = json_member(config, "no_rope_layers"); /* 1 where there is RoPE */
    int32_t interval = 4;
    TRY(config_size(config, "no_rope_layer_interval", &interval, err));
    if (!listed && !interval)
        return diag_set(err, ERR_BAD_MODEL, "no_rope_layer_interval must be at least 1");
    for (int32_t layer = 0; layer < s->layers; layer++) {
        int64_t has_rope = !listed && (layer + 1) % interval;
        if (listed && !json_whole(json_array_get(listed, (size_t)layer), &has_rope))
            return diag_set(err, ERR_BAD_MODEL,
                            "no_rope_layers must have 0 or 1 for each of the %d layers", s->layers);
        s->without_rope[layer] = !has_rope;
    }
    return OK;
}

static status read_config(const json_t *config, arch *out, diag *err)
{
    stack s = {
        .max_positions = 32768, .tied = true, .attention = {.kv_heads = 4, .rope.theta = 2e6}};
    bool slides = false;
    TRY(stack_read(config, &s, err));
    TRY(stack_read_attention_bias(config, &s, err));
    TRY(config_switch(config, "mlp_bias", &s.mlp.bias, err));
    TRY(read_layers_without_rope(config, &s, err));
    TRY(config_switch(config, "use_sliding_window", &slides, err));
    if (slides)
        TRY(stack_read_window(config, 0, &s, err));
    for (int32_t layer = 0; layer < s.layers; layer++)
        s.slides[layer] &= s.without_rope[layer];
    return stack_build(config, &s, out, err);
}

const model_family smollm3_family = {"smollm3", "SmolLM3ForCausalLM", .read = read_config};
