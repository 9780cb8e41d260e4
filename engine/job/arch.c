#include "engine/job/arch.h"

#include <inttypes.h>
#include <string.h>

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

static status check_rope(const rope_spec *r, diag *err)
{
    TRY(check_real("rope_theta", r->theta, 2, 1e15, err));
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

status arch_check(const arch *a, diag *err)
{
    TRY(check_size("num_hidden_layers", a->layers, ARCH_MAX_LAYERS, err));
    TRY(check_size("hidden_size", a->hidden, ARCH_MAX_WIDTH, err));
    TRY(check_size("intermediate_size", a->mlp, ARCH_MAX_WIDTH, err));
    TRY(check_size("vocab_size", a->vocab, ARCH_MAX_VOCAB, err));
    TRY(check_size("max_position_embeddings", a->max_positions, ARCH_MAX_POSITIONS, err));
    TRY(check_size("head_dim", a->head_dim, ARCH_MAX_HEAD_DIM, err));
    TRY(check_size("num_attention_heads", a->heads, ARCH_MAX_WIDTH / a->head_dim, err));
    TRY(check_size("num_key_value_heads", a->kv_heads, a->heads, err));
    TRY(check_real("rms_norm_eps", a->norm_eps, 0, 1, err));
    TRY(check_real("sliding_window", a->window, 0, INT32_MAX, err));
    if (a->vocab < 2)
        return diag_set(err, ERR_BAD_MODEL, "vocab_size must be at least 2");
    if (a->head_dim % 2)
        return diag_set(err, ERR_BAD_MODEL, "head_dim is %d, but RoPE needs it even", a->head_dim);
    if (a->heads % a->kv_heads)
        return diag_set(err, ERR_BAD_MODEL,
                        "num_attention_heads (%d) is no multiple of num_key_value_heads (%d)",
                        a->heads, a->kv_heads);
    return check_rope(&a->rope, err);
}

static bool rope_equal(const rope_spec *a, const rope_spec *b)
{
    return a->kind == b->kind && a->theta == b->theta && a->factor == b->factor &&
           a->original_positions == b->original_positions &&
           a->low_freq_factor == b->low_freq_factor && a->high_freq_factor == b->high_freq_factor &&
           a->beta_fast == b->beta_fast && a->beta_slow == b->beta_slow &&
           a->attention_factor == b->attention_factor && a->truncate == b->truncate;
}

bool arch_equal(const arch *a, const arch *b)
{
    return a->layers == b->layers && a->hidden == b->hidden && a->mlp == b->mlp &&
           a->vocab == b->vocab && a->max_positions == b->max_positions && a->heads == b->heads &&
           a->kv_heads == b->kv_heads && a->head_dim == b->head_dim && a->norm_eps == b->norm_eps &&
           a->tied == b->tied && a->qkv_bias == b->qkv_bias && a->out_bias == b->out_bias &&
           a->mlp_bias == b->mlp_bias && a->qk_norm == b->qk_norm &&
           rope_equal(&a->rope, &b->rope) && a->window == b->window &&
           memcmp(a->slides, b->slides, sizeof a->slides) == 0;
}
