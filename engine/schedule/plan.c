/* Planning a step: how many rows each sequence gets, and then the rows and their draws. */
#include "engine/schedule/scheduler.h"

/* Its next row takes a token that a step under way is still to draw. */
static bool awaits_token(const sequence *q)
{
    return q->n_planned == (int32_t)q->tokens.n;
}

static bool is_decoding(const sequence *q)
{
    return !q->replaying && q->n_known > q->n_prompt && q->n_planned >= q->n_known - 1;
}

/* Rows that it may still have. */
static int32_t rows_left(const sequence *q)
{
    return q->n_most - 1 - q->n_planned;
}

static int32_t longest_draft(const scheduler *s, const sequence *q)
{
    return q->request->given.no_drafts ? 0 : s->config.speculate;
}

static bool is_crowded(const scheduler *s)
{
    return 2 * s->stats.running > (uint64_t)s->cheap_rows;
}

bool plan_can_overlap(scheduler *s, const plan *under_way)
{
    if (s->config.look_ahead != LOOK_AHEAD_ON || s->starved)
        return false;
    for (size_t i = 0; i < under_way->spans.n; i++) {
        const planned_span *rows = &under_way->spans.at[i];
        sequence *q = rows->sequence;
        int32_t guess;
        if (q->state == ENDED)
            continue;
        if (q->lease.at_mark)
            return false;
        /* A grammar may refuse the first draw, which ends the choice before its scores are in. */
        if (sequence_scores(q) && job_of(q)->grammar.n)
            return false;
        if (q->last_draw < 0)
            continue;
        /* A step is worth waiting for if a draft could follow it. */
        if (q->replaying || rows->n_drafts || !guide_is_blind(q->guide) ||
            (longest_draft(s, q) && drafter_propose(&q->drafter, &q->tokens, true, &guess, 1)))
            return false;
    }
    return true;
}

/* Appends at most `most` guesses to the sequence's tokens, and returns how many. */
static int32_t add_drafts(scheduler *s, sequence *q, int32_t most)
{
    int32_t drafts[ENGINE_MAX_DRAFT];
    most = MIN(MIN(most, longest_draft(s, q)), rows_left(q) - 1);
    most = MIN(most, state_reach(s->states, &q->lease, q->n_known) - q->n_planned - 1);
    if (most <= 0)
        return 0;
    size_t n = guide_propose(q->guide, drafts, (size_t)most);
    if (!n)
        n = drafter_propose(&q->drafter, &q->tokens, is_crowded(s), drafts, (size_t)most);
    if (!state_extend(s->states, &q->lease, q->n_planned + 1 + (int32_t)n))
        return 0;
    vec_append(&q->tokens, drafts, n);
    return (int32_t)n;
}

static bool decodes_now(const scheduler *s, const sequence *q)
{
    return is_decoding(q) || (s->overlapping && awaits_token(q));
}

/* Finds a page for its next row, at the cost of other sequences or, at last, of itself. */
static bool find_page(scheduler *s, sequence *q)
{
    while (q->state == RUNNING && !state_extend(s->states, &q->lease, q->n_planned + 1)) {
        s->starved = true;
        if (!take_pages(s))
            return false;
    }
    return q->state == RUNNING;
}

static int32_t prefill_rows_of(const scheduler *s, const sequence *q)
{
    return decodes_now(s, q) ? 0 : sequence_next_rows(s, q);
}

/* Every decoding sequence gets a row. A prompt gets room for one, which only sliding pages can
 * lack. */
static void allot_decoding(scheduler *s)
{
    s->advancing.n = 0;
    for (sequence *q = TAILQ_FIRST(&s->running); q; q = TAILQ_NEXT(q, queue))
        if (decodes_now(s, q) ? rows_left(q) > 0 : prefill_rows_of(s, q) > 0)
            vec_push(&s->advancing, q);
    for (size_t i = 0; i < s->advancing.n; i++) {
        sequence *q = s->advancing.at[i];
        if (find_page(s, q) && decodes_now(s, q))
            vec_push(&s->allotments, (allotment){.sequence = q, .n_rows = 1});
    }
}

/* The oldest first. Returns what is left of `budget`. */
static int32_t allot_prefill_of(scheduler *s, owner *o, int32_t budget)
{
    for (sequence *q = TAILQ_FIRST(&s->running); q && o->prefill_rows; q = TAILQ_NEXT(q, queue)) {
        int32_t n_rows = q->request->owner == o ? MIN(prefill_rows_of(s, q), budget) : 0;
        n_rows = state_room_for(s->states, &q->lease, q->n_planned, n_rows);
        if (n_rows)
            vec_push(&s->allotments, (allotment){.sequence = q, .n_rows = n_rows});
        budget -= n_rows;
    }
    return admit_sequences(s, o, budget);
}

static bool wants_rows(const owner *o)
{
    return o->prefill_rows || !TAILQ_EMPTY(&o->waiting);
}

/* Owners share the prefill chunk equally. Every row in a step delays everyone's next token, so
 * among several the chunk is no longer than a full batch, unless that would waste the device. */
static void allot_prefill(scheduler *s)
{
    enum { CHEAP_STEPS_IN_A_CHUNK = 32 };
    int32_t budget = s->config.prefill_chunk, wanting = 0;
    if (s->owners.n > 1)
        budget = MIN(budget, MAX(s->config.max_batch, CHEAP_STEPS_IN_A_CHUNK * s->cheap_rows));
    for (size_t i = 0; i < s->owners.n; i++)
        s->owners.at[i]->prefill_rows = 0;
    for (sequence *q = TAILQ_FIRST(&s->running); q; q = TAILQ_NEXT(q, queue))
        q->request->owner->prefill_rows += prefill_rows_of(s, q);
    owners_order(s);
    for (size_t i = 0; i < s->owners.n; i++)
        wanting += wants_rows(s->owners.at[i]);
    for (size_t i = 0; i < s->owners.n && budget > 0; i++) {
        if (!wants_rows(s->owners.at[i]))
            continue;
        int32_t part = CEIL_DIV(budget, MAX(wanting, 1));
        budget -= part - allot_prefill_of(s, s->owners.at[i], part);
        wanting--;
    }
}

static void allot_drafts(scheduler *s)
{
    int32_t budget = s->limits.rows - s->config.prefill_chunk - s->config.max_batch;
    vec_foreach (allotment, a, &s->allotments) {
        if (!is_decoding(a->sequence) || awaits_token(a->sequence))
            continue;
        a->n_drafts = add_drafts(s, a->sequence, budget);
        a->n_rows += a->n_drafts;
        budget -= a->n_drafts;
    }
}

/* A few rows after many keys, such as drafts or the end of a cached prompt, go singly: as one span
 * they would leave most of a GPU idle, and hold up the whole step. Their bits are the same. */
static void choose_single_rows(scheduler *s)
{
    int32_t spare = s->limits.spans - s->limits.sequences;
    vec_foreach (allotment, a, &s->allotments) {
        bool is_short = a->n_rows <= forward_short_span(s->forward) && a->n_rows - 1 <= spare;
        bool many_keys = a->sequence->n_planned >= SEGMENT_PAGES * PAGE_TOKENS;
        a->singly = a->n_rows == 1 || (is_short && (many_keys || a->n_drafts));
        spare -= a->singly ? a->n_rows - 1 : 0;
    }
}

/* Adds the draw of output token `index`, if the step has room for it and `why` stays OK. */
static bool add_output_draw(const scheduler *s, step *st, sequence *q, int32_t index, diag *why)
{
    size_t words = (size_t)CEIL_DIV(job_of(q)->model.vocab, 32);
    if (st->n_masks == s->limits.masks ||
        guide_adjustments(q->guide) > (size_t)(s->limits.adjustments - st->n_adjustments))
        return false;
    draw *d = &st->draws[st->n_draws];
    if (guide_draw(q->guide, (size_t)index, d, st->adjustments + st->n_adjustments,
                   st->masks + (size_t)st->n_masks * words, why) != OK)
        return false;
    d->first_adjustment = st->n_adjustments;
    st->n_adjustments += d->n_adjustments;
    if (d->mask == 0)
        d->mask = st->n_masks++;
    q->last_draw = st->n_draws;
    return true;
}

/* Adds the sequence's next row, unless its token cannot be followed or the step is full. */
static bool add_row(const scheduler *s, step *st, sequence *q, int32_t drawn_by, diag *why)
{
    int32_t position = q->n_planned, index = position + 1 - q->n_prompt;
    int32_t token = awaits_token(q) ? -1 - drawn_by : q->tokens.at[position];
    const row_trace *scores = sequence_scores(q);
    bool proposed = position >= q->n_known && !awaits_token(q);
    if (proposed && (!guide_push(q->guide, token) || guide_completes_at(q->guide, (size_t)index)))
        return false;

    bool draws = position >= q->n_known - 1 && !sequence_pools(q);
    if (draws && !add_output_draw(s, st, q, index, why))
        return false;
    if (scores && index < 0 && position >= (int32_t)scores->tokens.n) {
        st->draws[st->n_draws] =
            (draw){.mask = -1, .given = q->tokens.at[position + 1], .top_count = scores->top_count};
        draws = true;
    }
    if (draws)
        st->picks[st->n_draws++] = st->n_rows;
    st->tokens[st->n_rows] = token;
    st->adapters[st->n_rows] = q->request->adapter;
    st->positions[st->n_rows++] = position;
    q->n_planned++;
    return true;
}

/* The rows' parts and, if the prompt ends with them, what the head pools. */
static void add_pooling(step *st, const sequence *q, row_span rows)
{
    int32_t second = job_second_part(job_of(q), q->index);
    for (int32_t i = 0; i < rows.n_rows; i++)
        st->parts[rows.first_row + i] = rows.first_position + i >= second;
    if (q->n_planned < q->n_prompt)
        return;
    row_range pooled = sequence_pooled_rows(q);
    int32_t first_row = rows.first_row + pooled.first - rows.first_position;
    bool is_mean = job_of(q)->model.head.pooling == POOL_MEAN;
    st->pooled[st->n_pooled++] = (row_range){is_mean ? st->n_draws : first_row, pooled.n};
    for (int32_t i = 0; i < pooled.n; i++)
        st->picks[st->n_draws++] = first_row + i;
}

static void add_span(scheduler *s, plan *p, step *st, const allotment *a)
{
    sequence *q = a->sequence;
    row_span rows = {st->n_rows, 0, q->n_planned, st->n_pages};
    planned_span planned = {
        .sequence = q, .first_draw = st->n_draws, .decodes = is_decoding(q) || awaits_token(q)};
    int32_t drawn_by = q->last_draw;
    diag why;
    why.code = OK;
    q->last_draw = -1;
    while (rows.n_rows < a->n_rows && add_row(s, st, q, drawn_by, &why))
        rows.n_rows++;
    if (a->n_drafts) {
        planned.n_drafts = MAX(rows.n_rows - 1, 0);
        q->tokens.n = (size_t)q->n_known + (size_t)planned.n_drafts;
    }
    if (!rows.n_rows) {
        /* A draw that cannot be made counts only now, when every token before it is confirmed. */
        if (why.code != OK)
            sequence_end(s, q, FINISH_FAILED, &why);
        return;
    }

    state_place_rows(s->states, &q->lease, rows, st);
    for (int32_t i = 0; a->singly && i < rows.n_rows; i++, st->n_decodes++)
        st->spans[st->n_spans++] =
            (row_span){rows.first_row + i, 1, rows.first_position + i, rows.first_page};
    if (!a->singly)
        st->spans[st->n_spans++] = rows;
    if (q->lease.has_cell)
        st->runs[st->n_runs++] = state_advance(s->states, &q->lease, rows, sequence_certain_end(q));
    planned.rows = rows;
    planned.pooled = st->n_pooled;
    if (sequence_pools(q))
        add_pooling(st, q, rows);
    planned.n_draws = st->n_draws - planned.first_draw;
    if (s->sweep)
        sweep_serve(s->sweep, q->strand, rows, planned.first_draw, planned.n_draws, st);
    vec_push(&p->spans, planned);
    q->request->n_spans++;
}

void plan_step(scheduler *s, plan *p, bool overlapping)
{
    s->allotments.n = 0;
    s->overlapping = overlapping;
    s->starved = s->reserved = false;
    owners_tidy(s);
    allot_decoding(s);
    allot_prefill(s);
    allot_drafts(s);
    choose_single_rows(s);

    /* Kernels want the spans of one row first. */
    step *st = forward_next_step(s->forward);
    p->spans.n = 0;
    for (int single = 1; single >= 0; single--)
        for (size_t i = 0; i < s->allotments.n; i++)
            if (s->allotments.at[i].singly == single)
                add_span(s, p, st, &s->allotments.at[i]);
    p->step = st->n_rows ? st : NULL;
}
