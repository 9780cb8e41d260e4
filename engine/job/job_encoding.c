#include "engine/job/job_encoding.h"

#include "base/json_write.h"
#include "engine/job/value_encoding.h"

static const char *const rope_names[] = {[ROPE_DEFAULT] = "default",
                                         [ROPE_LINEAR] = "linear",
                                         [ROPE_LLAMA3] = "llama3",
                                         [ROPE_YARN] = "yarn"};
static const codec rope_kind_codec = ENUM_CODEC(rope_names);

static const codec_member rope_members[] = {
    {"kind", offsetof(rope_spec, kind), &rope_kind_codec},
    {"theta", offsetof(rope_spec, theta), &f64_codec},
    {"factor", offsetof(rope_spec, factor), &f64_codec},
    {"original_positions", offsetof(rope_spec, original_positions), &int32_codec},
    {"low_freq_factor", offsetof(rope_spec, low_freq_factor), &f64_codec},
    {"high_freq_factor", offsetof(rope_spec, high_freq_factor), &f64_codec},
    {"beta_fast", offsetof(rope_spec, beta_fast), &f64_codec},
    {"beta_slow", offsetof(rope_spec, beta_slow), &f64_codec},
    {"attention_factor", offsetof(rope_spec, attention_factor), &f64_codec},
    {"truncate", offsetof(rope_spec, truncate), &bool_codec},
    {0},
};
static const codec rope_codec = STRUCT_CODEC(rope_members);

/* A flag for each layer, written as the numbers of the layers that have it. */
static void layers_write(const codec *self, const void *value, buf *out)
{
    (void)self;
    jw_array(out, NULL);
    for (int layer = 0; layer < ARCH_MAX_LAYERS; layer++)
        if (((const bool *)value)[layer])
            jw_int(out, NULL, layer);
    jw_array_end(out);
}

static status layers_read(const codec *self, const json_t *json, void *value, diag *err)
{
    (void)self;
    token_list layers = {0};
    status s = tokens_codec.read(&tokens_codec, json, &layers, err);
    for (size_t i = 0; s == OK && i < layers.n; i++) {
        if (layers.at[i] >= 0 && layers.at[i] < ARCH_MAX_LAYERS)
            ((bool *)value)[layers.at[i]] = true;
        else
            s = diag_set(err, ERR_BAD_INPUT, "there is no layer %d", layers.at[i]);
    }
    vec_free(&layers);
    return s;
}

static const codec layers_codec = {.write = layers_write, .read = layers_read};

static const codec_member arch_members[] = {
    {"layers", offsetof(arch, layers), &int32_codec},
    {"hidden", offsetof(arch, hidden), &int32_codec},
    {"mlp", offsetof(arch, mlp), &int32_codec},
    {"vocab", offsetof(arch, vocab), &int32_codec},
    {"max_positions", offsetof(arch, max_positions), &int32_codec},
    {"heads", offsetof(arch, heads), &int32_codec},
    {"kv_heads", offsetof(arch, kv_heads), &int32_codec},
    {"head_dim", offsetof(arch, head_dim), &int32_codec},
    {"norm_eps", offsetof(arch, norm_eps), &f32_codec},
    {"tied", offsetof(arch, tied), &bool_codec},
    {"qkv_bias", offsetof(arch, qkv_bias), &bool_codec},
    {"out_bias", offsetof(arch, out_bias), &bool_codec},
    {"mlp_bias", offsetof(arch, mlp_bias), &bool_codec},
    {"qk_norm", offsetof(arch, qk_norm), &bool_codec},
    {"rope", offsetof(arch, rope), &rope_codec},
    {"window", offsetof(arch, window), &int32_codec},
    {"sliding_layers", offsetof(arch, slides), &layers_codec},
    {0},
};
static const codec arch_codec = STRUCT_CODEC(arch_members);

static const codec_member bias_members[] = {
    {"token", offsetof(token_bias, token), &int32_codec},
    {"bias", offsetof(token_bias, bias), &f32_codec},
    {0},
};
static const codec bias_codec = STRUCT_CODEC(bias_members);
static const codec biases_codec = LIST_CODEC(token_bias, &bias_codec);

static const codec_member sampling_members[] = {
    {"temperature", offsetof(sampling, temperature), &f32_codec},
    {"top_p", offsetof(sampling, top_p), &f32_codec},
    {"min_p", offsetof(sampling, min_p), &f32_codec},
    {"top_k", offsetof(sampling, top_k), &int32_codec},
    {"repetition_penalty", offsetof(sampling, repetition_penalty), &f32_codec},
    {"frequency_penalty", offsetof(sampling, frequency_penalty), &f32_codec},
    {"presence_penalty", offsetof(sampling, presence_penalty), &f32_codec},
    {"bias", offsetof(sampling, bias), &biases_codec},
    {"allowed", offsetof(sampling, allowed), &tokens_codec},
    {"seed", offsetof(sampling, seed), &uint64_codec},
    {0},
};
static const codec sampling_codec = STRUCT_CODEC(sampling_members);

static const codec strings_codec = LIST_CODEC(buf, &bytes_codec);
static const codec_member stop_members[] = {
    {"max_tokens", offsetof(stopping, max_tokens), &int32_codec},
    {"min_tokens", offsetof(stopping, min_tokens), &int32_codec},
    {"tokens", offsetof(stopping, tokens), &tokens_codec},
    {"strings", offsetof(stopping, strings), &strings_codec},
    {"keep_string", offsetof(stopping, keep_string), &bool_codec},
    {0},
};
static const codec stop_codec = STRUCT_CODEC(stop_members);

static const codec_member reasoning_members[] = {
    {"start_token", offsetof(reasoning, start_token), &int32_codec},
    {"end_token", offsetof(reasoning, end_token), &int32_codec},
    {"open", offsetof(reasoning, open), &bool_codec},
    {"budget", offsetof(reasoning, budget), &int32_codec},
    {0},
};
static const codec reasoning_codec = STRUCT_CODEC(reasoning_members);

static const codec prompts_codec = LIST_CODEC(token_list, &tokens_codec);
#define VERSION_1_MEMBERS                                                                          \
    {"architecture", offsetof(job, model), &arch_codec},                                           \
        {"prompts", offsetof(job, prompts), &prompts_codec},                                       \
        {"samples", offsetof(job, samples), &int32_codec},                                         \
        {"sampling", offsetof(job, sampling), &sampling_codec},                                    \
        {"stop", offsetof(job, stop), &stop_codec},                                                \
        {"reasoning", offsetof(job, reasoning), &reasoning_codec},                                 \
        {"grammar", offsetof(job, grammar), &bytes_codec},                                         \
        {"keep_special", offsetof(job, keep_special), &bool_codec},                                \
        {"logprobs", offsetof(job, logprobs), &int32_codec},                                       \
    {                                                                                              \
        "prompt_logprobs", offsetof(job, prompt_logprobs), &int32_codec                            \
    }

static const codec_member version_1_members[] = {VERSION_1_MEMBERS, {0}};
static const document_format version_1 = {"job", 1, version_1_members, NULL};

/* ---- Version 2. A job of version 1 is one in which all that is added here is empty. ---- */

static const codec_member text_budget_members[] = {
    {"start", offsetof(text_budget, start), &bytes_codec},
    {"end", offsetof(text_budget, end), &bytes_codec},
    {"tokens", offsetof(text_budget, tokens), &int32_codec},
    {"closing", offsetof(text_budget, closing), &tokens_codec},
    {0},
};
static const codec text_budget_codec = STRUCT_CODEC(text_budget_members);

static const codec_member respelling_members[] = {
    {"token", offsetof(respelling, token), &int32_codec},
    {"bytes", offsetof(respelling, bytes), &bytes_codec},
    {"special", offsetof(respelling, special), &bool_codec},
    {0},
};
static const codec respelling_codec = STRUCT_CODEC(respelling_members);
static const codec respellings_codec = LIST_CODEC(respelling, &respelling_codec);

static const codec_member job_members[] = {
    VERSION_1_MEMBERS,
    {"banned", offsetof(job, sampling.banned), &tokens_codec},
    {"respellings", offsetof(job, respellings), &respellings_codec},
    {"grammar_prefix", offsetof(job, grammar_prefix), &bytes_codec},
    {"text_budget", offsetof(job, text_budget), &text_budget_codec},
    {0},
};
static const document_format job_format = {"job", JOB_VERSION, job_members, &version_1};

void job_encode(const job *j, buf *out)
{
    bool needs_2 =
        j->sampling.banned.n || j->respellings.n || j->grammar_prefix.n || j->text_budget.end.n;
    document_write(needs_2 ? &job_format : &version_1, j, out);
}

static status check_values(const job *j, diag *err)
{
    if (arch_check(&j->model, err) == OK && job_check(j, j->model.max_positions, err) == OK)
        return OK;
    err->code = ERR_BAD_INPUT;
    return diag_prefix(err, "the job");
}

status job_decode(span text, job *out, diag *err)
{
    *out = (job){0};
    status s = document_read(&job_format, text, out, err);
    if (s == OK)
        s = check_values(out, err);
    if (s != OK)
        job_free(out);
    return s;
}

static bool values_differ(const codec *c, const void *a, const void *b)
{
    buf first = {0}, second = {0};
    c->write(c, a, &first);
    c->write(c, b, &second);
    bool differ = !span_equal(buf_span(&first), buf_span(&second));
    buf_free(&first);
    buf_free(&second);
    return differ;
}

static bool name_difference(const codec_member *members, const char *a, const char *b, buf *field)
{
    for (const codec_member *m = members; m->name; m++) {
        if (!values_differ(m->codec, a + m->offset, b + m->offset))
            continue;
        buf_add_text(field, m->name);
        if (m->codec->members) {
            buf_add_char(field, '.');
            name_difference(m->codec->members, a + m->offset, b + m->offset, field);
        }
        return true;
    }
    return false;
}

bool job_difference(const job *a, const job *b, buf *field)
{
    return name_difference(job_members, (const char *)a, (const char *)b, field);
}
