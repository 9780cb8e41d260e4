/* What most families share: a stack of layers, each of attention and an MLP, under the keys of
 * Llama's config. A layer may have DeltaNet for the one, or experts for the other. A family starts
 * from its defaults, calls stack_read, adds what is its own, and calls stack_build. */
#pragma once

#include "engine/model/families/family.h"

typedef struct {
    /* Defaults, where the config has none. Zeros here stand for Llama's. */
    int32_t max_positions;
    double eps;
    bool tied;
    attention_spec attention;
    mlp_spec mlp;
    int32_t window; /* of the layers that slide */
    double turned;  /* the share of a head that RoPE turns, where a config may choose it */
    bool plus_one;
    bool may_recur;
    delta_spec delta;
    experts_spec experts;          /* with these, intermediate_size may be absent */
    int32_t layers, hidden, vocab; /* with no default, the config must have these */

    /* From stack_read on. */
    double embedding_gain, block_gain, logit_gain, cap;
    bool normed_after, rescaled; /* the second only of a layer's last block */
    attention_spec sliding; /* if it has heads, it stands for `attention` in layers that slide */
    bool slides[ARCH_MAX_LAYERS], without_rope[ARCH_MAX_LAYERS];
    bool recurrent[ARCH_MAX_LAYERS], sparse[ARCH_MAX_LAYERS];
} stack;

status stack_read(const json_t *config, stack *s, diag *err);

/* Its parts, for a family that has its own rules for RoPE. The settings may be NULL. */
status stack_read_shape(const json_t *config, stack *s, diag *err);
json_t *stack_rope_settings(const json_t *config);
status stack_read_rope(const json_t *config, json_t *settings, stack *s, diag *err);

/* `attention_bias`, for all four projections. */
status stack_read_attention_bias(const json_t *config, stack *s, diag *err);

/* Makes the layers from `first` slide, unless `sliding_window` is null, or is absent and has no
 * default in s->window. */
status stack_read_window(const json_t *config, int32_t first, stack *s, diag *err);

/* Makes every layer slide but the last of each `period`. */
void stack_slide_all_but(stack *s, int32_t period);

/* Qwen's rule: `use_sliding_window`, from the layer `max_window_layers` on. */
status stack_read_late_window(const json_t *config, stack *s, diag *err);

/* The number of experts and of those chosen. Makes every layer sparse. */
status stack_read_experts(const json_t *config, stack *s, diag *err);

/* The config's `layer_types`, if it has any, decide which layers slide or are recurrent. */
status stack_read_layer_types(const json_t *config, stack *s, diag *err);

/* Reads those too, and makes two blocks of each layer. */
status stack_build(const json_t *config, stack *s, arch *out, diag *err);
