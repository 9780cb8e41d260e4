/* Real configs, and the variants that a loader meets. The expected values are transformers'. */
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

/* A three-layer config of this type, with the `members` (quoted with ') put over it. */
static status resolve_blocks(const char *type, const char *members, arch *out, diag *err)
{
    char *text = str_format("{%s}", members);
    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    json_t *changes,
        *config = json_pack("{ss si si si si si}", "model_type", type, "num_hidden_layers", 3,
                            "hidden_size", 2048, "intermediate_size", 96, "vocab_size", 50,
                            "num_attention_heads", 64);
    ck_assert_msg(json_parse(span_of(text), 0, &changes, err) == OK, "%s", err->message);
    json_object_update_new(config, changes);
    const model_family *f;
    status s = config_resolve(config, &f, out, err);
    json_decref(config);
    free(text);
    return s;
}

static arch_version1 resolved(const char *type, const char *members)
{
    diag err;
    arch blocks;
    arch_version1 a;
    assert_ok(resolve_blocks(type, members, &blocks, &err));
    ck_assert(arch_lower(&blocks, &a));
    return a;
}

START_TEST(absent_and_null_members_take_each_familys_defaults)
{
    arch_version1 llama = resolved("llama", "'head_dim':null,'rope_scaling':null");
    arch_version1 want = {3, 2048, 96, 50, 2048, 64, 64, 32, 1e-6f, .rope.theta = 1e4};
    ck_assert(same_shape(&llama, &want));
    ck_assert_int_eq(resolved("qwen3", "").head_dim, 128);
    ck_assert_int_eq(resolved("mistral", "").kv_heads, 8);
    ck_assert_int_eq(resolved("qwen2", "").kv_heads, 32);
    ck_assert_int_eq(resolved("qwen2", "'num_key_value_heads':null").kv_heads, 64);
}
END_TEST

START_TEST(each_family_has_its_own_biases)
{
    const char *both = "'attention_bias':true,'mlp_bias':true";
    arch_version1 llama = resolved("llama", both), mistral = resolved("mistral", both);
    arch_version1 qwen2 = resolved("qwen2", "'attention_bias':false"),
                  qwen3 = resolved("qwen3", both);
    ck_assert(llama.qkv_bias && llama.out_bias && llama.mlp_bias);
    ck_assert(!mistral.qkv_bias && !mistral.out_bias && !mistral.mlp_bias);
    ck_assert(qwen2.qkv_bias && !qwen2.out_bias && !qwen2.mlp_bias);
    ck_assert(qwen3.qkv_bias && qwen3.out_bias && !qwen3.mlp_bias);
}
END_TEST

static const struct {
    const char *type, *members;
    int32_t window;
    bool slides[3];
} windows[] = {
    {"llama", "'sliding_window':8", 0, {0}},
    {"mistral", "", 4096, {1, 1, 1}},
    {"mistral", "'sliding_window':null", 0, {0}},
    {"qwen2", "'sliding_window':8,'max_window_layers':0", 0, {0}},
    {"qwen2", "'use_sliding_window':true,'sliding_window':8", 0, {0}},
    {"qwen2", "'use_sliding_window':true,'sliding_window':8,'max_window_layers':1", 8, {0, 1, 1}},
    {"qwen2", "'use_sliding_window':true,'sliding_window':null,'max_window_layers':1", 0, {0}},
    {"qwen3",
     "'use_sliding_window':true,'max_window_layers':2,"
     "'layer_types':['sliding_attention','full_attention','full_attention']",
     4096,
     {1, 0, 0}},
};

START_TEST(the_right_layers_slide)
{
    arch_version1 a = resolved(windows[_i].type, windows[_i].members);
    ck_assert_int_eq(a.window, windows[_i].window);
    ck_assert_mem_eq(a.slides, windows[_i].slides, sizeof windows[_i].slides);
}
END_TEST

static arch blocks_of(const char *type, const char *members)
{
    diag err;
    arch a;
    assert_ok(resolve_blocks(type, members, &a, &err));
    return a;
}

START_TEST(smollm3_leaves_out_rope_where_its_layers_may_slide)
{
    arch a =
        blocks_of("smollm3", "'num_hidden_layers':8,'use_sliding_window':true,'sliding_window':9");
    for (size_t layer = 0; layer < 8; layer++) {
        const attention_spec *at = &arch_block(&a, 2 * layer)->attention;
        ck_assert_int_eq(at->rope.kind, layer % 4 == 3 ? ROPE_NONE : ROPE_DEFAULT);
        ck_assert_int_eq(at->window, layer % 4 == 3 ? 9 : 0);
    }
    ck_assert(a.head.tied && a.kinds.n == 3 && a.kinds.at[0].attention.rope.theta == 2e6);
}
END_TEST

START_TEST(granite_and_phi3_have_their_own_defaults)
{
    arch granite = blocks_of("granite", "'logits_scaling':8"), phi = blocks_of("phi3", "");
    ck_assert(granite.kinds.at[0].attention.scale == 1 && granite.head.gain == 0.125f);
    ck_assert(phi.max_positions == 4096 && phi.head.norm.eps == 1e-5f);
    ck_assert_int_eq(phi.kinds.at[0].attention.window, 0);
}
END_TEST

#define GEMMA_4 "'model_type':'gemma4_text','hidden_size_per_layer_input':0"

START_TEST(gemma_gpt_oss_and_ministral_have_their_own_defaults)
{
    arch a = blocks_of("gemma3", "'text_config':{'hidden_size':2560,'num_hidden_layers':7}");
    const attention_spec *first = &a.kinds.at[0].attention, *other = &a.kinds.at[2].attention;
    ck_assert(first->heads == 8 && first->head_dim == 256 && first->scale == 0.0625);
    ck_assert(first->window == 4096 && other->rope.theta == 1e6 && a.vocab == 262208);
    a = blocks_of("", GEMMA_4); /* whose last layer never slides */
    ck_assert(first->window == 512 && !other->window && a.blocks.at[4] == 2);
    ck_assert(other->head_dim == 512 && other->rope.still_pairs == 192 && other->kv_heads == 4);
    a = blocks_of("gpt_oss", "");
    ck_assert(first->rope.factor == 32 && !first->rope.truncate && first->rope.theta == 150000);
    ck_assert(first->window == 128 && !other->window && first->qkv_bias);
    a = blocks_of("ministral3", "");
    ck_assert(first->growth == 0.1 && first->growth_span == 16384 && first->rope.factor == 16);
}
END_TEST

static const struct {
    const char *type, *members, *blocks; /* a letter for each block */
} stacks[] = {
    {"qwen3_moe", "", "aeaeae"},
    {"qwen3_moe", "'decoder_sparse_step':2", "amaeam"},
    {"qwen3_moe", "'mlp_only_layers':[0,2,7]", "amaeam"},
    {"qwen3_moe", "'num_local_experts':0", "amamam"},
    {"mixtral", "'num_experts':4", "aeaeae"},
    {"qwen3_5_text", "'num_hidden_layers':5", "dmdmdmamdm"},
    {"qwen3_5_moe_text", "'full_attention_interval':3,'intermediate_size':null", "dedeae"},
    {"qwen3_5_text",
     "'full_attention_interval':3,"
     "'layer_types':['full_attention','linear_attention','linear_attention']",
     "amdmdm"},
};

START_TEST(each_layer_has_the_right_blocks)
{
    static const char letters[] = {
        [BLOCK_ATTENTION] = 'a', [BLOCK_MLP] = 'm', [BLOCK_DELTA_NET] = 'd', [BLOCK_EXPERTS] = 'e'};
    arch a = blocks_of(stacks[_i].type, stacks[_i].members);
    char found[16] = "";
    for (size_t i = 0; i < a.blocks.n; i++)
        found[i] = letters[arch_block(&a, i)->type];
    ck_assert_str_eq(found, stacks[_i].blocks);
}
END_TEST

START_TEST(qwen3_moe_slides_in_every_layer_and_does_not_renormalise)
{
    arch a = blocks_of("qwen3_moe", "'use_sliding_window':true,'max_window_layers':2");
    const attention_spec *at = &a.kinds.at[0].attention;
    ck_assert(a.kinds.n == 2 && at->window == 4096 && at->head_dim == 32 && at->kv_heads == 4);
    ck_assert(!a.kinds.at[1].experts.renormalise);
}
END_TEST

START_TEST(qwen3_5_takes_its_model_cards_yarn)
{
    arch a = blocks_of("qwen3_5_text",
                       "'full_attention_interval':1,'partial_rotary_factor':0.5,"
                       "'max_position_embeddings':262144,"
                       "'rope_parameters':{'mrope_interleaved':true,'mrope_section':[11,11,10],"
                       "'rope_type':'yarn','rope_theta':10000000,'partial_rotary_factor':0.25,"
                       "'factor':4.0,'original_max_position_embeddings':262144}");
    const attention_spec *at = &a.kinds.at[0].attention;
    ck_assert(at->rope.kind == ROPE_YARN && at->rope.factor == 4 && at->unturned == 192);
    ck_assert_int_eq(a.max_positions, 1 << 20);
}
END_TEST

START_TEST(rope_settings_take_precedence_as_in_transformers)
{
    const char *inner = "'rope_theta':100,'rope_parameters':{'rope_theta':200}";
    ck_assert(resolved("llama", inner).rope.theta == 200);
    rope_spec r = resolved("llama", "'rope_theta':100,'rope_parameters':{'rope_theta':200},"
                                    "'rope_scaling':{'type':'dynamic','rope_type':'linear',"
                                    "'factor':2}")
                      .rope;
    ck_assert(r.kind == ROPE_LINEAR && r.factor == 2 && r.theta == 100);
}
END_TEST

START_TEST(yarn_has_its_defaults_and_lengthens_the_context)
{
    arch_version1 a = resolved("qwen2", "'rope_scaling':{'type':'yarn','factor':4}");
    rope_spec r = a.rope;
    ck_assert(r.kind == ROPE_YARN && r.factor == 4 && r.original_positions == 32768);
    ck_assert(r.beta_fast == 32 && r.beta_slow == 1 && r.attention_factor == 0 && r.truncate);
    ck_assert_int_eq(a.max_positions, 131072);

    r = resolved("qwen2", "'rope_scaling':{'type':'yarn','original_max_position_embeddings':4096,"
                          "'beta_fast':16,'beta_slow':2,'attention_factor':1.5,'truncate':false}")
            .rope;
    ck_assert(r.factor == 8 && r.beta_fast == 16 && r.beta_slow == 2);
    ck_assert(r.attention_factor == 1.5 && !r.truncate);
}
END_TEST

static const struct {
    const char *members, *words;
} refused[] = {
    {"'model_type':'gemma2'", "model_type gemma2"},
    {"'model_type':'gemma3n'", "model_type gemma3n"},
    {"'model_type':'gemma3_text','architectures':['Gemma3TextModel']", "Gemma3TextModel"},
    {"'model_type':'gemma3_text','hidden_activation':'gelu'", "hidden_activation \"gelu\""},
    {"'model_type':'gemma3_text','sliding_window_pattern':0", "sliding_window_pattern"},
    {"'model_type':'gemma3_text','query_pre_attn_scalar':0", "query_pre_attn_scalar"},
    {"'model_type':'gemma3_text','final_logit_softcapping':0", "final_logit_softcapping"},
    {"'model_type':'gemma3_text','rope_parameters':{'factor':8}", "an object for full_attention"},
    {"'model_type':'gemma3_text','rope_scaling':{'partial_rotary_factor':0.5}", "partial_rotary"},
    {"'model_type':'gemma4_text'", "per-layer embeddings"},
    {"'model_type':'gemma4_text','hidden_size_per_layer_input':256", "per-layer embeddings"},
    {GEMMA_4 ",'rope_scaling':{'type':'linear','factor':2}", "rope_scaling is not supported"},
    {GEMMA_4 ",'num_hidden_layers':1,'layer_types':['sliding_attention']", "must end with full"},
    {GEMMA_4 ",'per_layer_config':{'0':{'head_dim':64}}", "per_layer_config"},
    {GEMMA_4 ",'per_layer_config':{'2':{'intermediate_size':64}}", "per_layer_config"},
    {GEMMA_4 ",'enable_moe_block':true", "num_experts is missing"},
    {"'model_type':'gpt_oss','swiglu_limit':0", "swiglu_limit"},
    {"'model_type':'mistral3','text_config':{'model_type':'mistral4'}", "mistral3 around mistral4"},
    {"'model_type':'ministral3','rope_parameters':{'llama_4_scaling_beta':0.1}",
     "original_max_position_embeddings is missing"},
    {"'model_type':'smollm3','no_rope_layers':[1,0]", "each of the 3 layers"},
    {"'model_type':'smollm3','no_rope_layer_interval':0", "no_rope_layer_interval"},
    {"'model_type':'granite','attention_multiplier':0", "attention_multiplier"},
    {"'model_type':'granite','logits_scaling':0", "logits_scaling"},
    {"'model_type':'granite','residual_multiplier':-1", "residual_multiplier"},
    {"'model_type':'phi3','rope_scaling':{'type':'yarn','factor':4}", "longrope"},
    {"'model_type':'phi3','rope_scaling':{'type':'longrope'}", "longrope"},
    {"'model_type':'qwen3_5'", "text_config must be an object"},
    {"'model_type':'qwen3_5','text_config':{'hidden_act':'gelu'}", "\"gelu\""},
    {"'model_type':'qwen3_5','text_config':{'quantization_config':{'quant_method':'hqq'}}", "hqq"},
    {"'model_type':'qwen3_5_text','linear_conv_kernel_dim':3", "linear_conv_kernel_dim of 3"},
    {"'model_type':'qwen3_5_text','full_attention_interval':0", "full_attention_interval"},
    {"'model_type':'qwen3_5_text','linear_key_head_dim':0", "linear_key_head_dim"},
    {"'model_type':'qwen3_5_text','partial_rotary_factor':1.5", "partial_rotary_factor"},
    {"'model_type':'qwen3_5_text'", "no block of attention"},
    {"'model_type':'qwen3_moe','decoder_sparse_step':0", "decoder_sparse_step"},
    {"'model_type':'qwen3_moe','mlp_only_layers':['a']", "mlp_only_layers"},
    {"'model_type':'qwen3_moe','num_experts':4", "num_experts_per_tok"},
    {"'model_type':'mixtral','num_experts':4,'num_local_experts':8", "differ"},
    {"'model_type':'mixtral','num_local_experts':0", "the number of experts"},
    {"'model_type':null", "model_type is missing"},
    {"'architectures':['Qwen2ForSequenceClassification']", "2 labels"},
    {"'architectures':['Qwen2ForTokenClassification']", "Qwen2ForTokenClassification"},
    {"'quantization_config':{'quant_method':'hqq'}", "\"hqq\" is not supported"},
    {"'quantization':{'bits':4}", "MLX"},
    {"'hidden_act':'gelu'", "\"gelu\""},
    {"'is_causal':false", "is_causal"},
    {"'dual_chunk_attention_config':{}", "dual_chunk_attention_config"},
    {"'rope_scaling':{'type':'dynamic','factor':2}", "\"dynamic\""},
    {"'rope_parameters':{'rope_type':'longrope'}", "\"longrope\""},
    {"'rope_parameters':{'rope_type':'proportional'}", "\"proportional\""},
    {"'rope_parameters':{'full_attention':{}}", "full_attention"},
    {"'rope_scaling':'linear'", "rope_scaling"},
    {"'rope_scaling':{'type':'linear'}", "factor is missing"},
    {"'rope_scaling':{'type':'llama3','factor':8}", "low_freq_factor is missing"},
    {"'rope_scaling':{'type':'yarn','factor':2,'mscale':1,'mscale_all_dim':1}", "mscale_all_dim"},
    {"'rope_scaling':{'type':'yarn','factor':2,'attention_factor':0}", "attention_factor"},
    {"'partial_rotary_factor':0.5", "partial_rotary_factor"},
    {"'layer_types':['full_attention','linear_attention','full_attention']", "linear_attention"},
    {"'layer_types':['full_attention']", "layer_types"},
    {"'layer_types':['full_attention','sliding_attention','full_attention']", "sliding_window"},
    {"'hidden_size':null", "hidden_size is missing"},
    {"'hidden_size':'2048'", "hidden_size must be a whole number"},
    {"'hidden_size':20.5", "hidden_size must be a whole number"},
    {"'vocab_size':1e12", "vocab_size"},
    {"'num_hidden_layers':100000", "num_hidden_layers"},
    {"'num_attention_heads':0", "num_attention_heads"},
    {"'num_key_value_heads':7", "num_key_value_heads"},
    {"'tie_word_embeddings':'true'", "tie_word_embeddings"},
    {"'rope_theta':'big'", "rope_theta"},
};

START_TEST(what_would_run_wrongly_is_refused_by_name)
{
    diag err;
    arch a;
    assert_fails(resolve_blocks("qwen2", refused[_i].members, &a, &err), ERR_BAD_MODEL,
                 refused[_i].words);
}
END_TEST

void add_tests(TCase *tests)
{
    if (shared_path("data/model-configs")) {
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
    tcase_add_test(tests, absent_and_null_members_take_each_familys_defaults);
    tcase_add_test(tests, gemma_gpt_oss_and_ministral_have_their_own_defaults);
    tcase_add_test(tests, each_family_has_its_own_biases);
    tcase_add_loop_test(tests, the_right_layers_slide, 0, COUNT_OF(windows));
    tcase_add_test(tests, smollm3_leaves_out_rope_where_its_layers_may_slide);
    tcase_add_test(tests, granite_and_phi3_have_their_own_defaults);
    tcase_add_loop_test(tests, each_layer_has_the_right_blocks, 0, COUNT_OF(stacks));
    tcase_add_test(tests, qwen3_moe_slides_in_every_layer_and_does_not_renormalise);
    tcase_add_test(tests, qwen3_5_takes_its_model_cards_yarn);
    tcase_add_test(tests, rope_settings_take_precedence_as_in_transformers);
    tcase_add_test(tests, yarn_has_its_defaults_and_lengthens_the_context);
    tcase_add_loop_test(tests, what_would_run_wrongly_is_refused_by_name, 0, COUNT_OF(refused));
}
