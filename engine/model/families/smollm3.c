/* Llama, with no RoPE in every fourth layer. */
#include "engine/model/families/dense.h"

static status read_layers_without_rope(const json_t *config, dense *d, diag *err)
{
    const json_t *listed = json_member(config, "no_rope_layers"); /* 1 where there is RoPE */
    int32_t interval = 4;
    TRY(config_size(config, "no_rope_layer_interval", &interval, err));
    if (!listed && !interval)
        return diag_set(err, ERR_BAD_MODEL, "no_rope_layer_interval must be at least 1");
    for (int32_t layer = 0; layer < d->layers; layer++) {
        int64_t has_rope = !listed && (layer + 1) % interval;
        if (listed && !json_whole(json_array_get(listed, (size_t)layer), &has_rope))
            return diag_set(err, ERR_BAD_MODEL,
                            "no_rope_layers must have 0 or 1 for each of the %d layers", d->layers);
        d->without_rope[layer] = !has_rope;
    }
    return OK;
}

static status read_config(const json_t *config, arch *out, diag *err)
{
    dense d = {
        .max_positions = 32768, .tied = true, .attention = {.kv_heads = 4, .rope.theta = 2e6}};
    bool slides = false;
    TRY(dense_read(config, &d, err));
    TRY(dense_read_attention_bias(config, &d, err));
    TRY(config_switch(config, "mlp_bias", &d.mlp.bias, err));
    TRY(read_layers_without_rope(config, &d, err));
    TRY(config_switch(config, "use_sliding_window", &slides, err));
    if (slides)
        TRY(dense_read_window(config, 0, &d, err));
    for (int32_t layer = 0; layer < d.layers; layer++)
        d.slides[layer] &= d.without_rope[layer];
    return dense_stack(config, &d, out, err);
}

const model_family smollm3_family = {"smollm3", "SmolLM3ForCausalLM", .read = read_config};
