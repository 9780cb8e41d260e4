#include "engine/forward/selftest_model.h"

#include "engine/blocks/weights.h"
#include "engine/forward/selftest.h"

/* Adds what the block needs to the options. Returns whether they had another shape. */
static bool cover(const block_spec *b, selftest_options *o)
{
    selftest_options before = *o;
    o->with |= b->norm.centred || b->keeps_norm ? WITH_ENCODER : 0;
    if (b->type == BLOCK_ATTENTION) {
        o->with |= b->attention.both_ways ? WITH_ENCODER : 0;
        o->head_dim = b->attention.head_dim;
        o->group = b->attention.heads / b->attention.kv_heads;
        o->with |= b->attention.gated || b->attention.unturned ? WITH_GATE : 0;
    } else if (b->type == BLOCK_MLP) {
        o->with |= b->mlp.activation == MLP_GELU ? WITH_ENCODER : 0;
    } else if (b->type == BLOCK_DELTA_NET) {
        o->delta = (delta_shape){.key_dim = b->delta.key_dim, .value_dim = b->delta.value_dim};
        o->with |= WITH_DELTA_NET;
    } else if (b->type == BLOCK_EXPERTS) {
        o->with |= WITH_EXPERTS;
    }
    return o->head_dim != before.head_dim || o->group != before.group ||
           o->delta.key_dim != before.delta.key_dim || o->delta.value_dim != before.delta.value_dim;
}

/* One run covers a shape of each type of block, and most models have no other. */
static status test_shapes(const arch *a, const backend *b, dtype weights, selftest_options quick,
                          diag *err)
{
    if (arch_pools(a) || a->head.norm.centred || a->added.parts || a->added.positions)
        quick.with |= WITH_ENCODER;
    for (size_t i = a->kinds.n; i--;)
        cover(&a->kinds.at[i], &quick);
    TRY(selftest_run(b, weights, &quick, err));
    for (size_t i = 0; i < a->kinds.n; i++)
        if (cover(&a->kinds.at[i], &quick))
            TRY(selftest_run(b, weights, &quick, err));
    return OK;
}

/* With each type of plain values that the model has, and each format of codes. */
status selftest_model(const arch *a, const backend *b, const weight_source *weights, diag *err)
{
    format_survey has;
    TRY(weights_survey(a, weights, b->profile, &has, err));
    selftest_options codes = {
        .quantised = has.codes.n, .formats = has.codes.at, .n_formats = has.codes.n};
    status s = OK;
    for (dtype type = DTYPE_BF16; s == OK && type <= DTYPE_F32; type++) {
        bool with_codes = type == DTYPE_BF16 && codes.quantised;
        if (has.plain[type] || with_codes)
            s = test_shapes(a, b, type, with_codes ? codes : (selftest_options){0}, err);
    }
    vec_free(&has.codes);
    return s;
}
