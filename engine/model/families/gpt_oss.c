/* gpt-oss: biases throughout, attention sinks, a window in every other layer, and experts whose
 * gates are clamped. */
#include "engine/model/families/dense.h"
#include "engine/model/families/rope_settings.h"

static const tensor_name names[] = {
    {"attention.sinks", "self_attn.sinks", STORED_ALONE},
    {"experts.router", "mlp.router", STORED_MODULE},
    {"experts.gate", "mlp.experts.gate_up_proj", STORED_WOVEN},
    {"experts.up", "mlp.experts.gate_up_proj", STORED_WOVEN},
    {"experts.down", "mlp.experts.down_proj", STORED_WOVEN},
    {0},
};

static status read_rope(const json_t *config, dense *d, diag *err)
{
    json_t *settings = dense_rope_settings(config);
    rope_spec *r = &d->attention.rope;
    TRY(dense_read_rope(config, settings, d, err));
    if (!settings)
        *r = (rope_spec){ROPE_YARN, r->theta, 32, 4096, .beta_fast = 32, .beta_slow = 1};
    return rope_settings_refuse_ratio(settings, r, err);
}

static status read_config(const json_t *config, arch *out, diag *err)
{
    dense d = {
        .max_positions = 131072,
        .eps = 1e-5,
        .attention = {64, 8, 64, .qkv_bias = true, .out_bias = true, .rope.theta = 150000,
                      .sinks = true},
        .mlp.width = 2880,
        .window = 128,
        .experts = {128, 4, .renormalise = true, .activation = MLP_GATED_CLAMPED, .bias = true},
        .layers = 36,
        .hidden = 2880,
        .vocab = 201088};
    double limit = 7, slope = 1.702;
    TRY(dense_read_shape(config, &d, err));
    TRY(read_rope(config, &d, err));
    TRY(dense_read_attention_bias(config, &d, err));
    TRY(dense_read_window(config, 0, &d, err));
    dense_slide_all_but(&d, 2);
    TRY(dense_read_experts(config, &d, err));
    TRY(config_real(config, "swiglu_limit", &limit, err));
    TRY(config_real(config, "swiglu_alpha", &slope, err));
    d.experts.width = d.mlp.width;
    d.experts.limit = (float)limit;
    d.experts.slope = (float)slope;
    return dense_stack(config, &d, out, err);
}

const model_family gpt_oss_family = {"gpt_oss", "GptOssForCausalLM",    read_config,
                                     names,     .only_generates = true, .own_key = "swiglu_limit"};
