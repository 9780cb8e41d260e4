/* Answers one set of prompts on random weights of Qwen2.5-7B's shape, and prints each row's hash
 * for tools/gpu-check to compare.
 *
 * usage: real_size [--tiny] RUN...      RUN is batch, repeat or alone
 *        real_size [--tiny] chunks      a batch, in small chunks and with drafts
 *        real_size [--tiny] int4 RUN...   with the blocks' matrices in GPTQ's usual format
 *        real_size [--tiny] cpu PROFILE TOKEN...   replays the first answer, which is short
 *        real_size [--tiny] --shape NAME ...   any of those, on one of `cuts`
 *
 * Each run is a line of JSON, with the counters that show what it went through. --tiny shrinks
 * everything, for where there is no GPU. */
#include <stdio.h>

#include "app/eval/bench.h"
#include "app/eval/shapes.h"
#include "base/random.h"
#include "engine/blocks/random_weights.h"
#include "engine/schedule/batch.h"
#include "kernels_invariant/math/bits.h"

enum { MOST_JOBS = 32, ALONE_EVERY = 3, TINY_BLOCKS = 4 };

/* A few layers of a large shape. The last two have every kind of block. */
typedef struct {
    const char *shape, *format;
    size_t first_block, end_block;
} cut;

static const cut cuts[] = {
    {"qwen3.6-27b", "fp8", 0, 8},
    {"qwen3.6-35b-a3b", "fp8", 0, 8},
    {"gemma-4-26b-a4b", "bf16", 6, 12},
    {"gpt-oss-20b", "mxfp4", 0, 8},
};

typedef struct {
    bool tiny;
    const cut *cut; /* or NULL */
    arch arch;
    job jobs[MOST_JOBS];
    size_t n_jobs;
    engine *engine;
} subject;

/* Together the real ones fill more than 4 GiB of the KV cache. */
static int32_t prompt_length(const subject *s, size_t index, rng *r)
{
    if (index < 2)
        return index == 0 ? 9 : s->tiny ? 270 : 9000;
    return s->tiny ? rng_between(r, 20, 40) : rng_between(r, 1500, 4000);
}

static job make_job(const subject *s, size_t index)
{
    rng r = {index};
    job j = job_defaults(&s->arch);
    token_list prompt = {0};
    for (int32_t i = prompt_length(s, index, &r); i > 0; i--)
        vec_push(&prompt, rng_between(&r, 0, s->arch.vocab - 1));
    vec_push(&j.prompts, prompt);
    j.stop.max_tokens = s->tiny ? 8 : index == 0 ? 32 : 64;
    j.sampling.seed = index;
    j.sampling.temperature = index % 4 == 2 ? 0 : 1;
    j.sampling.top_p = index % 8 < 5 ? 0.9f : 1;
    j.sampling.top_k = index == 0 ? s->arch.vocab / 8 : index % 4 == 3 ? 50 : 0;
    j.logprobs = index % 3 == 0 ? 5 : -1;
    if (index % 4 == 1) { /* it repeats itself, so drafts are accepted */
        vec_push(&j.sampling.bias, (token_bias){7, 100});
        for (size_t i = prompt.n - 10; i < prompt.n; i++)
            prompt.at[i] = 7;
    }
    return j;
}

/* Each row's hash and token, and a sum of the bits of its logprobs. */
static void print_answer(size_t index, const outcome *o)
{
    const row_trace *rows = &o->choices.at[0].rows;
    printf("%s\"%zu\":[", index ? "," : "", index);
    for (size_t i = 0; i < rows->tokens.n; i++) {
        size_t top = rows->top.n / rows->tokens.n;
        uint32_t sum =
            rows->logprobs.n ? f32_bits(rows->logprobs.at[i]) + (uint32_t)rows->ranks.at[i] : 0;
        for (size_t k = i * top; k < (i + 1) * top; k++)
            sum = 31 * sum + f32_bits(rows->top.at[k].logprob) + (uint32_t)rows->top.at[k].token;
        printf("%s[\"%016llx\",%d,\"%08x\"]", i ? "," : "", (unsigned long long)rows->hashes.at[i],
               rows->tokens.at[i], sum);
    }
    printf("]");
}

typedef struct {
    engine_stats stats;
    uint64_t graphs, wgmma;
} counters;

/* The engine is idle between runs, so its device can be read. */
static counters read_counters(const subject *s)
{
    const device *d = engine_backend(s->engine)->device;
    return (counters){engine_get_stats(s->engine), d->graph_launches, d->wgmma_launches};
}

static void print_counters(const subject *s, counters before)
{
    counters now = read_counters(s);
#define GAIN(field) (unsigned long long)(now.field - before.field)
    printf("},\"arithmetic\":\"%s\",\"steps\":%llu,\"chunks\":%llu,\"drafts\":%llu,"
           "\"cached\":%llu,\"graphs\":%llu,\"wgmma\":%llu,\"capability\":%d,"
           "\"most_together\":%llu,\"kv_bytes\":%llu,\"gathers\":%llu}\n",
           engine_backend(s->engine)->profile->name, GAIN(stats.steps), GAIN(stats.prefill_chunks),
           GAIN(stats.accepted_drafts), GAIN(stats.cache_hit_tokens), GAIN(graphs), GAIN(wgmma),
           engine_backend(s->engine)->device->capability, (unsigned long long)now.stats.max_batch,
           (unsigned long long)now.stats.peak_kv_bytes,
           (unsigned long long)engine_backend(s->engine)->group->gathers);
#undef GAIN
}

/* `stride` picks the jobs, and unless `together` each runs alone. */
static status run(subject *s, const char *name, size_t stride, bool together,
                  const outcome *proposed, diag *err)
{
    submission batch[MOST_JOBS];
    outcome got[MOST_JOBS] = {0};
    size_t n = 0;
    for (size_t i = 0; i < s->n_jobs; i += stride)
        batch[n++] = (submission){.job = &s->jobs[i], .proposed = proposed};
    counters before = read_counters(s);
    status result = OK;
    for (size_t i = 0; result == OK && i < n; i += together ? n : 1)
        result = engine_run_batch(s->engine, &batch[i], together ? n : 1, &got[i], err);
    for (size_t i = 0; result == OK && i < n; i++)
        if (got[i].error.code != OK)
            result = (*err = got[i].error).code;
    if (result == OK) {
        printf("{\"run\":\"%s\",\"answers\":{", name);
        for (size_t i = 0; i < n; i++)
            print_answer(i * stride, &got[i]);
        print_counters(s, before);
    }
    for (size_t i = 0; i < n; i++)
        outcome_free(&got[i]);
    return result;
}

static status replay(subject *s, char **tokens, diag *err)
{
    outcome proposed = outcome_for(&s->jobs[0]);
    for (; *tokens; tokens++)
        vec_push(&proposed.choices.at[0].rows.tokens, (int32_t)strtol(*tokens, NULL, 10));
    status result = run(s, "cpu", MOST_JOBS, true, &proposed, err);
    outcome_free(&proposed);
    return result;
}

static status run_all(subject *s, const vocab *v, char **words, diag *err)
{
    bool cpu = strcmp(*words, "cpu") == 0, chunks = strcmp(*words, "chunks") == 0;
    weight_recipe recipe = {.seed = 1, .type = DTYPE_BF16};
    if (s->cut)
        TRY(named_format(s->cut->format, &recipe.quantised, err));
    if (strcmp(*words, "int4") == 0) {
        recipe.quantised = (weight_format){CODES_INT4, .scales = SCALES_F16, .group = 128,
                                           .zero = 1, .zeros = true};
        words++;
    }
    weight_source weights = random_weights(&recipe);
    const char *gpus = getenv("VERBATIM_TEST_DEVICE");
    engine_config config = {.backend = {.device = cpu    ? "cpu"
                                                  : gpus ? gpus
                                                         : "cuda",
                                        .arithmetic = cpu ? words[1] : NULL},
                            .prefill_chunk = !chunks   ? (s->tiny ? 400 : 0)
                                             : s->tiny ? 100
                                                       : 1111,
                            .kv_tokens = cpu || s->tiny ? 1024 : 0,
                            .max_context = s->tiny ? 1024 : 10000,
                            .no_prefix_cache = true,
                            .speculate = chunks ? 8 : 0,
                            .unsigned_work = true};
    TRY(engine_open(&s->arch, &weights, v, &config, &s->engine, err));
    if (cpu)
        return replay(s, words + 2, err);
    for (; *words; words++) {
        bool alone = strcmp(*words, "alone") == 0;
        TRY(run(s, *words, alone ? ALONE_EVERY : 1, !alone, NULL, err));
    }
    return OK;
}

/* Heads keep their sizes. */
static void shrink_block(block_spec *b)
{
    if (b->type == BLOCK_ATTENTION) {
        b->attention.heads = b->attention.kv_heads = 1;
        b->attention.window = MIN(b->attention.window, 70);
    } else if (b->type == BLOCK_DELTA_NET) {
        b->delta.key_heads = b->delta.value_heads = 1;
    } else if (b->type == BLOCK_MLP) {
        b->mlp.width = 128;
    } else {
        b->experts.count = 4;
        b->experts.chosen = 2;
        b->experts.width = 128;
        b->experts.shared_width = MIN(b->experts.shared_width, 128);
        b->experts.beside_width = MIN(b->experts.beside_width, 128);
    }
}

static status cut_down(subject *s, diag *err)
{
    arch whole = s->arch;
    s->arch.kinds.n = s->arch.blocks.n = 0;
    if (s->tiny) {
        s->arch.hidden = 128;
        s->arch.vocab = 512;
    }
    size_t end = s->cut->end_block;
    for (size_t i = s->tiny ? end - TINY_BLOCKS : s->cut->first_block; i < end; i++) {
        block_spec b = *arch_block(&whole, i);
        if (b.type == BLOCK_ATTENTION)
            b.attention.scale = 0; /* with Gemma's own, one key would hide all the others */
        if (s->tiny)
            shrink_block(&b);
        TRY(arch_add(&s->arch, &b, err));
    }
    return OK;
}

/* Takes the options, and returns the words after them; NULL if they are wrong. */
static char **choose_subject(subject *s, char **words)
{
    diag err;
    s->tiny = *words && strcmp(*words, "--tiny") == 0;
    words += s->tiny;
    for (size_t i = 0; *words && words[1] && i < COUNT_OF(cuts); i++)
        if (strcmp(*words, "--shape") == 0 && strcmp(words[1], cuts[i].shape) == 0)
            s->cut = &cuts[i];
    words += s->cut ? 2 : 0;
    const char *name = s->cut ? s->cut->shape : s->tiny ? "tiny" : "qwen2.5-7b";
    if (!*words || **words == '-' || named_shape(name, &s->arch, &err) != OK)
        return NULL;
    if (s->cut)
        return cut_down(s, &err) == OK ? words : NULL;
    if (s->tiny) {
        s->arch.kinds.at[0].attention.heads = 4; /* for four shares */
        s->arch.kinds.at[1].mlp.width = 1984;    /* for chains longer than any of the self-test's */
    }
    return words;
}

int main(int argc, char **argv)
{
    diag err;
    static subject s;
    char **words = argc > 1 ? choose_subject(&s, argv + 1) : NULL;
    if (!words) {
        fprintf(stderr, "usage: real_size [--tiny] [--shape NAME] [int4] RUN...\n");
        return 2;
    }
    s.n_jobs = s.tiny ? 4 : MOST_JOBS;
    for (size_t i = 0; i < s.n_jobs; i++)
        s.jobs[i] = make_job(&s, i);
    span *no_text = mem_new((size_t)s.arch.vocab, sizeof *no_text);
    vocab *v = vocab_from_list(no_text, NULL, s.arch.vocab);
    free(no_text);

    setvbuf(stdout, NULL, _IOLBF, 1 << 20);
    status result = run_all(&s, v, words, &err);
    engine_close(s.engine);
    vocab_free(v);
    for (size_t i = 0; i < s.n_jobs; i++)
        job_free(&s.jobs[i]);
    if (result != OK)
        fprintf(stderr, "%s\n", err.message);
    return status_exit_code(result);
}
