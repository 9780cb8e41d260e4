#include "engine/model/stored_names.h"

#include <stdio.h>

#include "engine/model/module.h"

#define PLAIN_ROOT "model."
#define INNER_ROOT "model.language_model."
#define OLD_INNER "language_model." /* which comes before the head's name too */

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
    {"head.score", "score", STORED_MODULE},
    {0},
};

static const tensor_name *look_up(const tensor_name *table, const char *name)
{
    while (table && table->name && strcmp(table->name, name) != 0)
        table++;
    return table && table->name ? table : NULL;
}

static bool has_prefix(const shards *set, const char *prefix)
{
    size_t i = shards_place(set, prefix);
    return i < set->by_name.n &&
           span_starts_with(span_of(set->by_name.at[i]->stored->name), span_of(prefix));
}

static const char *usual_root(const model_family *f)
{
    return f->encoder_root ? f->encoder_root : PLAIN_ROOT;
}

static const char *layers_of(const model_family *f)
{
    return f->encoder_root ? "encoder.layer." : "layers.";
}

bool stored_is_bare(const shards *set, const model_family *f)
{
    return !has_prefix(set, usual_root(f)) && has_prefix(set, layers_of(f));
}

/* The config does not tell: tools save a model under any of them. */
stored_naming stored_naming_of(const shards *set, const model_family *f, bool pools)
{
    if (f->outer_type && has_prefix(set, INNER_ROOT))
        return (stored_naming){f, INNER_ROOT, ""};
    if (f->outer_type && has_prefix(set, OLD_INNER PLAIN_ROOT) && !has_prefix(set, PLAIN_ROOT))
        return (stored_naming){f, OLD_INNER PLAIN_ROOT,
                               has_prefix(set, OLD_INNER "lm_head.") ? OLD_INNER : ""};
    return (stored_naming){f, pools && stored_is_bare(set, f) ? "" : usual_root(f), ""};
}

static const char *ending_of(const tensor *t, stored_form form)
{
    if (form == STORED_ALONE || form == STORED_WOVEN)
        return NULL;
    return t->kind == TENSOR_BIAS ? "bias" : form == STORED_FUSED ? NULL : "weight";
}

/* Their companions are named by an ending with no dot. */
static void find_woven(const shards *set, const tensor *t, stored_place *p)
{
    size_t n = strlen(p->stem);
    if (t->kind == TENSOR_MATRIX && p->values)
        return;
    snprintf(p->stem + n, sizeof p->stem - n, t->kind == TENSOR_BIAS ? "_bias" : "_blocks");
    p->values = shards_find(set, p->stem, NULL);
    if (t->kind == TENSOR_MATRIX)
        p->stem[n] = 0;
}

static shard_tensor *find_packed(const shards *set, const char *stem)
{
    char *name = str_format("%s_packed", stem);
    shard_tensor *found = shards_find(set, name, NULL);
    free(name);
    return found;
}

/* The first BERT checkpoints call a norm's weight gamma, and its bias beta. */
static void try_old_endings(const shards *set, const tensor *t, stored_place *p)
{
    p->values = shards_find(set, p->stem, t->kind == TENSOR_BIAS ? "beta" : "gamma");
    if (p->values)
        p->form = STORED_ALONE;
}

/* A layer is two blocks. */
static stored_place place_by(const shards *set, stored_naming naming, const tensor_name *way,
                             const tensor *t, int32_t block)
{
    int32_t layer = block / 2 - (way->form == STORED_EARLIER);
    if (layer < 0)
        way = look_up(naming.family->names, "embedding.norm");
    stored_place p = {.form = way->form};
    const char *root = naming.root, *layers = layers_of(naming.family);
    const char *name = way->stored, *mark = strchr(name, '#');
    if (mark)
        snprintf(p.stem, sizeof p.stem, "%s%s%d.%.*s%d%s", root, layers, layer, (int)(mark - name),
                 name, t->member, mark + 1);
    else if (span_starts_with(span_of(name), span_of(PLAIN_ROOT)))
        snprintf(p.stem, sizeof p.stem, "%s%s", root, name + strlen(PLAIN_ROOT));
    else if (t->block != NO_BLOCK || way->form == STORED_EARLIER)
        snprintf(p.stem, sizeof p.stem, "%s%s%d.%s", root, layers, layer, name);
    else
        snprintf(p.stem, sizeof p.stem, "%s%s", naming.head_root, name);
    const char *ending = ending_of(t, p.form);
    p.values = ending && t->kind != TENSOR_BIAS ? module_values(set, p.stem)
                                                : shards_find(set, p.stem, ending);
    if (p.form == STORED_WOVEN)
        find_woven(set, t, &p);
    if (p.form == STORED_FUSED && t->kind == TENSOR_MATRIX && !p.values)
        p.values = find_packed(set, p.stem);
    if (!p.values && t->array && naming.family->encoder_root)
        try_old_endings(set, t, &p);
    return p;
}

status stored_place_of(const shards *set, stored_naming naming, const tensor *t, int32_t block,
                       stored_place *out, diag *err)
{
    const tensor_name *own = look_up(naming.family->names, t->name);
    const tensor_name *way = own ? own : look_up(usual_names, t->name);
    if (!way) { /* a receipt's job may ask for what no such model has */
        *out = (stored_place){0};
        return diag_set(err, ERR_BAD_MODEL, "a model of the type %s has no tensor for %s",
                        naming.family->model_type, t->name);
    }
    stored_place last = *out = place_by(set, naming, way, t, block);
    while ((way = look_up(way + 1, t->name))) {
        last = place_by(set, naming, way, t, block);
        if (last.values && out->values)
            return shards_blame(set, last.values, err, "and %s are two forms of the same weights",
                                out->values->stored->name);
        if (last.values)
            *out = last;
    }
    if (out->values)
        return OK;
    shards_missing(set, out->stem, ending_of(t, out->form), err);
    bool woven = last.form == STORED_WOVEN && t->kind == TENSOR_MATRIX;
    if (last.form != STORED_FUSED && !woven)
        return ERR_BAD_MODEL;
    diag first = *err;
    return diag_set(err, ERR_BAD_MODEL, "%s, and there is no %s%s in its place", first.message,
                    last.stem, woven ? "_blocks" : "");
}
