/* A tiny model with seeded weights, and what the engine's tests do with it. */
#pragma once

#include "base/random.h"
#include "engine/blocks/random_adapter.h"
#include "engine/schedule/batch.h"
#include "tests/support/support.h"

/* Token 0 is special, 1 to 255 are those bytes, and the rest are short words over a to d. */
enum { TINY_VOCAB = 300, TINY_EOS = 0 };

typedef struct {
    arch arch;
    weight_recipe recipe;
    weight_source weights;
    vocab *vocab;
} tiny;

/* Variant 0 is plain. 1 has biases, head norms and a sliding layer; 2 is small and fast. The first
 * two have products longer than 512 that are no multiple of 256. The next two are recurrent. */
enum { TINY_HYBRID = 3, TINY_EXPERTS };
/* These have windows of TINY_WINDOW, and the blocks of Gemma 4, of its experts, and of gpt-oss. */
enum { TINY_GEMMA = TINY_EXPERTS + 1, TINY_GEMMA_EXPERTS, TINY_GPT_OSS, TINY_WINDOW = 77 };
/* These pool: encoders by the mean and to a score, and decoders by the last token and the mean. */
enum { TINY_ENCODER = TINY_GPT_OSS + 1, TINY_RERANKER, TINY_LAST, TINY_MEAN, TINY_VARIANTS };
tiny *tiny_new(int variant);
/* Adds heads and experts where there are too few for that many shares. */
void tiny_allow_shares(tiny *m, int32_t n);
void tiny_free(tiny *m);

/* One adapts every projection, one a third of them, and one half, each at another rank. */
enum { TINY_ADAPTERS = 3 };
void tiny_adapters(const tiny *m, adapter out[TINY_ADAPTERS]);
void tiny_adapters_free(adapter all[TINY_ADAPTERS]);

/* Runs on the CPU, or on the device that VERBATIM_TEST_DEVICE names unless `config` names one or
 * an instruction set. Shares are all on that one device. Free pages hold NaN. */
engine *tiny_engine(const tiny *m, engine_config config);

/* Seeds take turns at the profiles that the tests' device runs; every fourth is portable-1's. */
const profile *tiny_profile(int seed);

/* A greedy job with one random prompt. */
job tiny_job(const tiny *m, rng *r, int32_t prompt_tokens, int32_t max_tokens);

/* A sampled job that runs to its length. Its prompt has the first `shared` tokens of the other's,
 * and then leaves it. */
job job_after(const tiny *m, rng *r, const job *other, int32_t shared, int32_t prompt_tokens,
              int32_t max_tokens);

outcome run_one(engine *e, submission s);

/* Fails the test unless that many shares held the model, and gathered if they were several. */
void expect_shares(const engine_stats *stats, int n);

/* Fails the test unless all that is signed is equal. */
void expect_same_rows(const row_trace *got, const row_trace *want, const char *label);
void expect_same_outcome(const outcome *got, const outcome *want, const char *label);
