/* Ministral 3 and Devstral 2: Mistral, with queries that grow with their position, and with YaRN's
 * attention_factor as a ratio. */
#include "engine/model/families/rope_settings.h"
#include "engine/model/families/stack.h"
#include "kernels_invariant/math/elementary.h"

static double mscale_of(const json_t *settings, const char *key, double factor)
{
    return factor <= 1 ? 1
                       : 0.1 * json_number_value(json_member(settings, key)) * log_f64(factor) + 1;
}

static status read_rope(const json_t *config, stack *s, diag *err)
{
    json_t *settings = stack_rope_settings(config);
    attention_spec *a = &s->attention;
    TRY(stack_read_rope(config, settings, s, err));
    if (!settings) {
        a->rope = (rope_spec){
            ROPE_YARN,       .theta = 1e6,   .factor = 16,          .original_positions = 16384,
            .beta_fast = 32, .beta_slow = 1, .attention_factor = 1, .truncate = true};
        a->growth = 0.1;
        a->growth_span = a->rope.original_positions;
        return OK;
    }
    if (rope_settings_have_ratio(settings, &a->rope)) {
        a->rope.attention_factor = mscale_of(settings, "mscale", a->rope.factor) /
                                   mscale_of(settings, "mscale_all_dim", a->rope.factor);
        if (!(a->rope.attention_factor > 0))
            return diag_set(err, ERR_BAD_MODEL, "mscale and mscale_all_dim must be above 0");
    }
    if (!config_is_set(settings, "llama_4_scaling_beta"))
        return OK;
    TRY(config_real(settings, "llama_4_scaling_beta", &a->growth, err));
    if ((a->growth_span = a->rope.original_positions))
        return OK;
    return config_require_size(settings, "original_max_position_embeddings", &a->growth_span, err);
}

static status read_config(const json_t *config, arch *out, diag *err)
{
    stack s = {.max_positions = 262144,
               .eps = 1e-5,
               .attention = {.heads = 32, .kv_heads = 8, .head_dim = 128},
               .mlp.width = 14336,
               .layers = 34,
               .hidden = 4096,
               .vocab = 131072};
    TRY(stack_read_shape(config, &s, err));
    TRY(read_rope(config, &s, err));
    TRY(stack_read_window(config, 0, &s, err));
    return stack_build(config, &s, out, err);
}

const model_family ministral3_family = {"ministral3",
                                        "Ministral3ForCausalLM",
                                        read_config,
                                        .outer_type = "mistral3",
                                        .outer_class = "Mistral3ForConditionalGeneration",
                                        .usual_inner_type = "mistral",
                                        .only_generates = true};
