/* The lives of requests and their sequences. */
#include <assert.h>

#include "base/clock.h"
#include "engine/schedule/scheduler.h"

request *request_new(const submission *s)
{
    const job *j = s->job;
    request *r = mem_new(1, sizeof *r);
    r->given = *s;
    r->scope = (cache_scope){s->cache_scope, s->fence, j->adapter};
    r->stops = stop_matcher_new(j->stop.strings.at, j->stop.strings.n);
    r->outcome = outcome_for(j);
    r->outcome.queued_at = clock_seconds();
    r->n_open = r->first_failed = job_choices(j);
    r->sequences = mem_new(r->n_open, sizeof *r->sequences);
    return r;
}

/* Counts one more request of that owner. */
static owner *owner_join(scheduler *s, uint64_t name)
{
    size_t i = 0;
    while (i < s->owners.n && s->owners.at[i]->name != name)
        i++;
    if (i == s->owners.n) {
        owner *o = mem_new(1, sizeof *o);
        o->name = name;
        TAILQ_INIT(&o->waiting);
        vec_push(&s->owners, o);
    }
    s->owners.at[i]->n_requests++;
    return s->owners.at[i];
}

void scheduler_add(scheduler *s, request *r)
{
    /* With no prefix cache, a request's choices still share their prompt with each other. */
    if (s->config.no_prefix_cache)
        r->scope.name = sha256((span){(const char *)&r->ticket, sizeof r->ticket});
    r->adapter = forward_adapter(s->forward, r->scope.adapter);
    r->owner = owner_join(s, r->given.owner);
    TAILQ_INSERT_TAIL(&s->requests, r, queue);
    for (size_t i = 0; i < r->n_open; i++) {
        r->sequences[i] = (sequence){.state = WAITING, .request = r, .index = i};
        TAILQ_INSERT_TAIL(&r->owner->waiting, &r->sequences[i], queue);
    }
    s->stats.waiting += r->n_open;
}

void request_release(request *r)
{
    if (--r->n_spans || r->n_open)
        return;
    stop_matcher_free(r->stops);
    free(r->sequences);
    free(r);
}

void request_end(scheduler *s, request *r, finish_reason finish, const diag *why)
{
    r->n_spans++;
    for (size_t i = 0; r->n_open; i++)
        if (r->sequences[i].state != ENDED)
            sequence_end(s, &r->sequences[i], finish, why);
    request_release(r);
}

row_range sequence_pooled_rows(const sequence *q)
{
    int32_t skipped = job_of(q)->pooling.skipped;
    pooling_kind kind = job_of(q)->model.head.pooling;
    if (kind == POOL_MEAN)
        return (row_range){skipped, q->n_prompt - skipped};
    return (row_range){kind == POOL_LAST ? q->n_prompt - 1 : 0, 1};
}

row_trace *sequence_scores(const sequence *q)
{
    size_t samples = (size_t)job_of(q)->samples;
    if (job_of(q)->prompt_logprobs < 0 || q->index % samples)
        return NULL;
    return &q->request->outcome.prompts.at[q->index / samples];
}

const row_trace *sequence_record(const sequence *q)
{
    static const row_trace nothing = {0};
    const outcome *proposed = q->request->given.proposed;
    if (!proposed)
        return NULL;
    return q->index < proposed->choices.n ? &proposed->choices.at[q->index].rows : &nothing;
}

int32_t sequence_rows_end(const sequence *q)
{
    /* No row follows the last token, whether the job or the record sets it. */
    int32_t n = (int32_t)q->tokens.n;
    if (sequence_pools(q))
        return n;
    bool record_ends = q->replaying && !q->request->given.generate_on;
    return MIN(n - record_ends, q->n_most - 1);
}

int32_t sequence_certain_end(const sequence *q)
{
    return q->replaying ? (int32_t)q->tokens.n : q->n_known;
}

int32_t sequence_next_rows(const scheduler *s, const sequence *q)
{
    int32_t reach = state_reach(s->states, &q->lease, sequence_certain_end(q));
    return MIN(sequence_rows_end(q), reach) - q->n_planned;
}

bool sequence_is_spent(const sequence *q)
{
    const row_trace *scores = sequence_scores(q);
    if (scores && (int32_t)scores->tokens.n < q->n_prompt - 1)
        return false;
    return sequence_rows_end(q) < q->n_known;
}

finish_reason sequence_spent_reason(const sequence *q)
{
    return job_of(q)->stop.max_tokens ? FINISH_CANCELLED : FINISH_LENGTH;
}

static status sequence_start(scheduler *s, sequence *q, diag *err)
{
    request *r = q->request;
    const job *j = job_of(q);
    const token_list *prompt = prompt_of(q);
    const row_trace *record = sequence_record(q);
    q->n_prompt = q->n_known = (int32_t)prompt->n;
    q->n_most = q->n_prompt + j->stop.max_tokens;
    if (q->n_most > s->config.max_context)
        q->n_most = s->config.max_context - SPARE_POSITIONS;
    vec_append(&q->tokens, prompt->at, prompt->n);
    if (record)
        vec_append(&q->tokens, record->tokens.at,
                   MIN(record->tokens.n, (size_t)(q->n_most - q->n_prompt)));
    q->replaying = record && (record->tokens.n || !r->given.generate_on);
    q->emitter = (emitter){j, s->vocab, r->stops, &r->outcome.choices.at[q->index], 0};
    return guide_new(j, q->index, s->vocab, s->grammars, &q->guide, err);
}

bool sequence_ready(scheduler *s, sequence *q)
{
    diag why;
    if (!q->guide && sequence_start(s, q, &why) != OK)
        sequence_end(s, q, FINISH_FAILED, &why);
    else if (sequence_is_spent(q))
        sequence_end(s, q, sequence_spent_reason(q), NULL);
    else
        return true;
    return false;
}

/* A sequence that goes back to wait goes to the front, with its tokens and without its lease. */
void sequence_move(scheduler *s, sequence *q, sequence_state to)
{
    owner *o = q->request->owner;
    o->running += (to == RUNNING) - (q->state == RUNNING);
    if (q->state == RUNNING) {
        TAILQ_REMOVE(&s->running, q, queue);
        s->stats.running--;
        state_release(s->states, &q->lease, &q->request->scope, q->tokens.at);
    } else {
        TAILQ_REMOVE(&o->waiting, q, queue);
        s->stats.waiting--;
    }
    q->state = to;
    if (to == RUNNING) {
        TAILQ_INSERT_TAIL(&s->running, q, queue);
        s->stats.running++;
        o->last_turn = ++s->turns;
    } else if (to == WAITING) {
        TAILQ_INSERT_HEAD(&o->waiting, q, queue);
        s->stats.waiting++;
    }
}

void sequence_end(scheduler *s, sequence *q, finish_reason finish, const diag *why)
{
    request *r = q->request;
    choice *c = &r->outcome.choices.at[q->index];
    if (c->finish == FINISH_NONE)
        choice_end(c, finish);
    if (c->finish == FINISH_FAILED && q->index < r->first_failed) {
        r->first_failed = q->index;
        r->outcome.error = *why;
    }
    sequence_move(s, q, ENDED);
    s->n_in_sweep -= q->in_sweep;
    vec_free(&q->tokens);
    guide_free(q->guide);
    drafter_free(&q->drafter);

    if (r->given.on_progress)
        r->given.on_progress(r->given.user, &r->outcome, q->index);
    if (--r->n_open)
        return;
    TAILQ_REMOVE(&s->requests, r, queue);
    r->owner->n_requests--;
    r->outcome.ended_at = clock_seconds();
    r->n_spans++;
    s->publish_stats(s);
    r->given.on_done(r->given.user, &r->outcome);
    request_release(r);
}

/* The numbers are those of the invariants in scheduler.h. Of what waits, it checks only the front.
 */
void scheduler_check(const scheduler *s)
{
    uint64_t running = 0, of_owners = 0;
    for (const sequence *q = TAILQ_FIRST(&s->running); q; q = TAILQ_NEXT(q, queue), running++) {
        int32_t n_tokens = (int32_t)q->tokens.n;
        assert(q->state == RUNNING && q->request->owner->running > 0);  /* 1 */
        assert((size_t)q->n_planned <= q->lease.pages.n * PAGE_TOKENS); /* 2 */
        assert(!s->stats.sliding_pages ||
               q->n_planned <= q->lease.end_sliding * PAGE_TOKENS);                   /* 2 */
        assert(q->lease.settled <= q->n_planned);                                     /* 2 */
        assert(q->lease.n_published <= q->n_planned && q->n_planned <= n_tokens + 1); /* 3 */
        assert(q->n_prompt <= q->n_known && q->n_known <= n_tokens);                  /* 4 */
        assert(q->lease.n_published <= q->n_known);                                   /* 4 */
        assert(q->request->n_open > 0);                                               /* 5 */
    }
    vec_foreach (owner *const, o, &s->owners) {
        const sequence *next = TAILQ_FIRST(&(*o)->waiting);
        assert(!next || (next->state == WAITING && !next->lease.pages.n)); /* 1, 2 */
        of_owners += (uint64_t)(*o)->running;
    }
    assert(running == s->stats.running && running == of_owners); /* 1 */
    assert(running <= (uint64_t)s->config.max_batch);            /* 1 */
}
