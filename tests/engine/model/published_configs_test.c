/* Real configs, from ../shared. The expected values are transformers'. */
#include "engine/model/config.h"

#include <math.h>

#include "base/json_read.h"
#include "base/mem.h"
#include "engine/job/arch_version1.h"
#include "engine/model/unsupported.h"
#include "tests/support/support.h"

#define LLAMA3(times) {ROPE_LLAMA3, 5e5, times, 8192, .low_freq_factor = 1, .high_freq_factor = 4}
#define QWEN2 .norm_eps = 1e-6f, .qkv_bias = true, .rope.theta = 1e6
#define QWEN3 .norm_eps = 1e-6f, .qk_norm = true, .rope.theta = 1e6
#define MISTRAL(vocab) 32, 4096, 14336, vocab, 32768, 32, 8, 128, 1e-5f

static const struct {
    const char *folder, *resaved;
    arch_version1 want; /* layers, hidden, mlp, vocab, positions, heads, kv_heads, head_dim, eps */
} published[] = {
    {"Qwen2.5-7B-Instruct",
     "resaved-v5-Qwen2.5-7B-Instruct",
     {28, 3584, 18944, 152064, 32768, 28, 4, 128, QWEN2}},
    {"Qwen2.5-0.5B", NULL, {24, 896, 4864, 151936, 32768, 14, 2, 64, QWEN2, .tied = true}},
    {"Qwen3-0.6B",
     "resaved-v5-Qwen3-0.6B",
     {28, 1024, 3072, 151936, 40960, 16, 8, 128, QWEN3, .tied = true}},
    {"Qwen3-4B", NULL, {36, 2560, 9728, 151936, 40960, 32, 8, 128, QWEN3, .tied = true}},
    {"Qwen3-8B", NULL, {36, 4096, 12288, 151936, 40960, 32, 8, 128, QWEN3}},
    {"Qwen3-8B-FP8", NULL, {36, 4096, 12288, 151936, 40960, 32, 8, 128, QWEN3}},
    {"Llama-3.1-8B", NULL, {32, 4096, 14336, 128256, 131072, 32, 8, 128, 1e-5f, .rope = LLAMA3(8)}},
    {"Llama-3.2-1B-Instruct",
     "resaved-v5-Llama-3.2-1B-Instruct",
     {16, 2048, 8192, 128256, 131072, 32, 8, 64, 1e-5f, .tied = true, .rope = LLAMA3(32)}},
    {"Llama-3.2-3B-Instruct",
     NULL,
     {28, 3072, 8192, 128256, 131072, 24, 8, 128, 1e-5f, .tied = true, .rope = LLAMA3(32)}},
    {"Mistral-7B-v0.1", NULL, {MISTRAL(32000), .rope.theta = 1e4, .window = 4096}},
    {"Mistral-7B-Instruct-v0.2", NULL, {MISTRAL(32000), .rope.theta = 1e6}},
    {"Mistral-7B-Instruct-v0.3", NULL, {MISTRAL(32768), .rope.theta = 1e6}},
};

static const struct {
    const char *folder, *words;
} published_but_refused[] = {
    {"DeepSeek-V3", "DeepseekV3ForCausalLM"},
    {"Nemotron-3-Nano-30B-A3B-BF16", "NemotronHForCausalLM"},
};

static bool same_shape(const arch_version1 *a, const arch_version1 *b)
{
    return !codec_differs(&arch_version1_codec, a, b);
}

static status resolve_published_blocks(const char *folder, arch *out, diag *err)
{
    char *path = str_format("%s/%s/config.json", shared_path("data/model-configs"), folder);
    json_t *config;
    ck_assert_msg(json_parse_file(path, 1 << 20, JSON_DECODE_INT_AS_REAL, &config, err) == OK, "%s",
                  err->message);
    const model_family *f;
    status s = config_resolve(config, &f, out, err);
    if (s == OK)
        s = unsupported_in_config(config, f, out, err);
    json_decref(config);
    free(path);
    return s;
}

/* These families' shapes are all ones that version 1 of the job can express. */
static status resolve_published(const char *folder, arch_version1 *out, diag *err)
{
    arch blocks;
    TRY(resolve_published_blocks(folder, &blocks, err));
    ck_assert(arch_lower(&blocks, out));
    return OK;
}

#define HYBRID(value_heads) {16, value_heads, 128, 128}
#define QWEN_27B 64, 5120, 248320, {24, 4, 256}, HYBRID(48), .mlp = 17408
#define QWEN_35B 40, 2048, 248320, {16, 2, 256}, HYBRID(32), .experts = {256, 8, 512, true, 512}
#define QWEN_30B 48, 2048, 151936, {32, 4, 128}, .experts = {128, 8, 768, true, 0}

static const struct {
    const char *folder;
    int32_t layers, hidden, vocab, heads[3];
    delta_spec delta;
    int32_t mlp;
    experts_spec experts;
} published_blocks[] = {
    {"Qwen3.5-27B", QWEN_27B},
    {"Qwen3.6-27B", QWEN_27B},
    {"Qwen3.6-27B-FP8", QWEN_27B},
    {"Qwen3.6-27B-NVFP4", QWEN_27B},
    {"Qwen3.5-35B-A3B", QWEN_35B},
    {"Qwen3.6-35B-A3B-NVFP4", QWEN_35B},
    {"Qwen3-30B-A3B-moe", QWEN_30B},
    {"Qwen3-30B-A3B-FP8", QWEN_30B},
    {"Mixtral-8x7B-v0.1", 32, 4096, 32000, {32, 8, 128}, .experts = {8, 2, 14336, true, 0}},
};

START_TEST(published_configs_with_recurrence_or_experts_resolve)
{
    diag err;
    arch got;
    assert_ok(resolve_published_blocks(published_blocks[_i].folder, &got, &err));
    const int32_t *heads = published_blocks[_i].heads;
    bool hybrid = published_blocks[_i].delta.key_heads, mixtral = heads[1] == 8;
    norm_spec norm = {mixtral ? 1e-5f : 1e-6f, .plus_one = hybrid};
    arch want = {published_blocks[_i].hidden, published_blocks[_i].vocab,
                 hybrid    ? 262144
                 : mixtral ? 32768
                           : 40960,
                 1, .head = {HEAD_LOGITS, norm, 1, false}};
    block_spec attention = {BLOCK_ATTENTION, norm, 1,
                            .attention = {heads[0], heads[1], heads[2], .qk_norm = !mixtral,
                                          .rope.theta = hybrid ? 1e7 : 1e6,
                                          .unturned = hybrid ? 192 : 0, .gated = hybrid}};
    block_spec delta = {BLOCK_DELTA_NET, norm, 1, .delta = published_blocks[_i].delta};
    block_spec mlp = {BLOCK_MLP, norm, 1, .mlp.width = published_blocks[_i].mlp};
    block_spec experts = {BLOCK_EXPERTS, norm, 1, .experts = published_blocks[_i].experts};
    for (int32_t layer = 0; layer < published_blocks[_i].layers; layer++) {
        assert_ok(arch_add(&want, hybrid && layer % 4 != 3 ? &delta : &attention, &err));
        assert_ok(arch_add(&want, mlp.mlp.width ? &mlp : &experts, &err));
    }
    ck_assert_msg(arch_equal(&got, &want), "%s", published_blocks[_i].folder);
}
END_TEST

/* Fails unless the folder gives `want` with these layers. The last of each period has `full`. */
static void expect_published(const char *folder, arch want, int32_t layers, int32_t period,
                             const block_spec *sliding, const block_spec *full,
                             const block_spec *second)
{
    diag err;
    arch got;
    assert_ok(resolve_published_blocks(folder, &got, &err));
    for (int32_t layer = 1; layer <= layers; layer++) {
        assert_ok(arch_add(&want, layer % period ? sliding : full, &err));
        assert_ok(arch_add(&want, second, &err));
    }
    ck_assert_msg(arch_equal(&got, &want), "%s", folder);
}

START_TEST(the_published_gemma_3_resolves)
{
    norm_spec norm = {1e-6f, .plus_one = true};
    block_spec sliding = {
        BLOCK_ATTENTION, norm, 1, .normed_after = true,
        .attention = {32, 16, 128, .qk_norm = true, .rope.theta = 1e4, .scale = 1 / sqrt(168)}};
    block_spec full = sliding;
    sliding.attention.window = 1024;
    full.attention.rope = (rope_spec){ROPE_LINEAR, 1e6, .factor = 8};
    block_spec mlp = {BLOCK_MLP, norm, 1, .normed_after = true,
                      .mlp = {21504, false, MLP_GATED_GELU}};
    arch a = {5376, 262208, 131072, sqrtf(5376), .head = {HEAD_LOGITS, norm, 1, .tied = true}};
    expect_published("gemma-3", a, 62, 6, &sliding, &full, &mlp);
}
END_TEST

START_TEST(the_published_gemma_4s_resolve)
{
    int32_t heads = _i ? 16 : 32, hidden = _i ? 2816 : 5376;
    norm_spec norm = {.eps = 1e-6f};
    block_spec sliding = {BLOCK_ATTENTION, norm, 1, .normed_after = true,
                          .attention = {heads, heads / 2, 256, .qk_norm = true, .rope.theta = 1e4,
                                        .window = 1024, .scale = 1, .v_norm = true}};
    block_spec full = {BLOCK_ATTENTION, norm, 1, .normed_after = true,
                       .attention = {heads, heads / 8, 512, .qk_norm = true,
                                     .rope = {.theta = 1e6, .still_pairs = 192}, .scale = 1,
                                     .v_norm = true, .values_from_keys = true}};
    block_spec mlp = {BLOCK_MLP,
                      norm,
                      1,
                      .normed_after = true,
                      .rescaled = true,
                      .mlp = {21504, false, MLP_GATED_GELU}};
    block_spec experts = {BLOCK_EXPERTS,
                          norm,
                          1,
                          .normed_after = true,
                          .rescaled = true,
                          .experts = {128, 8, 704, true, .activation = MLP_GATED_GELU,
                                      .expert_gains = true, .router_gain = (float)(1 / sqrt(2816)),
                                      .beside_width = 2112}};
    arch a = {hidden, 262144, 262144, sqrtf((float)hidden),
              .head = {HEAD_LOGITS, norm, 1, .tied = true, .cap = 30}};
    expect_published(_i ? "gemma-4-26B-A4B" : "Gemma-4-31B-IT-NVFP4", a, _i ? 30 : 60, 6, &sliding,
                     &full, _i ? &experts : &mlp);
}
END_TEST

START_TEST(the_published_gpt_oss_resolves)
{
    norm_spec norm = {.eps = 1e-5f};
    rope_spec rope = {ROPE_YARN, 150000, 32, 4096, .beta_fast = 32, .beta_slow = 1};
    block_spec full = {BLOCK_ATTENTION, norm, 1,
                       .attention = {64, 8, 64, true, true, .rope = rope, .sinks = true}};
    block_spec sliding = full;
    sliding.attention.window = 128;
    block_spec experts = {
        BLOCK_EXPERTS, norm, 1,
        .experts = {_i ? 128 : 32, 4, 2880, true, 0, MLP_GATED_CLAMPED, 7, 1.702f, .bias = true}};
    arch a = {2880, 201088, 131072, 1, .head = {HEAD_LOGITS, norm, .gain = 1}};
    expect_published(_i ? "gpt-oss-120b" : "gpt-oss-20b", a, _i ? 36 : 24, 2, &sliding, &full,
                     &experts);
}
END_TEST

START_TEST(the_published_devstral_resolves)
{
    norm_spec norm = {.eps = 1e-5f};
    rope_spec rope = {ROPE_YARN,       1e8, 48, 8192, 0, 0, 32, 1, .attention_factor = 1,
                      .truncate = true};
    block_spec full = {BLOCK_ATTENTION, norm, 1,
                       .attention = {32, 8, 128, .rope = rope, .growth = 0.1, .growth_span = 8192}};
    block_spec mlp = {BLOCK_MLP, norm, 1, .mlp.width = 32768};
    arch a = {5120, 131072, 393216, 1, .head = {HEAD_LOGITS, norm, .gain = 1}};
    expect_published("Devstral-Small-2-24B-Instruct", a, 40, 1, NULL, &full, &mlp);
}
END_TEST

START_TEST(published_configs_resolve)
{
    diag err;
    arch_version1 want = published[_i].want, got;
    memset(want.slides, want.window != 0, (size_t)want.layers);
    assert_ok(resolve_published(published[_i].folder, &got, &err));
    ck_assert_msg(same_shape(&got, &want), "%s", published[_i].folder);
    if (published[_i].resaved) {
        assert_ok(resolve_published(published[_i].resaved, &got, &err));
        ck_assert_msg(same_shape(&got, &want), "%s", published[_i].resaved);
    }
}
END_TEST

START_TEST(other_published_configs_are_refused_by_name)
{
    diag err;
    arch_version1 got;
    assert_fails(resolve_published(published_but_refused[_i].folder, &got, &err), ERR_BAD_MODEL,
                 published_but_refused[_i].words);
}
END_TEST

void add_tests(TCase *tests)
{
    if (!shared_path("data/model-configs"))
        return;
    tcase_add_loop_test(tests, published_configs_resolve, 0, COUNT_OF(published));
    tcase_add_loop_test(tests, published_configs_with_recurrence_or_experts_resolve, 0,
                        COUNT_OF(published_blocks));
    tcase_add_test(tests, the_published_gemma_3_resolves);
    tcase_add_loop_test(tests, the_published_gemma_4s_resolve, 0, 2);
    tcase_add_loop_test(tests, the_published_gpt_oss_resolves, 0, 2);
    tcase_add_test(tests, the_published_devstral_resolves);
    tcase_add_loop_test(tests, other_published_configs_are_refused_by_name, 0,
                        COUNT_OF(published_but_refused));
}
