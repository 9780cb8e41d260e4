#include "engine/forward/selftest_model.h"

#include "engine/blocks/block.h"
#include "engine/blocks/weights.h"
#include "engine/forward/selftest.h"
#include "engine/forward/selftest_gather.h"

static void cover_gate(mlp_activation f, selftest_options *o)
{
    gate_function gate = gate_rule_of(f, 0, 0).function;
    if (gate == GATE_SILU)
        return;
    o->gate = gate;
    o->with |= WITH_GATE_RULES;
}

/* Adds what the block needs to the options. Returns whether they had another shape. */
static bool cover(const block_spec *b, selftest_options *o)
{
    selftest_options before = *o;
    if (b->type == BLOCK_ATTENTION) {
        o->head_dim = b->attention.head_dim;
        o->group = b->attention.heads / b->attention.kv_heads;
        o->with |= b->attention.gated || b->attention.unturned ? WITH_GATE : 0;
        o->with |= b->attention.sinks ? WITH_SINKS : 0;
        o->with |= b->attention.v_norm || b->attention.growth_span ? WITH_HEAD_GAINS : 0;
    } else if (b->type == BLOCK_DELTA_NET) {
        o->delta = (delta_shape){.key_dim = b->delta.key_dim, .value_dim = b->delta.value_dim};
        o->with |= WITH_DELTA_NET;
    } else if (b->type == BLOCK_EXPERTS) {
        o->with |= WITH_EXPERTS | (b->experts.bias ? WITH_GATE_RULES : 0);
        o->with |= b->experts.expert_gains ? WITH_EXPERT_GAINS : 0;
        cover_gate(b->experts.activation, o);
    } else {
        cover_gate(b->mlp.activation, o);
    }
    o->with |= b->normed_after ? WITH_NORM_AFTER : 0;
    return o->gate != before.gate || o->head_dim != before.head_dim || o->group != before.group ||
           o->delta.key_dim != before.delta.key_dim || o->delta.value_dim != before.delta.value_dim;
}

/* One run covers a shape of each type of block, and most models have no other. */
static status test_shapes(const arch *a, const backend *b, dtype weights, selftest_options quick,
                          diag *err)
{
    quick.with |= arch_pools(a) ? WITH_ENCODER : 0; /* every encoder pools */
    quick.with |= a->head.cap != 0 ? WITH_CAP : 0;
    for (size_t i = a->kinds.n; i--;)
        cover(&a->kinds.at[i], &quick);
    TRY(selftest_run(b, weights, &quick, err));
    for (size_t i = 0; i < a->kinds.n; i++)
        if (cover(&a->kinds.at[i], &quick))
            TRY(selftest_run(b, weights, &quick, err));
    return OK;
}

/* With each type of plain values that the model has, and each format of codes. */
static status test_device(const arch *a, const backend *b, const weight_source *weights,
                          unsigned with, diag *err)
{
    format_survey has;
    TRY(weights_survey(a, weights, b->profile, &has, err));
    selftest_options codes = {
        .quantised = has.codes.n, .formats = has.codes.at, .n_formats = has.codes.n};
    status s = OK;
    for (dtype type = DTYPE_BF16; s == OK && type <= DTYPE_F32; type++) {
        bool with_codes = type == DTYPE_BF16 && codes.quantised;
        selftest_options quick = with_codes ? codes : (selftest_options){0};
        quick.with = with;
        if (has.plain[type] || with_codes)
            s = test_shapes(a, b, type, quick, err);
    }
    vec_free(&has.codes);
    return s;
}

status selftest_model(const arch *a, const backend *b, const weight_source *weights, bool adapted,
                      diag *err)
{
    device_group *g = b->group;
    unsigned with = adapted ? WITH_ADAPTERS : 0;
    if (!g || g->n == 1)
        return test_device(a, b, weights, with, err);
    for (int i = 0; i < (g->one_memory ? 1 : g->n); i++) {
        backend one = backend_share(b, i);
        if (test_device(a, &one, weights, with | WITH_SHARES, err) != OK)
            return diag_prefix(err, "%s", one.device->place);
    }
    return selftest_gather(g, &(examiner){0}, err);
}
