/* What is done with a row of logits: its hash, the draw, and logprobs. */
#include <xxhash.h>

#include "base/mem.h"
#include "kernels_invariant/math/sampling.h"
#include "kernels_invariant/reference/entries.h"

static void hash_row(const reference_table *t, const float *raw, draw_result *r)
{
    int32_t vocab = t->base.limits.vocab;
    float first = -INFINITY, second = -INFINITY;
    r->hash = 0;
    r->fault = DRAW_NOT_FINITE;
    for (int32_t i = 0; i < vocab; i++) {
        float logit = t->logits[i] = raw[i] + 0.0f;
        if (!isfinite(logit))
            return;
        second = MAX(second, MIN(first, logit));
        first = MAX(first, logit);
    }
    size_t tiles = 0;
    for (int32_t i = 0; i < vocab; i += HASH_TILE)
        t->weights[tiles++] = XXH64(t->logits + i, MIN(vocab - i, HASH_TILE) * sizeof(float), 0);
    r->hash = XXH64(t->weights, tiles * sizeof(uint64_t), 0);
    r->fault = DRAW_OK;
    r->peak = first;
    r->margin = first - second;
}

void reference_hash_rows(kernel_table *t, const logit_args *a)
{
    for (int32_t row = 0; row < a->n_rows; row++)
        hash_row((reference_table *)t, a->logits + (size_t)row * t->limits.vocab, &a->results[row]);
}

static int best_first(const void *a, const void *b)
{
    uint64_t x = ((const ranked_token *)a)->key, y = ((const ranked_token *)b)->key;
    return (x < y) - (x > y);
}

static void rank_tokens(const reference_table *t, const float *logits)
{
    for (int32_t i = 0; i < t->base.limits.vocab; i++)
        t->ranked[i] = (ranked_token){.key = rank_key(logits[i], i)};
    qsort(t->ranked, (size_t)t->base.limits.vocab, sizeof *t->ranked, best_first);
}

static void adjust(const reference_table *t, const logit_args *a, const draw *d, float *logits)
{
    int32_t vocab = t->base.limits.vocab;
    for (int32_t i = 0; i < d->n_adjustments; i++) {
        const adjustment *change = &a->adjustments[d->first_adjustment + i];
        logits[change->token] = adjusted_logit(logits[change->token], change, d);
    }
    for (int32_t i = 0; d->mask >= 0 && i < vocab; i++)
        if (!(a->masks[(size_t)d->mask * CEIL_DIV(vocab, 32) + i / 32] >> i % 32 & 1))
            logits[i] = -INFINITY;
}

/* From the ranked, adjusted logits, whose best is `peak`. */
static int32_t draw_token(const reference_table *t, const draw *d, float peak)
{
    int32_t vocab = t->base.limits.vocab;
    uint64_t total = 0;
    for (int32_t i = 0; i < vocab; i++) {
        bool in_top_k = !d->top_k || i < d->top_k;
        float logit = t->logits[rank_key_token(t->ranked[i].key)];
        t->ranked[i].weight = in_top_k ? token_weight(logit, peak, d) : 0;
        total += t->ranked[i].weight;
    }
    uint64_t wanted = nucleus_weight(total, d->top_p), kept = 0;
    for (int32_t i = 0; i < vocab; i++) {
        uint64_t weight = kept < wanted ? t->ranked[i].weight : 0;
        t->weights[rank_key_token(t->ranked[i].key)] = weight;
        kept += weight;
    }
    int32_t token = 0;
    for (uint64_t point = multiply_high(d->random, kept); point >= t->weights[token]; token++)
        point -= t->weights[token];
    return token;
}

void reference_sample(kernel_table *table, const logit_args *a)
{
    const reference_table *t = (reference_table *)table;
    size_t vocab = (size_t)table->limits.vocab;
    for (int32_t row = 0; row < a->n_rows; row++) {
        const draw *d = &a->draws[row];
        draw_result *r = &a->results[row];
        r->token = r->fault ? 0 : MAX(d->given, 0);
        if (r->fault || d->given >= 0)
            continue;
        memcpy(t->logits, a->logits + row * vocab, vocab * sizeof(float));
        adjust(t, a, d, t->logits);
        rank_tokens(t, t->logits);
        int32_t best = rank_key_token(t->ranked[0].key);
        if (t->logits[best] == -INFINITY)
            r->fault = DRAW_NOTHING_ALLOWED;
        else
            r->token = d->temperature == 0.0f ? best : draw_token(t, d, t->logits[best]);
    }
}

void reference_logprobs(kernel_table *table, const logit_args *a)
{
    const reference_table *t = (reference_table *)table;
    int32_t vocab = table->limits.vocab;
    for (int32_t row = 0; row < a->n_rows; row++) {
        const float *raw = a->logits + (size_t)row * vocab;
        draw_result *r = &a->results[row];
        if (r->fault || a->draws[row].top_count < 0)
            continue;
        uint64_t total = 0;
        for (int32_t i = 0; i < vocab; i++)
            total += whole_weight(exp_f32(raw[i] - r->peak));
        float log_of_total = log_total(total);
        r->logprob = logprob_of(raw[r->token], r->peak, log_of_total);
        rank_tokens(t, raw);
        for (int32_t i = 0; i < vocab; i++) {
            int32_t token = rank_key_token(t->ranked[i].key);
            if (token == r->token)
                r->rank = i + 1;
            if (i < a->draws[row].top_count) {
                r->top_tokens[i] = token;
                r->top_logprobs[i] = logprob_of(raw[token], r->peak, log_of_total);
            }
        }
    }
}
