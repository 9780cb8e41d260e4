#include "tests/engine/schedule/tiny.h"

#include "engine/job/arch_version1.h"

static vocab *tiny_vocab(void)
{
    char text[TINY_VOCAB][4];
    span tokens[TINY_VOCAB];
    bool special[TINY_VOCAB] = {[TINY_EOS] = true};
    for (int t = 0; t < TINY_VOCAB; t++) {
        int word = t - 256;
        tokens[t] = (span){text[t], word < 0 ? 1 : word < 16 ? 2 : 3};
        for (size_t i = 0; i < tokens[t].n; i++)
            text[t][i] = (char)(word < 0 ? t : 'a' + (word >> 2 * i & 3));
    }
    return vocab_from_list(tokens, special, TINY_VOCAB);
}

static void restack(arch *a, const block_spec *const *blocks, size_t n)
{
    diag err;
    a->kinds.n = a->blocks.n = 0;
    for (size_t i = 0; i < n; i++)
        assert_ok(arch_add(a, blocks[i], &err));
}

/* Qwen3.5's blocks: recurrent ones on both sides of a gated attention, then an MLP or experts. */
static void make_hybrid(arch *a, bool with_experts)
{
    norm_spec norm = {1e-5f, .plus_one = true};
    block_spec attention = a->kinds.at[0];
    attention.norm = a->head.norm = norm;
    attention.attention.gated = attention.attention.qk_norm = true;
    attention.attention.unturned = attention.attention.head_dim / 4 * 3;
    block_spec delta = {BLOCK_DELTA_NET, norm, 1, .delta = {1, 2, 32, 32}};
    block_spec mlp = {BLOCK_MLP, norm, 1, .mlp.width = 40};
    block_spec experts = {BLOCK_EXPERTS, norm, 1, .experts = {6, 2, 20, true, .shared_width = 24}};
    block_spec other_experts = {BLOCK_EXPERTS, norm, 0.5f,
                                .experts = {3, 1, 18, .renormalise = false}};
    const block_spec *blocks[] = {&delta,     with_experts ? &experts : &mlp,
                                  &attention, with_experts ? &other_experts : &mlp,
                                  &delta,     with_experts ? &experts : &mlp};
    restack(a, blocks, COUNT_OF(blocks));
}

/* The dense one has a head of 512, on a device that is tested. */
static void make_gemma(arch *a, bool with_experts)
{
    block_spec sliding = a->kinds.at[0];
    sliding.normed_after = sliding.attention.qk_norm = sliding.attention.v_norm = true;
    block_spec full = sliding;
    sliding.attention.window = TINY_WINDOW;
    full.attention.head_dim *= getenv("VERBATIM_TEST_DEVICE") && !with_experts ? 8 : 2;
    full.attention.rope.still_pairs = full.attention.head_dim / 8 * 3;
    full.attention.values_from_keys = true;
    block_spec mlp = {BLOCK_MLP,
                      sliding.norm,
                      1,
                      .normed_after = true,
                      .rescaled = true,
                      .mlp = {40, false, MLP_GATED_GELU}};
    if (with_experts) {
        mlp.type = BLOCK_EXPERTS;
        mlp.experts = (experts_spec){6,
                                     2,
                                     20,
                                     true,
                                     .activation = MLP_GATED_GELU,
                                     .expert_gains = true,
                                     .router_gain = 0.5f,
                                     .beside_width = 24};
    }
    a->embedding_gain = 1.5f;
    a->head.cap = 6;
    restack(a, (const block_spec *[]){&sliding, &mlp, &full, &mlp}, 4);
}

/* With Ministral's growing queries too. */
static void make_gpt_oss(arch *a)
{
    block_spec full = a->kinds.at[0];
    full.attention.qkv_bias = full.attention.out_bias = full.attention.sinks = true;
    block_spec sliding = full;
    sliding.attention.window = TINY_WINDOW;
    full.attention.growth = 0.25;
    full.attention.growth_span = 50;
    block_spec experts = {BLOCK_EXPERTS, full.norm, 1,
                          .experts = {5, 2, 20, true, .activation = MLP_GATED_CLAMPED,
                                      .limit = 1.5f, .slope = 1.702f, .bias = true}};
    restack(a, (const block_spec *[]){&sliding, &experts, &full, &experts}, 4);
}

static void make_pooled(arch *a, int variant)
{
    a->max_positions = 600;
    a->head = (head_spec){HEAD_VECTOR, a->head.norm,
                          .pooling = variant == TINY_LAST ? POOL_LAST : POOL_MEAN};
    if (variant >= TINY_LAST)
        return;
    block_spec *attention = &a->kinds.at[0], *mlp = &a->kinds.at[1];
    a->added = (added_tables){.parts = 2, .positions = 602, .first_position = 2};
    a->head.norm.centred = attention->norm.centred = mlp->norm.centred = true;
    attention->keeps_norm = mlp->keeps_norm = true;
    attention->attention = (attention_spec){
        2, 2, attention->attention.head_dim, true, true, .rope.kind = ROPE_NONE, .both_ways = true};
    mlp->mlp = (mlp_spec){40, true, MLP_GELU};
    if (variant == TINY_RERANKER)
        a->head = (head_spec){HEAD_SCORE, a->head.norm, .pooling = POOL_FIRST, .pooler = true,
                              .bias = true};
}

typedef struct {
    const tensor *first, *end;
    weight_sink *sink;
    void *context;
} sieve;

static status sift(void *context, const weight_piece *piece, diag *err)
{
    const sieve *s = context;
    return piece->tensor >= s->first && piece->tensor < s->end ? s->sink(s->context, piece, err)
                                                               : OK;
}

static status settle(void *self, const tensor_list *wanted, diag *err)
{
    (void)self, (void)wanted, (void)err;
    return OK;
}

/* The seed gives the tensors only in their order, so all are drawn each time. */
static status stream_some(void *self, const tensor_list *wanted, size_t first, size_t n,
                          weight_sink *sink, void *context, diag *err)
{
    const tiny *m = (const tiny *)((char *)self - offsetof(tiny, recipe));
    sieve s = {wanted->tensors.at + first, wanted->tensors.at + first + n, sink, context};
    return m->weights.stream(self, wanted, sift, &s, err);
}

tiny *tiny_new(int variant)
{
    tiny *m = mem_new(1, sizeof *m);
    diag err;
    arch_version1 a = {.layers = 2,
                       .hidden = variant == 2 ? 32 : 24,
                       .mlp = variant == 2 || variant >= TINY_ENCODER ? 32 : 520,
                       .vocab = TINY_VOCAB,
                       .max_positions = 2048,
                       .heads = variant == 1 ? 3 : 2,
                       .kv_heads = 1,
                       .head_dim = getenv("VERBATIM_TEST_DEVICE") ? 64 : 16,
                       .norm_eps = 1e-5f,
                       .rope = {.theta = 1e4}};
    if (variant == 1) {
        a.qkv_bias = a.out_bias = a.mlp_bias = a.qk_norm = a.tied = a.slides[0] = true;
        a.window = 77;
    }
    assert_ok(arch_lift(&a, &m->arch, &err));
    if (variant == 1) { /* and all that version 1 of the job lacks */
        block_spec *sliding = &m->arch.kinds.at[0], *mlp = &m->arch.kinds.at[1];
        m->arch.embedding_gain = sliding->gain = mlp->gain = m->arch.head.gain = 1.25f;
        sliding->attention.scale = 0.2;
        sliding->attention.rope = (rope_spec){.kind = ROPE_NONE};
        sliding->attention.heads = 4;
        sliding->attention.kv_heads = 2;
    }
    if (variant >= TINY_ENCODER)
        make_pooled(&m->arch, variant);
    else if (variant == TINY_GPT_OSS)
        make_gpt_oss(&m->arch);
    else if (variant >= TINY_GEMMA)
        make_gemma(&m->arch, variant == TINY_GEMMA_EXPERTS);
    else if (variant >= TINY_HYBRID)
        make_hybrid(&m->arch, variant == TINY_EXPERTS);
    m->recipe = (weight_recipe){.seed = (uint64_t)variant, .type = DTYPE_BF16};
    m->weights = random_weights(&m->recipe);
    m->weights.settle = settle;
    m->weights.stream_some = stream_some;
    m->vocab = tiny_vocab();
    return m;
}

void tiny_allow_shares(tiny *m, int32_t n)
{
    for (block_spec *b = m->arch.kinds.at; b < m->arch.kinds.at + m->arch.kinds.n; b++)
        if (b->type == BLOCK_ATTENTION)
            b->attention.heads = ROUND_UP(MAX(b->attention.heads, n), b->attention.kv_heads);
        else if (b->type == BLOCK_DELTA_NET)
            b->delta.value_heads = ROUND_UP(MAX(b->delta.value_heads, n), b->delta.key_heads);
        else if (b->type == BLOCK_EXPERTS)
            b->experts.count = MAX(b->experts.count, n);
}

void tiny_free(tiny *m)
{
    vocab_free(m->vocab);
    free(m);
}

void tiny_adapters(const tiny *m, adapter out[TINY_ADAPTERS])
{
    static const size_t steps[TINY_ADAPTERS] = {1, 3, 2};
    for (size_t i = 0; i < TINY_ADAPTERS; i++) {
        out[i] = random_adapter(&m->arch, 100 + i, i ? 4 : 16);
        adapted_projection *all = (adapted_projection *)out[i].projections;
        out[i].n_projections /= steps[i];
        for (size_t j = 0; j < out[i].n_projections; j++) {
            all[j] = all[(j + 1) * steps[i] - 1];
            all[j].rank = i == 2 ? 1 + (int32_t)j * 7 % 20 : all[j].rank;
        }
    }
}

void tiny_adapters_free(adapter all[TINY_ADAPTERS])
{
    for (size_t i = 0; i < TINY_ADAPTERS; i++)
        random_adapter_free(&all[i]);
}

engine *tiny_engine(const tiny *m, engine_config config)
{
    const char *wanted = getenv("VERBATIM_TEST_DEVICE");
    if (!config.backend.device)
        config.backend.device = wanted && !config.backend.isa ? wanted : "cpu";
    buf named = {0};
    for (int i = 0; strcmp(config.backend.device, "cuda") == 0 && i < config.backend.shares; i++)
        buf_add_text(&named, i ? ",cuda:0" : "cuda:0");
    config.backend.device = named.n ? named.at : config.backend.device;
    config.backend.threads = MAX(config.backend.threads, 1);
    config.kv_tokens = config.kv_tokens ? config.kv_tokens : 8192;
    config.poison_pages = true;
    diag err;
    engine *e;
    assert_ok(engine_open(&m->arch, &m->weights, m->vocab, &config, &e, &err));
    buf_free(&named);
    return e;
}

const profile *tiny_profile(int seed)
{
    if (!getenv("VERBATIM_TEST_DEVICE"))
        return &profiles[seed % 4 < 2 ? 0 : seed % 4 - 1];
    diag err;
    backend b;
    assert_ok(backend_open(&(backend_options){.device = getenv("VERBATIM_TEST_DEVICE")}, DTYPE_BF16,
                           &b, &err));
    const profile *p = seed % 4 ? b.profile : &profiles[0];
    backend_close(&b);
    return p;
}

job tiny_job(const tiny *m, rng *r, int32_t prompt_tokens, int32_t max_tokens)
{
    job j = job_defaults(&m->arch);
    token_list prompt = {0};
    for (int32_t i = 0; i < prompt_tokens; i++)
        vec_push(&prompt, rng_between(r, 1, TINY_VOCAB - 2));
    vec_push(&j.prompts, prompt);
    j.stop.max_tokens = max_tokens;
    return j;
}

job job_after(const tiny *m, rng *r, const job *other, int32_t shared, int32_t prompt_tokens,
              int32_t max_tokens)
{
    job j = tiny_job(m, r, prompt_tokens, max_tokens);
    j.sampling.temperature = 1;
    vec_push(&j.stop.tokens, TINY_EOS);
    j.stop.min_tokens = max_tokens;
    if (!shared)
        return j;
    const token_list *theirs = &other->prompts.at[0];
    int32_t *own = j.prompts.at[0].at;
    memcpy(own, theirs->at, (size_t)shared * sizeof *own);
    if ((size_t)shared < theirs->n)
        own[shared] = (theirs->at[shared] + prompt_tokens % 97) % (TINY_VOCAB - 2) + 1;
    return j;
}

outcome run_one(engine *e, submission s)
{
    diag err;
    outcome o;
    assert_ok(engine_run_batch(e, &s, 1, &o, &err));
    return o;
}

void expect_shares(const engine_stats *stats, int n)
{
    for (int i = 0; i < MAX_SHARES; i++)
        ck_assert_int_eq(stats->shares[i].weights && stats->shares[i].states, i < n);
    ck_assert_int_eq(stats->gathers > 0, n > 1);
}

#define SAME(a, b) ((a).n == (b).n && (!(a).n || !memcmp((a).at, (b).at, (a).n * sizeof *(a).at)))

void expect_same_rows(const row_trace *got, const row_trace *want, const char *label)
{
    ck_assert_msg(SAME(got->tokens, want->tokens), "%s: the tokens differ (%zu, not %zu)", label,
                  got->tokens.n, want->tokens.n);
    ck_assert_msg(SAME(got->hashes, want->hashes), "%s: the logits differ", label);
    // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): bits are what is compared
    ck_assert_msg(SAME(got->logprobs, want->logprobs) && SAME(got->ranks, want->ranks) &&
                      SAME(got->top, want->top),
                  "%s: the logprobs differ", label);
}

void expect_same_outcome(const outcome *got, const outcome *want, const char *label)
{
    ck_assert_msg(got->choices.n == want->choices.n && got->prompts.n == want->prompts.n &&
                      got->error.code == want->error.code,
                  "%s: the outcomes differ: %s", label, got->error.message);
    for (size_t i = 0; i < want->prompts.n; i++)
        expect_same_rows(&got->prompts.at[i], &want->prompts.at[i], label);
    for (size_t i = 0; i < want->choices.n; i++) {
        const choice *a = &got->choices.at[i], *b = &want->choices.at[i];
        expect_same_rows(&a->rows, &b->rows, label);
        // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): bits are what is compared
        ck_assert_msg(SAME(a->values, b->values), "%s: choice %zu has other values", label, i);
        ck_assert_msg(SAME(a->text, b->text) && a->finish == b->finish &&
                          a->stop_token == b->stop_token && a->stop_string == b->stop_string,
                      "%s: choice %zu ends differently", label, i);
    }
}
