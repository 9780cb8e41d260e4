/* Llama, with constant factors on the embedding, the scores, each block's output and the logits. */
#include "engine/model/families/stack.h"

static status read_config(const json_t *config, arch *out, diag *err)
{
    stack s = {.attention.scale = 1};
    double logits_scaling = 1;
    TRY(stack_read(config, &s, err));
    TRY(stack_read_attention_bias(config, &s, err));
    TRY(config_switch(config, "mlp_bias", &s.mlp.bias, err));
    TRY(config_real(config, "embedding_multiplier", &s.embedding_gain, err));
    TRY(config_real(config, "attention_multiplier", &s.attention.scale, err));
    TRY(config_real(config, "residual_multiplier", &s.block_gain, err));
    TRY(config_real(config, "logits_scaling", &logits_scaling, err));
    if (s.attention.scale == 0) /* which would stand for the usual scale */
        return diag_set(err, ERR_BAD_MODEL, "attention_multiplier must be above 0");
    s.logit_gain = 1 / logits_scaling;
    return stack_build(config, &s, out, err);
}

const model_family granite_family = {"granite", "GraniteForCausalLM", .read = read_config};
