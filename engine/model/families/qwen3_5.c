/* Qwen3.5 and 3.6: most layers have Gated DeltaNet, and the rest gated attention. The larger models
 * have experts, and a shared one, in place of every MLP. */
#include "engine/model/families/stack.h"
#include "kernels_invariant/table.h"

static status read_delta_net(const json_t *config, stack *s, diag *err)
{
    int32_t taps = DELTA_TAPS, interval = 4;
    s->may_recur = true;
    s->delta = (delta_spec){.key_heads = 16, .value_heads = 32, .key_dim = 128, .value_dim = 128};
    TRY(config_size(config, "linear_num_key_heads", &s->delta.key_heads, err));
    TRY(config_size(config, "linear_num_value_heads", &s->delta.value_heads, err));
    TRY(config_size(config, "linear_key_head_dim", &s->delta.key_dim, err));
    TRY(config_size(config, "linear_value_head_dim", &s->delta.value_dim, err));
    TRY(config_size(config, "linear_conv_kernel_dim", &taps, err));
    if (taps != DELTA_TAPS)
        return diag_set(err, ERR_BAD_MODEL,
                        "linear_conv_kernel_dim of %d is not supported, only %d", taps, DELTA_TAPS);
    if (json_member(config, "layer_types"))
        return OK;
    TRY(config_size(config, "full_attention_interval", &interval, err));
    if (!interval)
        return diag_set(err, ERR_BAD_MODEL, "full_attention_interval must be at least 1");
    for (int32_t layer = 0; layer < s->layers; layer++)
        s->recurrent[layer] = (layer + 1) % interval;
    return OK;
}

static status read_mixers(const json_t *config, stack *s, diag *err)
{
    s->max_positions = 32768;
    s->turned = 0.25;
    s->attention.head_dim = 256;
    s->plus_one = s->attention.qk_norm = s->attention.gated = true;
    TRY(stack_read(config, s, err));
    TRY(stack_read_attention_bias(config, s, err));
    return read_delta_net(config, s, err);
}

static status read_dense(const json_t *config, arch *out, diag *err)
{
    stack s = {.attention.kv_heads = 4};
    TRY(read_mixers(config, &s, err));
    return stack_build(config, &s, out, err);
}

static status read_sparse(const json_t *config, arch *out, diag *err)
{
    stack s = {
        .attention.kv_heads = 2,
        .experts = {
            .count = 256, .chosen = 8, .width = 512, .renormalise = true, .shared_width = 512}};
    TRY(read_mixers(config, &s, err));
    TRY(stack_read_experts(config, &s, err));
    TRY(config_size(config, "moe_intermediate_size", &s.experts.width, err));
    TRY(config_size(config, "shared_expert_intermediate_size", &s.experts.shared_width, err));
    return stack_build(config, &s, out, err);
}

const model_family qwen3_5_family = {"qwen3_5_text",
                                     "Qwen3_5ForCausalLM",
                                     read_dense,
                                     .outer_type = "qwen3_5",
                                     .outer_class = "Qwen3_5ForConditionalGeneration",
                                     .only_generates = true};
const model_family qwen3_5_moe_family = {"qwen3_5_moe_text",
                                         "Qwen3_5MoeForCausalLM",
                                         read_sparse,
                                         .outer_type = "qwen3_5_moe",
                                         .outer_class = "Qwen3_5MoeForConditionalGeneration",
                                         .only_generates = true};
