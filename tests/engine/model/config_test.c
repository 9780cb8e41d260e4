/* The variants of config.json that a loader meets. The expected values are transformers'. */
#include "engine/model/config.h"

#include <math.h>

#include "base/json_read.h"
#include "base/mem.h"
#include "engine/job/arch_version1.h"
#include "tests/support/support.h"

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
    ck_assert(!codec_differs(&arch_version1_codec, &llama, &want));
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
