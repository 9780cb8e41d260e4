#include "engine/forward/walk.h"

void walk_begin(walk *w)
{
    const step *s = w->step;
    for (int32_t i = 0; i < w->n_shares; i++) {
        const step *in = &w->shares[i]->inputs;
        pass *p = &w->passes[i];
        *p = w->shares[i]->pass;
        p->rows = (step_rows){s->n_rows, s->n_spans, s->n_decodes, in->positions,
                              in->slots, in->spans,  in->pages};
        p->n_runs = s->n_runs;
        p->runs = in->runs;
        p->wanted = pass_all_rows(p);
        p->faults = in->faults;
        p->adapters.of_rows = step_is_adapted(s) ? in->adapters : NULL;
        p->gather = &w->gather;
    }
}

static void end_stage(walk *w)
{
    if (!w->gather.rows)
        return;
    group_gather(w->group, &w->gather);
    w->gather = (gather_args){0};
}

static void run_embedding(walk *w)
{
    embedded_rows rows[MAX_SHARES];
    for (int32_t i = 0; i < w->n_shares; i++) {
        const resident *r = w->shares[i];
        const step *in = &r->inputs;
        rows[i] = (embedded_rows){in->tokens, in->parts, in->places, in->results, r->named};
        embedding_look_up(w->arch, &r->weights->head, &w->passes[i], &rows[i]);
    }
    end_stage(w);
    for (int32_t i = 0; i < w->n_shares; i++)
        embedding_finish(w->arch, &w->shares[i]->weights->head, &w->passes[i], &rows[i]);
}

static void run_block(walk *w, size_t block)
{
    const block_spec *b = arch_block(w->arch, block);
    const block_kind *kind = block_kind_of(b);
    int stages = w->passes[0].wanted.n ? MAX_STAGES : kind->state != NULL;
    for (int32_t i = 0; kind->state && i < w->n_shares; i++)
        states_enter(&w->shares[i]->states, block, &w->shares[i]->inputs, &w->passes[i]);
    for (int32_t i = 0; i < w->n_shares; i++)
        adapter_set_enter(w->shares[i]->adapters, block, &w->passes[i].adapters);
    for (int stage = 0; stage < stages && kind->stages[stage]; stage++) {
        for (int32_t i = 0; i < w->n_shares; i++) {
            const resident *r = w->shares[i];
            kind->stages[stage](b, r->weights->blocks.at[block],
                                r->scratch[w->arch->blocks.at[block]], &w->passes[i]);
        }
        end_stage(w);
    }
}

static void pool_prompts(const walk *w)
{
    const resident *r = w->shares[0];
    pooled_rows rows = r->pooled;
    rows.n_picks = w->step->n_draws;
    rows.n_prompts = w->step->n_pooled;
    rows.picks = w->passes[0].x == rows.picked ? NULL : rows.picks;
    head_pool(w->arch, &r->weights->head, &w->passes[0], &rows);
}

static void draw_slab(walk *w, int32_t first, int32_t n)
{
    for (int32_t i = 0; i < w->n_shares; i++) {
        const resident *r = w->shares[i];
        head_logits(w->arch, &r->weights->head, &w->passes[i], r->inputs.picks + first, n,
                    r->logits);
    }
    end_stage(w);
    const step *in = &w->shares[0]->inputs;
    logit_args slab = {.n_rows = n,
                       .logits = w->shares[0]->logits,
                       .draws = in->draws + first,
                       .adjustments = in->adjustments,
                       .masks = in->masks,
                       .results = in->results + first};
    head_draw(w->arch, &w->passes[0], &slab, w->logprobs);
}

/* The next step may name these draws as its tokens, and every share embeds those. */
static void spread_draws(walk *w)
{
    w->gather.rows = w->step->n_draws;
    w->gather.at[0] = (gather_share){.piece = w->shares[0]->inputs.results,
                                     .columns = sizeof(draw_result) / sizeof(float)};
    for (int32_t i = 1; i < w->n_shares; i++)
        w->gather.at[i] =
            (gather_share){w->passes[i].piece, 0, .whole = w->shares[i]->inputs.results};
    end_stage(w);
}

void walk_head(void *context)
{
    walk *w = context;
    if (w->step->n_pooled) {
        pool_prompts(w);
        return;
    }
    int32_t n = w->step->n_draws, most = w->shares[0]->table->logit_rows;
    for (int32_t first = 0; first < n; first += most)
        draw_slab(w, first, MIN(n - first, most));
    if (n && w->n_shares > 1)
        spread_draws(w);
}

/* After the last block that has state, a row matters only if the head picks it. */
static row_range drawn_rows(const step *s)
{
    int32_t first = s->n_rows, end = 0;
    for (int32_t i = 0; i < s->n_draws; i++) {
        first = MIN(first, s->picks[i]);
        end = MAX(end, s->picks[i] + 1);
    }
    return (row_range){first, MAX(end - first, 0)};
}

/* One row of each prompt lies all over a step, so those are collected, each as a mean of itself,
 * and take the place of x. */
static void collect_picks(const resident *r, int32_t n, pass *p)
{
    p->table->pool(p->table, &(pool_args){n, p->hidden, r->inputs.pooled, p->x, r->pooled.picked});
    p->x = r->pooled.picked;
    p->wanted = (row_range){0, n};
    if (p->adapters.of_rows)
        p->adapters.of_rows = r->inputs.pooled_adapters;
}

void walk_model(void *context)
{
    walk *w = context;
    const step *s = w->step;
    bool picks_one = s->n_pooled && w->arch->head.pooling != POOL_MEAN;
    run_embedding(w);
    for (size_t block = 0; block < w->arch->blocks.n; block++) {
        bool is_last = block == w->shares[0]->states.last_with_state;
        for (int32_t i = 0; is_last && !step_recurs(s) && i < w->n_shares; i++)
            w->passes[i].wanted = drawn_rows(s);
        run_block(w, block);
        for (int32_t i = 0; is_last && picks_one && i < w->n_shares; i++)
            collect_picks(w->shares[i], s->n_pooled, &w->passes[i]);
    }
    walk_head(w);
}

void walk_part(void *context)
{
    walk *w = context;
    if (w->block == THE_EMBEDDING)
        run_embedding(w);
    else
        run_block(w, (size_t)w->block);
}
