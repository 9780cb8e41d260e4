#include "engine/model/families/dense.h"

const tensor_name llama_names[] = {
    {"embedding", "model.embed_tokens"},
    {"attention.norm", "input_layernorm"},
    {"attention.q", "self_attn.q_proj"},
    {"attention.k", "self_attn.k_proj"},
    {"attention.v", "self_attn.v_proj"},
    {"attention.q_norm", "self_attn.q_norm"},
    {"attention.k_norm", "self_attn.k_norm"},
    {"attention.out", "self_attn.o_proj"},
    {"mlp.norm", "post_attention_layernorm"},
    {"mlp.gate", "mlp.gate_proj"},
    {"mlp.up", "mlp.up_proj"},
    {"mlp.down", "mlp.down_proj"},
    {"head.norm", "model.norm"},
    {"head", "lm_head"},
    {0},
};

static status read_config(const json_t *config, arch *out, diag *err)
{
    dense d = {0};
    TRY(dense_read(config, &d, err));
    TRY(dense_read_attention_bias(config, &d, err));
    TRY(config_switch(config, "mlp_bias", &d.mlp.bias, err));
    return dense_stack(config, &d, out, err);
}

const model_family llama_family = {"llama", "LlamaForCausalLM", .read = read_config};
