/* Llama, with constant factors on the embedding, the scores, each block's output and the logits. */
#include "engine/model/families/dense.h"

static status read_config(const json_t *config, arch *out, diag *err)
{
    dense d = {.attention.scale = 1};
    double logits_scaling = 1;
    TRY(dense_read(config, &d, err));
    TRY(dense_read_attention_bias(config, &d, err));
    TRY(config_switch(config, "mlp_bias", &d.mlp.bias, err));
    TRY(config_real(config, "embedding_multiplier", &d.embedding_gain, err));
    TRY(config_real(config, "attention_multiplier", &d.attention.scale, err));
    TRY(config_real(config, "residual_multiplier", &d.block_gain, err));
    TRY(config_real(config, "logits_scaling", &logits_scaling, err));
    if (d.attention.scale == 0) /* which would stand for the usual scale */
        return diag_set(err, ERR_BAD_MODEL, "attention_multiplier must be above 0");
    d.logit_gain = 1 / logits_scaling;
    return dense_stack(config, &d, out, err);
}

const model_family granite_family = {"granite", "GraniteForCausalLM", .read = read_config};
