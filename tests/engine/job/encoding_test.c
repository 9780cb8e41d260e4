#include <float.h>
#include <math.h>

#include "base/random.h"
#include "engine/job/arch_version1.h"
#include "engine/job/job_encoding.h"
#include "engine/job/trace_encoding.h"
#include "tests/support/support.h"

/* Version 1 of both formats, typed from docs/spec/jobs.md. Receipts hold such bytes for good, so
 * these never change. The digests are `printf` of the bytes named there, through `sha256sum`. */
static const char job_text[] =
    "{\"version\":1,\"architecture\":{\"layers\":3,\"hidden\":64,\"mlp\":96,\"vocab\":300,"
    "\"max_positions\":512,\"heads\":4,\"kv_heads\":2,\"head_dim\":16,\"norm_eps\":1e-05,"
    "\"tied\":true,\"qkv_bias\":true,\"out_bias\":false,\"mlp_bias\":false,\"qk_norm\":true,"
    "\"rope\":{\"kind\":\"yarn\",\"theta\":10000.0,\"factor\":4.0,\"original_positions\":128,"
    "\"low_freq_factor\":0.0,\"high_freq_factor\":0.0,\"beta_fast\":32.0,\"beta_slow\":1.0,"
    "\"attention_factor\":0.1,\"truncate\":true},\"window\":32,\"sliding_layers\":[0,2]},"
    "\"prompts\":[[1,2,3]],\"samples\":1,\"sampling\":{\"temperature\":0.7,\"top_p\":0.9,"
    "\"min_p\":0.05,\"top_k\":40,\"repetition_penalty\":1.1,\"frequency_penalty\":-0.0,"
    "\"presence_penalty\":0.25,\"bias\":[{\"token\":7,\"bias\":-100.0}],\"allowed\":[5,7],"
    "\"seed\":\"18446744073709551615\"},\"stop\":{\"max_tokens\":16,\"min_tokens\":1,"
    "\"tokens\":[2],\"strings\":[\"/wA=\"],\"keep_string\":true},\"reasoning\":{\"start_token\":8,"
    "\"end_token\":9,\"open\":true,\"budget\":4},\"grammar\":\"YWJj\",\"keep_special\":true,"
    "\"logprobs\":1,\"prompt_logprobs\":0}";

static const char trace_text[] =
    "{\"version\":1,\"choices\":[{\"tokens\":[5],\"hashes\":\"efcdab8967452301\",\"text\":\"4oI=\","
    "\"finish\":\"stop\",\"stop_token\":-1,\"stop_string\":0}],\"choice_logprobs\":[\"sha256:"
    "c11c85c6c8c1a7874ad8dea21694a60973e13566d578afd51b8cd71b9e866035\"],"
    "\"prompt_hashes\":[\"0100000000000000\"],\"prompt_logprobs\":[\"sha256:"
    "efbfddcf9471a211f209f84425ac1abcf217f369ec434295e66dff7d55e778c0\"]}";

static job full_job(void)
{
    arch_version1 a = {.layers = 3,
                       .hidden = 64,
                       .mlp = 96,
                       .vocab = 300,
                       .max_positions = 512,
                       .heads = 4,
                       .kv_heads = 2,
                       .head_dim = 16,
                       .norm_eps = 1e-5f,
                       .tied = true,
                       .qkv_bias = true,
                       .qk_norm = true,
                       .window = 32,
                       .slides = {true, false, true}};
    a.rope = (rope_spec){ROPE_YARN, 1e4, 4, 128, 0, 0, 32, 1, 0.1, .truncate = true};
    arch blocks;
    diag err;
    assert_ok(arch_lift(&a, &blocks, &err));
    job j = job_defaults(&blocks);
    vec_push(&j.prompts, (token_list){0});
    vec_append(&j.prompts.at[0], ((int32_t[]){1, 2, 3}), 3);
    j.sampling = (sampling){0.7f, 0.9f, 0.05f, 40, 1.1f, -0.0f, 0.25f, .seed = UINT64_MAX};
    vec_push(&j.sampling.bias, (token_bias){7, -100});
    vec_append(&j.sampling.allowed, ((int32_t[]){5, 7}), 2);
    j.stop = (stopping){.max_tokens = 16, .min_tokens = 1, .keep_string = true};
    vec_push(&j.stop.tokens, 2);
    vec_push(&j.stop.strings, (buf){0});
    buf_add(&j.stop.strings.at[0], "\xff", 2);
    j.reasoning = (reasoning){8, 9, true, 4};
    buf_add_text(&j.grammar, "abc");
    j.keep_special = true;
    j.logprobs = 1;
    j.prompt_logprobs = 0;
    return j;
}

static void add_row(row_trace *rows, int32_t token, uint64_t hash)
{
    vec_push(&rows->tokens, token);
    vec_push(&rows->hashes, hash);
    vec_push(&rows->logprobs, -1.0f);
    vec_push(&rows->ranks, 2);
    for (int32_t i = 0; i < rows->top_count; i++)
        vec_push(&rows->top, (scored_token){7, -0.5f});
}

static outcome full_outcome(const job *j)
{
    outcome o = outcome_for(j);
    add_row(&o.prompts.at[0], 2, 1);
    add_row(&o.choices.at[0].rows, 5, 0x0123456789abcdef);
    buf_add_text(&o.choices.at[0].text, "\xe2\x82");
    o.choices.at[0].finish = FINISH_STOP;
    o.choices.at[0].stop_string = 0;
    return o;
}

/* The caller frees the result. */
static char *replaced(const char *text, const char *old, const char *with)
{
    const char *at = strstr(text, old);
    ck_assert_msg(at, "no %s", old);
    return str_format("%.*s%s%s", (int)(at - text), text, with, at + strlen(old));
}

START_TEST(version_1_of_a_job_is_written_and_read_as_documented)
{
    diag err;
    job j = full_job(), back;
    buf text = {0}, field = {0};
    job_encode(&j, &text);
    ck_assert_str_eq(text.at, job_text);
    assert_ok(job_decode(span_of(job_text), &back, &err));
    ck_assert(arch_equal(&j.model, &back.model));
    ck_assert(!job_difference(&j, &back, &field));
    back.model.kinds.at[0].attention.rope.theta = ++back.model.kinds.at[2].attention.rope.theta;
    ck_assert(job_difference(&j, &back, &field));
    ck_assert_str_eq(field.at, "architecture.rope.theta");
    job_free(&j);
    job_free(&back);
    buf_free(&text);
    buf_free(&field);
}
END_TEST

static const char added_by_2[] =
    ",\"banned\":[4],\"respellings\":[{\"token\":3,\"bytes\":\"eA==\",\"special\":true},"
    "{\"token\":6,\"bytes\":\"eQ==\",\"special\":false}],\"grammar_prefix\":\"ew==\","
    "\"text_budget\":{\"start\":\"KA==\",\"end\":\"KQ==\",\"tokens\":9,\"closing\":[41]}}";

static job full_job_2(void)
{
    job j = full_job();
    j.reasoning = job_defaults(&j.model).reasoning;
    vec_push(&j.sampling.banned, 4);
    respell(&j.respellings, 6, span_of("old"), true);
    respell(&j.respellings, 3, span_of("x"), true);
    respell(&j.respellings, 6, span_of("y"), false);
    buf_add_text(&j.grammar_prefix, "{");
    buf_add_text(&j.text_budget.start, "(");
    buf_add_text(&j.text_budget.end, ")");
    j.text_budget.tokens = 9;
    vec_push(&j.text_budget.closing, 41);
    return j;
}

START_TEST(version_2_of_a_job_is_written_and_read_as_documented)
{
    static const char *const damages[][3] = {
        {"\"banned\":[4]", "\"banned\":[300]", "token id 300"},
        {"\"token\":6", "\"token\":3", "respellings.token"},
        {"\"token\":6", "\"token\":300", "respellings.token"},
        {"YWJj", "", "no grammar"},
        {"[0,1,2,1,0,1]", "[0,3]", "a block's kind"},
        {"[0,1,2,1,0,1]", "[1]", "no block of attention"},
        {"[0,1,2,1,0,1]", "[0,1]", "each block once"},
        {"[0,1,2,1,0,1]", "[2,1,0,1]", "each block once"},
        {"\"window\":32", "\"window\":0", "each block once"},
        {"\"width\":96", "\"width\":0", "intermediate_size"},
        {"\"scale\":0.0", "\"scale\":-1", "attention_multiplier"},
        {"\"embedding_gain\":1.0", "\"embedding_gain\":0", "embedding_multiplier"},
        {"[41]", "[]", "text_budget.closing"},
        {"\"tokens\":9", "\"tokens\":-1", "text_budget.tokens"},
        {"KQ==", "", "text_budget.start"},
        {"\"end_token\":-1", "\"end_token\":9", "text_budget.end"},
    };
    diag err;
    job j = full_job_2(), back;
    buf text = {0}, field = {0};
    job_encode(&j, &text);
    ck_assert(span_starts_with(buf_span(&text), span_of("{\"version\":2,")));
    ck_assert_str_eq(strstr(text.at, ",\"banned\""), added_by_2);
    assert_ok(job_decode(buf_span(&text), &back, &err));
    ck_assert(!job_difference(&j, &back, &field));
    job_free(&back);
    for (size_t i = 0; i < COUNT_OF(damages); i++) {
        char *damaged = replaced(text.at, damages[i][0], damages[i][1]);
        assert_fails(job_decode(span_of(damaged), &back, &err), ERR_BAD_INPUT, damages[i][2]);
        free(damaged);
    }
    job_free(&j);
    buf_free(&text);
}
END_TEST

START_TEST(a_shape_that_version_1_cannot_express_is_a_list_of_blocks)
{
    static const char *const later[][3] = {
        {"\"mlp\"", "\"mamba\"", "\"mamba\" is unknown"},
        {"\"width\"", "\"clamp\":7,\"width\"", "the field \"clamp\""},
        {"\"logits\"", "\"pooled\"", "\"pooled\" is unknown"},
    };
    diag err;
    job j = full_job(), back;
    buf text = {0};
    j.model.kinds.at[1].gain = 0.25f;
    job_encode(&j, &text);
    ck_assert_ptr_nonnull(strstr(
        text.at,
        "{\"type\":\"mlp\",\"norm\":{\"eps\":1e-05},\"gain\":0.25,\"width\":96,\"bias\":false}"));
    assert_ok(job_decode(buf_span(&text), &back, &err));
    ck_assert(arch_equal(&j.model, &back.model));
    job_free(&back);
    for (size_t i = 0; i < COUNT_OF(later); i++) {
        char *changed = replaced(text.at, later[i][0], later[i][1]);
        assert_fails(job_decode(span_of(changed), &back, &err), ERR_UNAVAILABLE, later[i][2]);
        free(changed);
    }
    job_free(&j);
    buf_free(&text);
}
END_TEST

/* Typed from docs/spec/jobs.md, with every optional member of a decoder's blocks. */
static const char every_member[] =
    "{\"hidden\":64,\"vocab\":300,\"max_positions\":512,\"embedding_gain\":8.0,\"kinds\":["
    "{\"type\":\"attention\",\"norm\":{\"eps\":1e-06},\"gain\":1.0,\"normed_after\":true,"
    "\"heads\":2,\"kv_heads\":1,\"head_dim\":512,\"qkv_bias\":false,\"out_bias\":false,"
    "\"qk_norm\":true,\"rope\":{\"kind\":\"default\",\"theta\":10000.0,\"factor\":0.0,"
    "\"original_positions\":0,\"low_freq_factor\":0.0,\"high_freq_factor\":0.0,"
    "\"beta_fast\":0.0,\"beta_slow\":0.0,\"attention_factor\":0.0,\"truncate\":false,"
    "\"still_pairs\":192},\"window\":0,\"scale\":1.0,\"v_norm\":true,\"values_from_keys\":true,"
    "\"sinks\":true,\"growth\":0.1,\"growth_span\":128},"
    "{\"type\":\"mlp\",\"norm\":{\"eps\":1e-06},\"gain\":1.0,\"normed_after\":true,"
    "\"rescaled\":true,\"width\":96,\"bias\":false,\"activation\":\"gated_gelu\"},"
    "{\"type\":\"experts\",\"norm\":{\"eps\":1e-06},\"gain\":1.0,\"normed_after\":true,"
    "\"count\":4,\"chosen\":2,\"width\":32,\"renormalise\":true,\"shared_width\":0,"
    "\"activation\":\"gated_clamped\",\"limit\":7.0,\"slope\":1.702,\"bias\":true,"
    "\"expert_gains\":true,\"router_gain\":0.125,\"beside_width\":48}],\"blocks\":[0,1,0,2],"
    "\"head\":{\"type\":\"logits\",\"norm\":{\"eps\":1e-06},\"gain\":1.0,\"tied\":true,"
    "\"cap\":30.0}}";

START_TEST(optional_members_of_blocks_are_written_read_and_bounded)
{
    static const char *const damages[][3] = {
        {"512,\"qkv", "514,\"qkv", "head_dim is 514"},
        {":192", ":256", "leaves still is 256"},
        {":192", ":-1", "leaves still is -1"},
        {"\"growth\":0.1,", "", "llama_4_scaling_beta is 0"},
        {",\"growth_span\":128", "", "growth is 0"},
        {"1.0,\"normed_after", "2.0,\"normed_after", "normed_after with a gain"},
        {"\"normed_after\":true,\"rescaled", "\"rescaled", "without normed_after"},
        {"\"normed_after\":true,\"count", "\"count", "without normed_after"},
        {"gated_gelu", "gated_clamped", "a clamped gate outside experts"},
        {"gated_clamped", "gelu", "an expert with no gate"},
        {"gated_clamped", "gated_gelu", "a gate that is not clamped"},
        {"7.0", "0", "swiglu_limit is 0"},
        {"1.702", "-1", "slope of a clamped gate is -1"},
        {"0.125", "-1", "router's gain is -1"},
        {":48", ":-1", "intermediate_size is -1"},
        {"\"shared_width\":0", "\"shared_width\":8", "a shared expert with"},
        {"30.0", "-30", "final_logit_softcapping is -30"},
        {"\"sinks\"", "\"both_ways\":true,\"sinks\"", "an encoder with normed_after"},
    };
    diag err;
    norm_spec norm = {.eps = 1e-6f};
    block_spec attention = {BLOCK_ATTENTION, norm, 1, .normed_after = true,
                            .attention = {2, 1, 512, .qk_norm = true,
                                          .rope = {.theta = 1e4, .still_pairs = 192}, .scale = 1,
                                          .v_norm = true, .values_from_keys = true, .sinks = true,
                                          .growth = 0.1, .growth_span = 128}};
    block_spec mlp = {BLOCK_MLP,
                      norm,
                      1,
                      .normed_after = true,
                      .rescaled = true,
                      .mlp = {96, false, MLP_GATED_GELU}};
    block_spec experts = {
        BLOCK_EXPERTS, norm, 1, .normed_after = true,
        .experts = {4, 2, 32, true, 0, MLP_GATED_CLAMPED, 7, 1.702f, true, true, 0.125f, 48}};
    job j = full_job(), back;
    j.model = (arch){64,
                     300,
                     512,
                     8,
                     .kinds = {3, {attention, mlp, experts}},
                     .blocks = {4, {0, 1, 0, 2}},
                     .head = {HEAD_LOGITS, norm, 1, .tied = true, .cap = 30}};
    buf text = {0};
    job_encode(&j, &text);
    ck_assert_msg(strstr(text.at, every_member), "%s", text.at);
    assert_ok(job_decode(buf_span(&text), &back, &err));
    ck_assert(arch_equal(&j.model, &back.model));
    job_free(&back);
    for (size_t i = 0; i < COUNT_OF(damages); i++) {
        char *damaged = replaced(text.at, damages[i][0], damages[i][1]);
        assert_fails(job_decode(span_of(damaged), &back, &err), ERR_BAD_INPUT, damages[i][2]);
        free(damaged);
    }
    job_free(&j);
    buf_free(&text);
}
END_TEST

START_TEST(a_wide_head_or_still_pairs_need_version_2)
{
    job j = full_job();
    attention_spec *first = &j.model.kinds.at[0].attention, *last = &j.model.kinds.at[2].attention;
    if (_i)
        first->head_dim = last->head_dim = 512;
    else
        first->rope.still_pairs = last->rope.still_pairs = 2;
    buf text = {0};
    job_encode(&j, &text);
    ck_assert(span_starts_with(buf_span(&text), span_of("{\"version\":2,")));
    job_free(&j);
    buf_free(&text);
}
END_TEST

START_TEST(an_architecture_has_room_for_so_many_blocks_and_kinds)
{
    diag err;
    arch a = {0};
    block_spec b = {BLOCK_MLP, .gain = 1};
    for (b.mlp.width = 0; b.mlp.width < ARCH_MAX_KINDS; b.mlp.width++)
        assert_ok(arch_add(&a, &b, &err));
    assert_fails(arch_add(&a, &b, &err), ERR_BAD_MODEL, "of 16 kinds");
    for (b.mlp.width = 3; a.blocks.n < ARCH_MAX_BLOCKS;)
        assert_ok(arch_add(&a, &b, &err));
    assert_fails(arch_add(&a, &b, &err), ERR_BAD_MODEL, "512 blocks");
}
END_TEST

START_TEST(respellings_have_limits)
{
    static const char bytes[JOB_MAX_RESPELLED_BYTES + 1];
    diag err;
    job j = full_job();
    j.model.vocab = 2 * JOB_MAX_RESPELLINGS;
    for (int32_t token = 0; token < JOB_MAX_RESPELLINGS; token++)
        respell(&j.respellings, token, (span){bytes, token ? 1 : JOB_MAX_RESPELLED_BYTES}, false);
    assert_ok(job_check(&j, 512, &err));
    respell(&j.respellings, 0, (span){bytes, sizeof bytes}, false);
    assert_fails(job_check(&j, 512, &err), ERR_BAD_INPUT, "respellings.bytes is 513");
    respell(&j.respellings, JOB_MAX_RESPELLINGS, span_of("a"), false);
    assert_fails(job_check(&j, 512, &err), ERR_BAD_INPUT, "respellings is 65537");
    job_free(&j);
}
END_TEST

START_TEST(floats_come_back_bit_for_bit)
{
    diag err;
    rng random = {1};
    const float edges[] = {FLT_MAX, FLT_MIN, FLT_TRUE_MIN, 0};
    job j = full_job(), back;
    for (size_t i = 0; i < 500; i++) {
        float any = ldexpf(fabsf(rng_signed(&random)), rng_between(&random, -140, 127));
        j.sampling.temperature = i < COUNT_OF(edges) ? edges[i] : any;
        double *theta = &j.model.kinds.at[0].attention.rope.theta;
        *theta = j.model.kinds.at[2].attention.rope.theta =
            2 + (double)(rng_next(&random) >> 11) / 3e7;
        buf text = {0};
        job_encode(&j, &text);
        assert_ok(job_decode(buf_span(&text), &back, &err));
        ck_assert_mem_eq(&back.sampling.temperature, &j.sampling.temperature, sizeof(float));
        ck_assert_mem_eq(&back.model.kinds.at[0].attention.rope.theta, theta, sizeof(double));
        job_free(&back);
        buf_free(&text);
    }
    job_free(&j);
}
END_TEST

typedef struct {
    const char *old, *with;
    status code;
    const char *words;
} damage;

static const damage job_damage[] = {
    {"\"version\":1", "\"version\":3", ERR_UNAVAILABLE, "format 3"},
    {"\"version\":1", "\"version\":2", ERR_UNAVAILABLE, "the field \"layers"},
    {"\"samples\"", "\"banned\":[],\"samples\"", ERR_UNAVAILABLE, "the field \"banned"},
    {"\"top_k\"", "\"typical_p\":0.5,\"top_k\"", ERR_UNAVAILABLE,
     "sampling: the field \"typical_p"},
    {"\"truncate\"", "\"still_pairs\":2,\"truncate\"", ERR_UNAVAILABLE, "the field \"still_pairs"},
    {"\"head_dim\":16", "\"head_dim\":258", ERR_BAD_INPUT, "version 1 has none above 256"},
    {"yarn", "longrope", ERR_UNAVAILABLE, "\"longrope\" is unknown"},
    {"\"version\":1,", "", ERR_BAD_INPUT, "no version"},
    {"\"samples\":1,", "", ERR_BAD_INPUT, "\"samples\" is missing"},
    {"[[1,2,3]]", "[[1,2,300]]", ERR_BAD_INPUT, "token id 300"},
    {"[[1,2,3]]", "[[1],[4294967297]]", ERR_BAD_INPUT, "prompts: item 1: item 0: must be a 32"},
    {"\"max_tokens\":16", "\"max_tokens\":600", ERR_BAD_INPUT, "context length of 512"},
    {"\"kv_heads\":2", "\"kv_heads\":0", ERR_BAD_INPUT, "num_key_value_heads"},
    {"[0,2]", "[0,256]", ERR_BAD_INPUT, "no layer 256"},
    {"0.7", "1e39", ERR_BAD_INPUT, "temperature: must be a binary32"},
    {"551615", "551616", ERR_BAD_INPUT, "seed"},
    {"YWJj", "YWJ", ERR_BAD_INPUT, "grammar: must be a string in base64"},
    {"\"open\":true", "\"open\":1", ERR_BAD_INPUT, "open: must be true or false"},
};

START_TEST(a_job_that_is_damaged_or_newer_is_refused_by_name)
{
    diag err;
    job j;
    char *text = replaced(job_text, job_damage[_i].old, job_damage[_i].with);
    assert_fails(job_decode(span_of(text), &j, &err), job_damage[_i].code, job_damage[_i].words);
    free(text);
}
END_TEST

START_TEST(version_1_of_a_trace_is_written_and_read_as_documented)
{
    diag err;
    job j = full_job();
    outcome o = full_outcome(&j);
    buf text = {0};
    trace_encode(&o, &text);
    ck_assert_str_eq(text.at, trace_text);

    trace t;
    assert_ok(trace_decode(span_of(trace_text), &t, &err));
    assert_ok(trace_check(&t, &j, &err));
    const choice *want = &o.choices.at[0], *got = &t.outcome.choices.at[0];
    ck_assert(digest_equal(trace_fingerprint(&got->rows), trace_fingerprint(&want->rows)));
    ck_assert(digest_equal(t.choice_logprobs.at[0], logprobs_digest(&want->rows, 1)));
    ck_assert(span_equal(buf_span(&got->text), buf_span(&want->text)));
    ck_assert(got->finish == FINISH_STOP && got->stop_token == -1 && got->stop_string == 0);
    trace_free(&t);
    buf_free(&text);
    outcome_free(&o);
    job_free(&j);
}
END_TEST

static const damage trace_damage[] = {
    {"\"version\":1", "\"version\":7", ERR_UNAVAILABLE, "format 7"},
    {"\"stop\"", "\"diverged\"", ERR_UNAVAILABLE, "\"diverged\" is unknown"},
    {"[5]", "[5,6]", ERR_BAD_INPUT, "2 tokens and 1 row hashes"},
    {"efcdab", "ef", ERR_BAD_INPUT, "16 hex digits"},
    {"[\"0100000000000000\"]", "[]", ERR_BAD_INPUT, "one logprobs digest"},
    {"sha256:", "md5:", ERR_BAD_INPUT, "SHA-256"},
};

START_TEST(a_trace_that_is_damaged_or_newer_is_refused_by_name)
{
    diag err;
    trace t;
    const damage *d = &trace_damage[_i];
    char *text = replaced(trace_text, d->old, d->with);
    assert_fails(trace_decode(span_of(text), &t, &err), d->code, d->words);
    free(text);
}
END_TEST

START_TEST(a_trace_that_its_job_could_not_give_fails_the_check)
{
    diag err;
    job j = full_job();
    trace t;
    assert_ok(trace_decode(span_of(trace_text), &t, &err));
    j.model.vocab = 5;
    assert_fails(trace_check(&t, &j, &err), ERR_CHECK_FAILED, "the id 5");
    j.stop.max_tokens = 0;
    assert_fails(trace_check(&t, &j, &err), ERR_CHECK_FAILED, "past max_tokens");
    j.prompt_logprobs = -1;
    assert_fails(trace_check(&t, &j, &err), ERR_CHECK_FAILED, "1 scored prompts");
    j.samples = 2;
    assert_fails(trace_check(&t, &j, &err), ERR_CHECK_FAILED, "1 choices");
    trace_free(&t);
    job_free(&j);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, optional_members_of_blocks_are_written_read_and_bounded);
    tcase_add_loop_test(tests, a_wide_head_or_still_pairs_need_version_2, 0, 2);
    tcase_add_test(tests, version_1_of_a_job_is_written_and_read_as_documented);
    tcase_add_test(tests, version_2_of_a_job_is_written_and_read_as_documented);
    tcase_add_test(tests, a_shape_that_version_1_cannot_express_is_a_list_of_blocks);
    tcase_add_test(tests, an_architecture_has_room_for_so_many_blocks_and_kinds);
    tcase_add_test(tests, respellings_have_limits);
    tcase_add_test(tests, floats_come_back_bit_for_bit);
    tcase_add_loop_test(tests, a_job_that_is_damaged_or_newer_is_refused_by_name, 0,
                        COUNT_OF(job_damage));
    tcase_add_test(tests, version_1_of_a_trace_is_written_and_read_as_documented);
    tcase_add_loop_test(tests, a_trace_that_is_damaged_or_newer_is_refused_by_name, 0,
                        COUNT_OF(trace_damage));
    tcase_add_test(tests, a_trace_that_its_job_could_not_give_fails_the_check);
}
