/* gpt-oss: biases throughout, attention sinks, a window in every other layer, and experts whose
 * gates are clamped. */
#include "engine/model/families/rope_settings.h"
#include "engine/model/families/stack.h"

static const tensor_name names[] = {
    {"attention.sinks", "self_attn.sinks", STORED_ALONE},
    {"experts.router", "mlp.router", STORED_MODULE},
    {"experts.gate", "mlp.experts.gate_up_proj", STORED_WOVEN},
    {"experts.up", "mlp.experts.gate_up_proj", STORED_WOVEN},
    {"experts.down", "mlp.experts.down_proj", STORED_WOVEN},
    {0},
};

static status read_rope(const json_t *config, stack *s, diag *err)
{
    json_t *settings = stack_rope_settings(config);
    rope_spec *r = &s->attention.rope;
    TRY(stack_read_rope(config, settings, s, err));
    if (!settings)
        *r = (rope_spec){ROPE_YARN,       .theta = r->theta,
                         .factor = 32,    .original_positions = 4096,
                         .beta_fast = 32, .beta_slow = 1};
    return rope_settings_refuse_ratio(settings, r, err);
}

static status read_config(const json_t *config, arch *out, diag *err)
{
    stack s = {.max_positions = 131072,
               .eps = 1e-5,
               .attention = {.heads = 64,
                             .kv_heads = 8,
                             .head_dim = 64,
                             .qkv_bias = true,
                             .out_bias = true,
                             .rope.theta = 150000,
                             .sinks = true},
               .mlp.width = 2880,
               .window = 128,
               .experts = {.count = 128,
                           .chosen = 4,
                           .renormalise = true,
                           .activation = MLP_GATED_CLAMPED,
                           .bias = true},
               .layers = 36,
               .hidden = 2880,
               .vocab = 201088};
    double limit = 7, slope = 1.702;
    TRY(stack_read_shape(config, &s, err));
    TRY(read_rope(config, &s, err));
    TRY(stack_read_attention_bias(config, &s, err));
    TRY(stack_read_window(config, 0, &s, err));
    stack_slide_all_but(&s, 2);
    TRY(stack_read_experts(config, &s, err));
    TRY(config_real(config, "swiglu_limit", &limit, err));
    TRY(config_real(config, "swiglu_alpha", &slope, err));
    s.experts.width = s.mlp.width;
    s.experts.limit = (float)limit;
    s.experts.slope = (float)slope;
    return stack_build(config, &s, out, err);
}

const model_family gpt_oss_family = {"gpt_oss", "GptOssForCausalLM",    read_config,
                                     names,     .only_generates = true, .own_key = "swiglu_limit"};
