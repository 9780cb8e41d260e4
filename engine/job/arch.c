#include "engine/job/arch.h"

#include <inttypes.h>
#include <string.h>

#include "base/mem.h"
#include "engine/job/arch_encoding.h"

static status check_size(const char *name, int64_t value, int64_t most, diag *err)
{
    if (value < 1 || value > most)
        return diag_set(err, ERR_BAD_MODEL, "%s is %" PRId64 ", but must be from 1 to %" PRId64,
                        name, value, most);
    return OK;
}

static status check_real(const char *name, double value, double least, double most, diag *err)
{
    if (value >= least && value <= most)
        return OK;
    return diag_set(err, ERR_BAD_MODEL, "%s is %g, but must be from %g to %g", name, value, least,
                    most);
}

static status refuse_if(bool found, const char *what, diag *err)
{
    return found ? diag_set(err, ERR_BAD_MODEL, "%s is not supported", what) : OK;
}

static status check_rope(const rope_spec *r, int32_t pairs, diag *err)
{
    if (r->kind == ROPE_NONE)
        return OK;
    TRY(check_real("rope_theta", r->theta, 2, 1e15, err));
    TRY(check_real("the count of pairs that partial_rotary_factor leaves still", r->still_pairs, 0,
                   pairs - 1, err));
    if (r->kind != ROPE_DEFAULT)
        TRY(check_real("the RoPE factor", r->factor, 1, 1e6, err));
    if (r->kind == ROPE_LLAMA3 || r->kind == ROPE_YARN)
        TRY(check_size("original_max_position_embeddings", r->original_positions, INT32_MAX, err));
    if (r->kind == ROPE_LLAMA3) {
        TRY(check_real("low_freq_factor", r->low_freq_factor, 1e-6, 1e6, err));
        TRY(check_real("high_freq_factor", r->high_freq_factor, r->low_freq_factor + 1e-6, 1e7,
                       err));
    }
    if (r->kind == ROPE_YARN) {
        TRY(check_real("beta_slow", r->beta_slow, 1e-6, 1e6, err));
        TRY(check_real("beta_fast", r->beta_fast, r->beta_slow, 1e6, err));
        TRY(check_real("attention_factor", r->attention_factor, 0, 1e3, err));
    }
    return OK;
}

static status check_attention(const attention_spec *a, diag *err)
{
    TRY(check_size("head_dim", a->head_dim, ARCH_MAX_HEAD_DIM, err));
    TRY(check_size("num_attention_heads", a->heads, ARCH_MAX_WIDTH / a->head_dim, err));
    if (a->gated)
        TRY(check_size("num_attention_heads", a->heads, ARCH_MAX_GATED_HEADS, err));
    TRY(check_size("num_key_value_heads", a->kv_heads, a->heads, err));
    TRY(check_real("sliding_window", a->window, 0, INT32_MAX, err));
    if (a->scale != 0)
        TRY(check_real("attention_multiplier", a->scale, 1 / 1024.0, 1024, err));
    if (a->head_dim % 2)
        return diag_set(err, ERR_BAD_MODEL, "head_dim is %d, but %s it even", a->head_dim,
                        a->both_ways ? "the kernels need" : "RoPE needs");
    if (a->unturned < 0 || a->unturned >= a->head_dim || a->unturned % 2)
        return diag_set(err, ERR_BAD_MODEL,
                        "partial_rotary_factor must leave RoPE an even count of a head's %d "
                        "elements, and at least 2",
                        a->head_dim);
    if (a->heads % a->kv_heads)
        return diag_set(err, ERR_BAD_MODEL,
                        "num_attention_heads (%d) is no multiple of num_key_value_heads (%d)",
                        a->heads, a->kv_heads);
    if (a->growth != 0 || a->growth_span) {
        TRY(check_real("llama_4_scaling_beta", a->growth, 1e-6, 16, err));
        TRY(check_size("the span of the queries' growth", a->growth_span, INT32_MAX, err));
    }
    return check_rope(&a->rope, (a->head_dim - a->unturned) / 2, err);
}

static status check_delta_dim(const char *name, int32_t dim, diag *err)
{
    if (dim == 32 || dim == 64 || dim == 128)
        return OK;
    return diag_set(err, ERR_BAD_MODEL, "%s is %d, but must be 32, 64 or 128", name, dim);
}

static status check_delta(const delta_spec *d, diag *err)
{
    TRY(check_delta_dim("linear_key_head_dim", d->key_dim, err));
    TRY(check_delta_dim("linear_value_head_dim", d->value_dim, err));
    TRY(check_size("linear_num_value_heads", d->value_heads, ARCH_MAX_DELTA_HEADS, err));
    TRY(check_size("linear_num_key_heads", d->key_heads, d->value_heads, err));
    if (d->value_heads % d->key_heads)
        return diag_set(err, ERR_BAD_MODEL,
                        "linear_num_value_heads (%d) is no multiple of linear_num_key_heads (%d)",
                        d->value_heads, d->key_heads);
    return OK;
}

static status check_experts_gate(const experts_spec *e, diag *err)
{
    TRY(refuse_if(e->activation == MLP_GELU, "an expert with no gate", err));
    if (e->activation != MLP_GATED_CLAMPED)
        return refuse_if(e->limit != 0 || e->slope != 0,
                         "a limit or a slope on a gate that is not clamped", err);
    TRY(check_real("swiglu_limit", e->limit, 1e-6, 1e6, err));
    return check_real("the slope of a clamped gate", e->slope, 1e-6, 1e6, err);
}

static status check_experts(const experts_spec *e, diag *err)
{
    TRY(check_size("the number of experts", e->count, ARCH_MAX_EXPERTS, err));
    TRY(check_size("num_experts_per_tok", e->chosen, MIN(e->count, ARCH_MAX_CHOSEN_EXPERTS), err));
    TRY(check_size("an expert's intermediate size", e->width, ARCH_MAX_WIDTH, err));
    TRY(check_real("shared_expert_intermediate_size", e->shared_width, 0, ARCH_MAX_WIDTH, err));
    TRY(check_real("intermediate_size", e->beside_width, 0, ARCH_MAX_WIDTH, err));
    if (e->router_gain != 0)
        TRY(check_real("the router's gain", e->router_gain, 1e-6, 1e6, err));
    TRY(refuse_if(e->shared_width &&
                      (e->bias || e->expert_gains || e->router_gain != 0 || e->beside_width),
                  "a shared expert with bias, expert_gains, router_gain or beside_width", err));
    return check_experts_gate(e, err);
}

static status check_step(norm_spec norm, const char *gain_name, float gain, diag *err)
{
    TRY(check_real(norm.centred ? "layer_norm_eps" : "rms_norm_eps", norm.eps, 0, 1, err));
    return check_real(gain_name, gain, 1e-6, 1e6, err);
}

static status check_ending(const block_spec *b, diag *err)
{
    if (b->normed_after)
        return refuse_if(b->gain != 1, "normed_after with a gain", err);
    return refuse_if(b->rescaled || (b->type == BLOCK_EXPERTS && b->experts.beside_width),
                     "rescaled or beside_width without normed_after", err);
}

static status check_block(const block_spec *b, diag *err)
{
    TRY(check_step(b->norm, "residual_multiplier", b->gain, err));
    TRY(check_ending(b, err));
    if (b->type == BLOCK_ATTENTION)
        return check_attention(&b->attention, err);
    if (b->type == BLOCK_DELTA_NET)
        return check_delta(&b->delta, err);
    if (b->type == BLOCK_EXPERTS)
        return check_experts(&b->experts, err);
    TRY(refuse_if(b->mlp.activation == MLP_GATED_CLAMPED, "a clamped gate outside experts", err));
    return check_size("intermediate_size", b->mlp.width, ARCH_MAX_WIDTH, err);
}

static status check_norm(const arch *a, norm_spec norm, diag *err)
{
    TRY(refuse_if(norm.centred && !arch_is_encoder(a), "a centred norm outside an encoder", err));
    return refuse_if(norm.centred && norm.plus_one, "a centred norm with plus_one", err);
}

/* Of what a block may have only in some kinds of model. */
static status check_place(const arch *a, const block_spec *b, diag *err)
{
    const attention_spec *at = b->type == BLOCK_ATTENTION ? &b->attention : NULL;
    TRY(check_norm(a, b->norm, err));
    TRY(refuse_if(b->type == BLOCK_DELTA_NET && arch_pools(a), "pooling after DeltaNet", err));
    TRY(refuse_if(at && at->both_ways != arch_is_encoder(a),
                  "attention both ways in only some blocks", err));
    if (!arch_is_encoder(a))
        return refuse_if(b->keeps_norm || (b->type == BLOCK_MLP && b->mlp.activation == MLP_GELU),
                         "keeps_norm or GELU outside an encoder", err);
    TRY(refuse_if(b->type == BLOCK_EXPERTS, "an encoder with experts", err));
    TRY(refuse_if(b->normed_after, "an encoder with normed_after", err));
    TRY(refuse_if(at && (at->v_norm || at->values_from_keys || at->sinks || at->growth_span),
                  "attention both ways with v_norm, values_from_keys, sinks or growth", err));
    return refuse_if(at && (at->window || at->gated || at->qk_norm),
                     "attention both ways with a window, a gate or qk_norm", err);
}

static status check_added(const arch *a, diag *err)
{
    const added_tables *t = &a->added;
    TRY(check_real("type_vocab_size", t->parts, 0, ARCH_MAX_VOCAB, err));
    TRY(check_real("the count of embedded positions", t->positions, 0, ARCH_MAX_POSITIONS, err));
    TRY(check_real("the first position's row", t->first_position, 0,
                   t->positions ? t->positions - a->max_positions : 0, err));
    return refuse_if((t->parts || t->positions) && !arch_is_encoder(a),
                     "a table of parts or positions outside an encoder", err);
}

static status check_head(const arch *a, diag *err)
{
    const head_spec *h = &a->head;
    TRY(check_norm(a, h->norm, err));
    TRY(refuse_if(arch_is_encoder(a) && !arch_pools(a), "an encoder that gives logits", err));
    TRY(refuse_if(h->pooling == POOL_FIRST && !arch_is_encoder(a),
                  "pooling a decoder's first token", err));
    if (h->cap != 0)
        TRY(check_real("final_logit_softcapping", h->cap, 1e-6, 1e6, err));
    return check_step(h->norm, "1 / logits_scaling", arch_pools(a) ? 1 : h->gain, err);
}

status arch_check_layers(int32_t layers, diag *err)
{
    return check_size("num_hidden_layers", layers, ARCH_MAX_LAYERS, err);
}

status arch_check(const arch *a, diag *err)
{
    TRY(check_size("hidden_size", a->hidden, ARCH_MAX_WIDTH, err));
    TRY(check_size("vocab_size", a->vocab, ARCH_MAX_VOCAB, err));
    TRY(check_size("max_position_embeddings", a->max_positions, ARCH_MAX_POSITIONS, err));
    if (a->vocab < 2)
        return diag_set(err, ERR_BAD_MODEL, "vocab_size must be at least 2");
    TRY(check_real("embedding_multiplier", a->embedding_gain, 1e-6, 1e6, err));
    for (size_t i = 0; i < a->kinds.n; i++)
        TRY(check_block(&a->kinds.at[i], err));
    for (size_t i = 0; i < a->blocks.n; i++)
        TRY(check_real("a block's kind", a->blocks.at[i], 0, (double)a->kinds.n - 1, err));
    if (!arch_first(a, BLOCK_ATTENTION))
        return diag_set(err, ERR_BAD_MODEL, "there is no block of attention");
    for (size_t i = 0; i < a->kinds.n; i++)
        TRY(check_place(a, &a->kinds.at[i], err));
    TRY(check_added(a, err));
    return check_head(a, err);
}

bool arch_is_encoder(const arch *a)
{
    const block_spec *first = arch_first(a, BLOCK_ATTENTION);
    return first && first->attention.both_ways;
}

bool arch_takes_whole_prompts(const arch *a)
{
    return arch_pools(a) && (a->head.pooling == POOL_MEAN || arch_is_encoder(a));
}

/* Padding may differ between equal values, but seldom does. */
static bool is_same(const codec *c, const void *a, const void *b, size_t size)
{
    return memcmp(a, b, size) == 0 || !codec_differs(c, a, b);
}

status arch_add(arch *a, const block_spec *b, diag *err)
{
    size_t kind = 0;
    while (kind < a->kinds.n && (a->kinds.at[kind].type != b->type ||
                                 !is_same(&block_codec, &a->kinds.at[kind], b, sizeof *b)))
        kind++;
    if (kind == ARCH_MAX_KINDS || a->blocks.n == ARCH_MAX_BLOCKS)
        return diag_set(err, ERR_BAD_MODEL, "a model may have %d blocks, of %d kinds",
                        ARCH_MAX_BLOCKS, ARCH_MAX_KINDS);
    if (kind == a->kinds.n)
        memcpy(&a->kinds.at[a->kinds.n++], b, sizeof *b);
    a->blocks.at[a->blocks.n++] = (int32_t)kind;
    return OK;
}

const block_spec *arch_first(const arch *a, block_type type)
{
    for (size_t i = 0; i < a->blocks.n; i++)
        if (arch_block(a, i)->type == type)
            return arch_block(a, i);
    return NULL;
}

bool arch_equal(const arch *a, const arch *b)
{
    return is_same(&arch_codec, a, b, sizeof *a);
}
