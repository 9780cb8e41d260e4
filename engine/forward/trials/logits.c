/* Trials of the entries that read rows of logits. */
#include <float.h>

#include "engine/forward/trials/rig.h"
#include "kernels_invariant/math/bits.h"

static draw random_draw(trial_rig *r, int32_t row)
{
    static const float temperatures[] = {0, 1, 0.7f, 1e-38f, 30}, shares[] = {1, 0.9f, 0.3f, 0};
    static const int32_t counts[] = {0, 0, 1, 40, 700};
    rng *g = &r->random;
    draw d = {.repetition = 1.3f, .frequency = 0.4f, .presence = -0.7f, .given = -1};
    d.random = row % 5 == 4 ? UINT64_MAX : rng_next(g);
    d.temperature = temperatures[(row + 1) % 5];
    d.top_p = shares[rng_between(g, 0, 3)];
    d.min_p = rng_between(g, 0, 2) ? 0 : 0.05f;
    d.top_k = counts[rng_between(g, 0, 4)];
    d.n_adjustments = rng_between(g, 0, 1) * 8;
    d.mask = row == 11 ? 1 : rng_between(g, -1, 0);
    d.top_count = rng_between(g, -1, MAX_TOP_LOGPROBS);
    d.given = row == 7 ? 5 : -1;
    return d;
}

/* The start-up case takes every path of a sampler. At a high temperature the weights are nearly
 * equal, so that a cut in the wrong place moves the token. */
static const struct {
    float temperature, top_p, min_p;
    int32_t top_k;
    bool restricted; /* by a mask, and adjusted */
} every_path[] = {
    {0, 1, 0, 0, false},    {0, 1, 0, 0, true},      {0.7f, 1, 0, 0, false},
    {30, 1, 0, 40, false},  {30, 1, 0, 700, false},  {30, 0.3f, 0, 700, false},
    {30, 0.3f, 0, 0, true}, {30, 1, 0.8f, 0, false}, {1, 0.9f, 0.05f, 40, true},
};

static draw draw_on_path(trial_rig *r, int32_t row)
{
    draw d = random_draw(r, 0);
    d.temperature = every_path[row].temperature;
    d.top_p = every_path[row].top_p;
    d.min_p = every_path[row].min_p;
    d.top_k = every_path[row].top_k;
    d.mask = every_path[row].restricted ? 0 : -1;
    d.n_adjustments = every_path[row].restricted ? 8 : 0;
    d.top_count = row % 3 ? -1 : MAX_TOP_LOGPROBS >> (row / 3);
    return d;
}

static void record_words(trial_rig *r, const char *name, int32_t row, const void *words, int32_t n)
{
    rig_output(r, (trial_array){.name = name, .first_row = row, .rows = 1, .columns = n}, words);
}

static void record_result(trial_rig *r, int32_t row, const draw *d, const draw_result *got)
{
    record_words(r, "the fault", row, &got->fault, 1);
    if (got->fault != DRAW_NOT_FINITE) {
        record_words(r, "the hash", row, &got->hash, 2);
        record_words(r, "the peak", row, &got->peak, 1);
        record_words(r, "the margin", row, &got->margin, 1);
    }
    if (r->variant >= TO_SAMPLE)
        record_words(r, "the token", row, &got->token, 1);
    if (r->variant < TO_LOGPROBS || got->fault || d->top_count < 0)
        return;
    record_words(r, "the logprob", row, &got->logprob, 1);
    record_words(r, "the rank", row, &got->rank, 1);
    record_words(r, "the top tokens", row, got->top_tokens, d->top_count);
    record_words(r, "the top logprobs", row, got->top_logprobs, d->top_count);
}

void try_logits(trial_rig *r, int number)
{
    enum { MOST = 30 };
    bool on_paths = number == EVERY_PATH_CASE, large = number && !on_paths;
    int32_t rows = large ? MOST : on_paths ? (int32_t)COUNT_OF(every_path) : 3;
    int32_t vocab = r->t->limits.vocab, words = CEIL_DIV(vocab, 32);
    float *logits = rig_floats(r, (size_t)rows * vocab, number == 3 ? FLT_MAX : 12);
    for (int32_t i = 0; number == 2 && i < rows * vocab; i++)
        logits[i] = (float)(int)logits[i] * (i % 2 ? 0.25f : -0.25f); /* ties, and both zeros */
    if (large)
        logits[14 * vocab - 1] = number % 2 ? INFINITY : NAN;
    draw draws[MOST];
    for (int32_t row = 0; row < rows; row++)
        draws[row] = on_paths ? draw_on_path(r, row) : random_draw(r, row);
    adjustment changes[8];
    for (int32_t i = 0; i < 8; i++)
        changes[i] = (adjustment){vocab - 1 - 3 * i,
                                  (on_paths ? 30.0f : 9.0f) * rng_signed(&r->random), i % 3, i % 2};
    uint32_t *masks = mem_new(2 * (size_t)words, sizeof *masks); /* the second allows nothing */
    for (int32_t i = 0; i < words; i++)
        masks[i] = (uint32_t)rng_next(&r->random);

    rig_describe(r, "%d rows of %d logits", rows, vocab);
    rig_input(r, "draw", BY_ROW, draws, rows, sizeof(draw) / sizeof(uint32_t));
    rig_input(r, "logits", BY_ROW, logits, rows, vocab);

    draw_result results[MOST];
    logit_args a = {.n_rows = rows, .logits = rig_give(r, logits, (size_t)rows * vocab)};
    a.draws = rig_upload(r, draws, (size_t)rows * sizeof *draws);
    a.adjustments = rig_upload(r, changes, sizeof changes);
    a.masks = rig_upload(r, masks, 2 * (size_t)words * sizeof *masks);
    a.results = rig_blank(r, sizeof results);
    free(masks);
    r->t->hash_rows(r->t, &a);
    if (r->variant >= TO_SAMPLE)
        r->t->sample(r->t, &a);
    if (r->variant >= TO_LOGPROBS)
        r->t->logprobs(r->t, &a);
    rig_download(r, results, a.results, sizeof results);
    for (int32_t row = 0; row < rows; row++)
        record_result(r, row, &draws[row], &results[row]);
}
