#include "engine/decode/guide.h"

#include <xxhash.h>

#include "engine/decode/budget_watch.h"
#include "engine/decode/emit.h"
#include "engine/decode/grammar/intern.h"

#define NEVER SIZE_MAX

struct guide {
    const job *job;
    const vocab *vocab;
    uint64_t prompt_hash, sample;
    token_list output;

    /* Every token that is biased or, under a penalty, has been seen. */
    bool penalises;
    VEC(adjustment) adjustments; /* `repeat` says only whether the prompt has it */
    intern_table places;         /* numbers their tokens */

    size_t answer_start; /* the first token after the reasoning; NEVER while that is open */
    constraint *grammar; /* has taken the job's prefix, and the tokens from answer_start */
    size_t complete_at;
    budget_watch budget;
};

static adjustment *adjustment_for(guide *g, int32_t token)
{
    uint32_t at = INTERN(&g->places, (uint32_t)token);
    if (at == g->adjustments.n)
        vec_push(&g->adjustments, (adjustment){.token = token});
    return &g->adjustments.at[at];
}

static bool starts_reasoning(const job *j)
{
    return j->reasoning.end_token >= 0 && j->reasoning.open;
}

/* Whether the next token, being the first, may open the reasoning. */
static bool may_open_reasoning(const guide *g)
{
    const reasoning *r = &g->job->reasoning;
    return g->output.n == 0 && r->end_token >= 0 && r->start_token >= 0 && !r->open;
}

status guide_start_grammar(const job *j, constraint_cache *grammars, constraint **out, diag *err)
{
    TRY(constraint_new(grammars, buf_span(&j->grammar), out, err));
    if (!j->grammar_prefix.n ||
        constraint_take_prefix(*out, buf_span(&j->grammar_prefix), err) == OK)
        return OK;
    constraint_free(*out);
    *out = NULL;
    return err->code;
}

status guide_new(const job *j, size_t choice_index, const vocab *v, constraint_cache *grammars,
                 guide **out, diag *err)
{
    constraint *grammar = NULL;
    if (j->grammar.n)
        TRY(guide_start_grammar(j, grammars, &grammar, err));
    const sampling *s = &j->sampling;
    const token_list *prompt = &j->prompts.at[choice_index / (size_t)j->samples];
    guide *g = *out = mem_new(1, sizeof *g);
    *g = (guide){
        .job = j,
        .vocab = v,
        .prompt_hash = XXH64(prompt->at, prompt->n * sizeof *prompt->at, 0),
        .sample = choice_index % (size_t)j->samples,
        .penalises =
            s->repetition_penalty != 1 || s->frequency_penalty != 0 || s->presence_penalty != 0,
        .answer_start = starts_reasoning(j) ? NEVER : 0,
        .grammar = grammar,
        .complete_at = NEVER,
        .budget = budget_watch_for(&j->text_budget),
    };
    for (size_t i = 0; i < s->bias.n; i++)
        adjustment_for(g, s->bias.at[i].token)->bias = s->bias.at[i].bias;
    for (size_t i = 0; s->repetition_penalty != 1 && i < prompt->n; i++)
        adjustment_for(g, prompt->at[i])->repeat = 1;
    return OK;
}

void guide_free(guide *g)
{
    if (!g)
        return;
    constraint_free(g->grammar);
    budget_watch_free(&g->budget);
    vec_free(&g->output);
    vec_free(&g->adjustments);
    intern_free(&g->places);
    free(g);
}

size_t guide_length(const guide *g)
{
    return g->output.n;
}

static bool grammar_takes(guide *g, int32_t token)
{
    const respelling *own = respelling_of(&g->job->respellings, token);
    if (!own)
        return constraint_advance(g->grammar, token);
    return !own->special && own->bytes.n &&
           constraint_advance_bytes(g->grammar, buf_span(&own->bytes));
}

static bool grammar_allows(guide *g, int32_t token)
{
    size_t position = constraint_position(g->grammar);
    bool allowed = grammar_takes(g, token);
    constraint_rewind(g->grammar, position);
    return allowed;
}

bool guide_push(guide *g, int32_t token)
{
    const reasoning *r = &g->job->reasoning;
    if (token < 0 || token >= g->job->model.vocab || g->complete_at != NEVER)
        return false;
    if (may_open_reasoning(g) && token == r->start_token) {
        g->answer_start = NEVER;
    } else if (g->answer_start == NEVER) {
        if (token == r->end_token)
            g->answer_start = g->output.n + 1;
    } else if (g->grammar) {
        if (!grammar_takes(g, token))
            return false;
        if (!constraint_can_continue(g->grammar))
            g->complete_at = g->output.n + 1;
    }
    vec_push(&g->output, token);
    if (g->job->text_budget.end.n)
        budget_watch_push(&g->budget, job_token_text(g->job, g->vocab, token));
    if (g->penalises)
        adjustment_for(g, token)->count++;
    return true;
}

void guide_truncate(guide *g, size_t length)
{
    if (length >= g->output.n)
        return;
    for (size_t i = length; g->penalises && i < g->output.n; i++)
        adjustment_for(g, g->output.at[i])->count--;
    g->output.n = length;
    g->complete_at = NEVER;
    if (length < g->answer_start)
        g->answer_start = length || starts_reasoning(g->job) ? NEVER : 0;
    size_t taken = g->answer_start == NEVER ? 0 : length - g->answer_start;
    if (g->grammar)
        constraint_rewind(g->grammar, (g->job->grammar_prefix.n > 0) + taken);
    budget_watch_truncate(&g->budget, length);
}

bool guide_completes_at(const guide *g, size_t length)
{
    return g->complete_at == length;
}

bool guide_is_blind(const guide *g)
{
    return !g->penalises && !g->grammar && g->job->reasoning.budget < 0 &&
           !g->job->text_budget.end.n;
}

size_t guide_adjustments(const guide *g)
{
    return g->adjustments.n;
}

static void set_bits(uint32_t *mask, const int32_t *tokens, size_t n, bool allowed)
{
    for (size_t i = 0; i < n; i++) {
        uint32_t bit = (uint32_t)1 << tokens[i] % 32, *word = &mask[tokens[i] / 32];
        *word = allowed ? *word | bit : *word & ~bit;
    }
}

/* The one token that a spent budget leaves, or -1. */
static int32_t forced_token(guide *g)
{
    const reasoning *r = &g->job->reasoning;
    if (g->answer_start == NEVER && r->budget >= 0 && g->output.n >= (size_t)r->budget + !r->open)
        return r->end_token;
    int32_t token = budget_watch_forced(&g->budget, &g->output);
    return token < 0 || !g->grammar || grammar_allows(g, token) ? token : -1;
}

/* Clears every bit but those of `tokens`. */
static void keep_only(uint32_t *mask, size_t words, const token_list *tokens)
{
    uint32_t *kept = mem_new(words, sizeof *kept);
    set_bits(kept, tokens->at, tokens->n, true);
    for (size_t i = 0; i < words; i++)
        mask[i] &= kept[i];
    free(kept);
}

static status fill_mask(guide *g, int32_t forced, bool too_early, uint32_t *mask, diag *err)
{
    const job *j = g->job;
    const token_list *stops = &j->stop.tokens;
    size_t words = (size_t)CEIL_DIV(j->model.vocab, 32);
    if (forced >= 0) {
        memset(mask, 0, words * sizeof *mask);
        set_bits(mask, &forced, 1, true);
        return OK;
    }
    if (g->grammar && g->answer_start != NEVER) {
        TRY(constraint_mask(g->grammar, mask, err));
        vec_foreach (const respelling, r, &j->respellings)
            set_bits(mask, &r->token, 1, grammar_allows(g, r->token));
        set_bits(mask, stops->at, stops->n, constraint_is_complete(g->grammar));
        set_bits(mask, &j->reasoning.start_token, may_open_reasoning(g) ? 1 : 0, true);
    } else {
        memset(mask, 0xff, words * sizeof *mask);
        too_early |= g->grammar != NULL; /* the answer is still to come */
    }
    set_bits(mask, stops->at, too_early ? stops->n : 0, false);
    set_bits(mask, j->sampling.banned.at, j->sampling.banned.n, false);
    if (j->sampling.allowed.n)
        keep_only(mask, words, &j->sampling.allowed);
    return OK;
}

status guide_draw(guide *g, size_t position, draw *out, adjustment *adjustments, uint32_t *mask,
                  diag *err)
{
    const job *j = g->job;
    const sampling *s = &j->sampling;
    const uint64_t counter[] = {s->seed, g->prompt_hash, g->sample, position};
    *out = (draw){.random = XXH64(counter, sizeof counter, 0),
                  .temperature = s->temperature,
                  .min_p = s->min_p,
                  .top_p = s->top_p,
                  .top_k = s->top_k,
                  .repetition = s->repetition_penalty,
                  .frequency = s->frequency_penalty,
                  .presence = s->presence_penalty,
                  .n_adjustments = (int32_t)g->adjustments.n,
                  .mask = -1,
                  .given = -1,
                  .top_count = MIN(j->logprobs, j->model.vocab)};
    for (size_t i = 0; i < g->adjustments.n; i++) {
        adjustments[i] = g->adjustments.at[i];
        adjustments[i].repeat |= adjustments[i].count > 0;
    }
    bool too_early = position < (size_t)j->stop.min_tokens && j->stop.tokens.n;
    int32_t forced = forced_token(g);
    if (!too_early && !g->grammar && !s->allowed.n && !s->banned.n && forced < 0)
        return OK;
    out->mask = 0;
    return fill_mask(g, forced, too_early, mask, err);
}

size_t guide_propose(guide *g, int32_t *tokens, size_t max)
{
    if (!g->grammar || g->answer_start == NEVER || may_open_reasoning(g))
        return 0;
    return constraint_propose(g->grammar, tokens, max);
}
