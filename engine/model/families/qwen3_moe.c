/* Qwen3, with experts in place of some or all of its MLPs. */
#include "engine/model/families/stack.h"

static status read_sparse_layers(const json_t *config, stack *s, diag *err)
{
    int32_t step = 1;
    TRY(config_size(config, "decoder_sparse_step", &step, err));
    if (!step)
        return diag_set(err, ERR_BAD_MODEL, "decoder_sparse_step must be at least 1");
    for (int32_t layer = 0; layer < s->layers; layer++)
        s->sparse[layer] = s->experts.count && (layer + 1) % step == 0;
    const json_t *listed = json_member(config, "mlp_only_layers");
    size_t n = 0;
    for (int64_t layer; json_whole(json_array_get(listed, n), &layer); n++)
        if (layer >= 0 && layer < s->layers)
            s->sparse[layer] = false;
    if (listed && (!json_is_array(listed) || n < json_array_size(listed)))
        return diag_set(err, ERR_BAD_MODEL, "mlp_only_layers must be a list of layers' numbers");
    return OK;
}

static status read_config(const json_t *config, arch *out, diag *err)
{
    stack s = {.max_positions = 32768,
               .attention = {.kv_heads = 4, .qk_norm = true},
               .mlp.width = 6144,
               .experts = {.count = 128, .chosen = 8, .width = 768}};
    bool slides = false;
    TRY(stack_read(config, &s, err));
    TRY(stack_read_attention_bias(config, &s, err));
    TRY(config_switch(config, "use_sliding_window", &slides, err));
    if (slides) { /* in every layer, whatever max_window_layers says */
        s.window = 4096;
        TRY(stack_read_window(config, 0, &s, err));
    }
    TRY(stack_read_experts(config, &s, err));
    TRY(config_size(config, "moe_intermediate_size", &s.experts.width, err));
    TRY(config_switch(config, "norm_topk_prob", &s.experts.renormalise, err));
    TRY(read_sparse_layers(config, &s, err));
    return stack_build(config, &s, out, err);
}

const model_family qwen3_moe_family = {"qwen3_moe", "Qwen3MoeForCausalLM", .read = read_config};
