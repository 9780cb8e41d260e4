#include "tests/engine/schedule/split.h"

enum { JOBS = 3 };

static void resize(block_spec *b, int32_t head_dim)
{
    if (b->type == BLOCK_ATTENTION) {
        attention_spec *a = &b->attention;
        *a = (attention_spec){3 * (1 + !a->both_ways),
                              3,
                              head_dim,
                              a->qkv_bias,
                              a->out_bias,
                              a->qk_norm,
                              {a->rope.kind, .theta = a->rope.theta},
                              .window = a->window ? 9 : 0,
                              .gated = a->gated,
                              .both_ways = a->both_ways,
                              .v_norm = a->v_norm,
                              .values_from_keys = a->values_from_keys,
                              .sinks = a->sinks};
    } else if (b->type == BLOCK_DELTA_NET) {
        b->delta.key_heads = b->delta.value_heads = 3;
    } else if (b->type == BLOCK_MLP) {
        b->mlp.width = 70;
    }
}

tiny *awkward_model(int variant, int format, int32_t head_dim, int32_t n_shares)
{
    static const weight_format formats[SPLIT_FORMATS] = {
        {.codes = CODES_NONE},
        {CODES_E4M3, .scales = SCALES_F32, .group = 32, .banded = true},
        {CODES_INT4, .scales = SCALES_F16, .group = 16, .zeros = true},
        {CODES_E2M1, .scales = SCALES_E4M3_OVER, .group = 16},
        {CODES_E2M1, .scales = SCALES_E8M0, .group = 32},
        {CODES_INT8, .group = 20, .zero = 128}};
    tiny *m = tiny_new(variant);
    m->arch.hidden = 54;
    m->recipe.quantised = formats[format];
    for (size_t i = 0; i < m->arch.kinds.n; i++)
        resize(&m->arch.kinds.at[i], head_dim);
    tiny_allow_shares(m, n_shares);
    return m;
}

static job short_job(const tiny *m, rng *r, int32_t prompt_tokens)
{
    job j = tiny_job(m, r, prompt_tokens, arch_pools(&m->arch) ? 0 : 4);
    if (m->arch.head.type == HEAD_SCORE)
        vec_push(&j.pooling.second_parts, 1);
    if (!arch_pools(&m->arch)) {
        j.sampling.temperature = 3; /* so that the tokens come from every share */
        j.sampling.seed = rng_next(r);
        j.logprobs = 2;
    }
    return j;
}

void expect_bits_of_one(const tiny *m, backend_options devices, bool adapted, const char *label)
{
    rng r = {3};
    job jobs[JOBS];
    submission batch[JOBS];
    outcome got[JOBS];
    adapter adapters[TINY_ADAPTERS];
    tiny_adapters(m, adapters);
    for (int32_t i = 0; i < JOBS; i++) {
        jobs[i] = short_job(m, &r, 2 + 3 * i * i);
        jobs[i].adapter = adapted && i ? adapters[i - 1].digest : (digest){0};
        batch[i] = (submission){.job = &jobs[i]};
    }
    diag err;
    engine_config config = {devices,
                            {adapters, adapted ? TINY_ADAPTERS : 0},
                            .max_batch = JOBS,
                            .prefill_chunk = 12,
                            .kv_tokens = 512,
                            .max_context = 64,
                            .look_ahead = LOOK_AHEAD_ON};
    engine *e = tiny_engine(m, config);
    assert_ok(engine_run_batch(e, batch, JOBS, got, &err));
    engine_stats stats = engine_get_stats(e);
    expect_shares(&stats, devices.shares);
    ck_assert_int_eq(stats.max_adapters > 1, adapted);
    ck_assert(stats.overlapped_steps > 0 || arch_takes_whole_prompts(&m->arch));
    engine_close(e);

    config.backend = (backend_options){"cpu", devices.arithmetic, .isa = "reference"};
    e = tiny_engine(m, config);
    for (size_t i = 0; i < JOBS; i++) {
        outcome want = run_one(e, batch[i]);
        ck_assert_msg(want.error.code == OK, "%s: %s", label, want.error.message);
        expect_same_outcome(&got[i], &want, label);
        outcome_free(&want);
        outcome_free(&got[i]);
        job_free(&jobs[i]);
    }
    engine_close(e);
    tiny_adapters_free(adapters);
}
