#include "engine/model/stored_names.h"

#include <stdio.h>

#include "engine/model/module.h"

#define PLAIN_ROOT "model."
#define INNER_ROOT "model.language_model."

/* Llama's, and Qwen's for the blocks that Llama lacks. */
static const tensor_name usual_names[] = {
    {"embedding", "model.embed_tokens", STORED_MODULE},
    {"attention.norm", "input_layernorm", STORED_MODULE},
    {"attention.q", "self_attn.q_proj", STORED_MODULE},
    {"attention.gate", "self_attn.q_proj", STORED_MODULE},
    {"attention.k", "self_attn.k_proj", STORED_MODULE},
    {"attention.v", "self_attn.v_proj", STORED_MODULE},
    {"attention.q_norm", "self_attn.q_norm", STORED_MODULE},
    {"attention.k_norm", "self_attn.k_norm", STORED_MODULE},
    {"attention.out", "self_attn.o_proj", STORED_MODULE},
    {"delta_net.norm", "input_layernorm", STORED_MODULE},
    {"delta_net.qkv", "linear_attn.in_proj_qkv", STORED_MODULE},
    {"delta_net.z", "linear_attn.in_proj_z", STORED_MODULE},
    {"delta_net.a", "linear_attn.in_proj_a", STORED_MODULE},
    {"delta_net.b", "linear_attn.in_proj_b", STORED_MODULE},
    {"delta_net.taps", "linear_attn.conv1d", STORED_MODULE},
    {"delta_net.log_decay", "linear_attn.A_log", STORED_ALONE},
    {"delta_net.step_bias", "linear_attn.dt_bias", STORED_ALONE},
    {"delta_net.out_norm", "linear_attn.norm", STORED_MODULE},
    {"delta_net.out", "linear_attn.out_proj", STORED_MODULE},
    {"mlp.norm", "post_attention_layernorm", STORED_MODULE},
    {"mlp.gate", "mlp.gate_proj", STORED_MODULE},
    {"mlp.up", "mlp.up_proj", STORED_MODULE},
    {"mlp.down", "mlp.down_proj", STORED_MODULE},
    {"experts.norm", "post_attention_layernorm", STORED_MODULE},
    {"experts.router", "mlp.gate", STORED_MODULE},
    {"experts.shared_router", "mlp.shared_expert_gate", STORED_MODULE},
    {"experts.shared_gate", "mlp.shared_expert.gate_proj", STORED_MODULE},
    {"experts.shared_up", "mlp.shared_expert.up_proj", STORED_MODULE},
    {"experts.shared_down", "mlp.shared_expert.down_proj", STORED_MODULE},
    {"experts.gate", "mlp.experts.#.gate_proj", STORED_EACH},
    {"experts.gate", "mlp.experts.gate_up_proj", STORED_FUSED},
    {"experts.up", "mlp.experts.#.up_proj", STORED_EACH},
    {"experts.up", "mlp.experts.gate_up_proj", STORED_FUSED},
    {"experts.down", "mlp.experts.#.down_proj", STORED_EACH},
    {"experts.down", "mlp.experts.down_proj", STORED_FUSED},
    {"head.norm", "model.norm", STORED_MODULE},
    {"head", "lm_head", STORED_MODULE},
    {0},
};

static const tensor_name *look_up(const tensor_name *table, const char *name)
{
    while (table && table->name && strcmp(table->name, name) != 0)
        table++;
    return table && table->name ? table : NULL;
}

/* The config does not tell: tools save the text model alone under either. */
static const char *root_of(const shards *set, const model_family *f)
{
    size_t i = f->outer_type ? shards_place(set, INNER_ROOT) : set->by_name.n;
    bool inner = i < set->by_name.n &&
                 span_starts_with(span_of(set->by_name.at[i]->stored->name), span_of(INNER_ROOT));
    return inner ? INNER_ROOT : PLAIN_ROOT;
}

static const char *ending_of(const tensor *t, stored_form form)
{
    return form == STORED_ALONE || form == STORED_FUSED ? NULL
           : t->kind == TENSOR_BIAS                     ? "bias"
                                                        : "weight";
}

/* A layer is two blocks. */
static stored_place place_by(const shards *set, const char *root, const tensor_name *way,
                             const tensor *t)
{
    stored_place p = {.form = way->form};
    const char *name = way->stored, *mark = strchr(name, '#');
    if (mark)
        snprintf(p.stem, sizeof p.stem, "%slayers.%d.%.*s%d%s", root, t->block / 2,
                 (int)(mark - name), name, t->member, mark + 1);
    else if (t->block != NO_BLOCK)
        snprintf(p.stem, sizeof p.stem, "%slayers.%d.%s", root, t->block / 2, name);
    else if (span_starts_with(span_of(name), span_of(PLAIN_ROOT)))
        snprintf(p.stem, sizeof p.stem, "%s%s", root, name + strlen(PLAIN_ROOT));
    else
        snprintf(p.stem, sizeof p.stem, "%s", name);
    const char *ending = ending_of(t, p.form);
    p.values = ending && t->kind != TENSOR_BIAS ? module_values(set, p.stem)
                                                : shards_find(set, p.stem, ending);
    return p;
}

status stored_place_of(const shards *set, const model_family *f, const tensor *t, stored_place *out,
                       diag *err)
{
    const char *root = root_of(set, f);
    const tensor_name *own = look_up(f->names, t->name);
    const tensor_name *way = own ? own : look_up(usual_names, t->name);
    stored_place last = *out = place_by(set, root, way, t);
    while ((way = look_up(way + 1, t->name))) {
        last = place_by(set, root, way, t);
        if (last.values && out->values)
            return shards_blame(set, last.values, err, "and %s are two forms of the same weights",
                                out->values->stored->name);
        if (last.values)
            *out = last;
    }
    if (out->values)
        return OK;
    shards_missing(set, out->stem, ending_of(t, out->form), err);
    if (last.form != STORED_FUSED)
        return ERR_BAD_MODEL;
    diag first = *err;
    return diag_set(err, ERR_BAD_MODEL, "%s, and there is no %s in its place", first.message,
                    last.stem);
}
