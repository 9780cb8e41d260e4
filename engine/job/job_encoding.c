#include "engine/job/job_encoding.h"

#include "engine/job/arch_encoding.h"
#include "engine/job/arch_version1.h"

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
#define SHARED_MEMBERS                                                                             \
    {"prompts", offsetof(job, prompts), &prompts_codec},                                           \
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

static const codec_member version_1_members[] = {
    {"architecture", offsetof(job, model), &lifted_arch_codec},
    SHARED_MEMBERS,
    {0},
};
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

static const codec_member pooling_members[] = {
    {"second_parts", offsetof(pooling, second_parts), &tokens_codec},
    {"skipped", offsetof(pooling, skipped), &int32_codec},
    {"dimensions", offsetof(pooling, dimensions), &int32_codec},
    {"normalise", offsetof(pooling, normalise), &bool_codec},
    {0},
};
static const codec pooling_codec = {.write = struct_write,
                                    .read = struct_read,
                                    .members = pooling_members,
                                    .optional_size = sizeof(pooling)};

static const codec_member job_members[] = {
    {"architecture", offsetof(job, model), &arch_codec},
    SHARED_MEMBERS,
    {"banned", offsetof(job, sampling.banned), &tokens_codec},
    {"respellings", offsetof(job, respellings), &respellings_codec},
    {"grammar_prefix", offsetof(job, grammar_prefix), &bytes_codec},
    {"text_budget", offsetof(job, text_budget), &text_budget_codec},
    {"pooling", offsetof(job, pooling), &pooling_codec},
    {"adapter", offsetof(job, adapter), &optional_digest_codec},
    {0},
};
static const document_format job_format = {"job", JOB_VERSION, job_members, &version_1};

void job_encode(const job *j, buf *out)
{
    arch_version1 old;
    bool needs_2 = !arch_lower(&j->model, &old) || j->sampling.banned.n || j->respellings.n ||
                   j->grammar_prefix.n || j->text_budget.end.n || job_has_adapter(j);
    document_write(needs_2 ? &job_format : &version_1, j, out);
}

/* One model has one spelling, and no kind is there that no weights vouch for. */
static status check_kinds(const arch *a, diag *err)
{
    arch again = *a;
    again.kinds.n = again.blocks.n = 0;
    for (size_t i = 0; i < a->blocks.n; i++)
        TRY(arch_add(&again, arch_block(a, i), err));
    if (arch_equal(a, &again))
        return OK;
    return diag_set(err, ERR_BAD_INPUT, "kinds must list each block once, in order of first use");
}

static status check_values(const job *j, diag *err)
{
    if (arch_check(&j->model, err) == OK && check_kinds(&j->model, err) == OK &&
        job_check(j, j->model.max_positions, err) == OK)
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

static bool name_difference(const codec_member *members, const char *a, const char *b, buf *field)
{
    for (const codec_member *m = members; m->name; m++) {
        if (!codec_differs(m->codec, a + m->offset, b + m->offset))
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
    arch_version1 first, second; /* so that the name is one that the receipt has */
    if (!arch_equal(&a->model, &b->model) && arch_lower(&a->model, &first) &&
        arch_lower(&b->model, &second)) {
        buf_add_text(field, "architecture.");
        return name_difference(arch_version1_codec.members, (const char *)&first,
                               (const char *)&second, field);
    }
    return name_difference(job_members, (const char *)a, (const char *)b, field);
}
