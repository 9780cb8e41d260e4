/* Which waiting sequences start to run, and from how much cached work. */
#include "base/clock.h"
#include "engine/schedule/scheduler.h"

/* A prefix this long is worth waiting a step for, while another sequence computes it. */
enum { WORTH_WAITING = 32 };

/* A prompt's first choice goes ahead of the others, which then share its pages and follow its
 * scores. */
static bool waits_for_first_choice(const sequence *q)
{
    const sequence *first = q - q->index % (size_t)job_of(q)->samples;
    if (first == q || first->state == ENDED || (q->guide && !q->in_sweep))
        return false;
    const row_trace *scores = sequence_scores(first);
    size_t shared = prompt_of(q)->n - 1;
    if (scores && scores->tokens.n < shared)
        return true;
    return first->state == RUNNING && (size_t)first->lease.n_published < shared;
}

static bool waits_for_prefix(const scheduler *s, const sequence *q)
{
    const token_list *prompt = prompt_of(q);
    if (s->config.no_prefix_cache || s->sweep || sequence_scores(q))
        return false;
    for (size_t i = 0; i < s->allotments.n; i++) {
        const sequence *other = s->allotments.at[i].sequence;
        size_t n = (size_t)MIN(other->n_planned + WORTH_WAITING,
                               state_next_mark(s->states, &other->lease));
        if (n < prompt->n && n <= (size_t)other->n_prompt &&
            scopes_share(&other->request->scope, &q->request->scope, (int32_t)n) &&
            memcmp(other->tokens.at, prompt->at, n * sizeof *prompt->at) == 0)
            return true;
    }
    return false;
}

static void count_start(scheduler *s, sequence *q)
{
    outcome *o = &q->request->outcome;
    if (!o->started_at)
        o->started_at = clock_seconds();
    s->stats.snapshot_hits += q->lease.settled > 0;
    if (q->counted || s->config.no_prefix_cache || q->index % (size_t)job_of(q)->samples)
        return;
    q->counted = true;
    o->cached_tokens += (size_t)q->n_planned;
    s->stats.cache_hits += q->n_planned > 0;
    s->stats.cache_hit_tokens += (uint64_t)q->n_planned;
    s->stats.cache_queried_tokens += (uint64_t)q->n_prompt;
}

/* Past the token that ends the prompt's first turn, if it has several turns; or 0. */
static int32_t system_end_of(const sequence *q)
{
    bool *stops = mem_new((size_t)job_of(q)->model.vocab, sizeof *stops);
    vec_foreach (const int32_t, stop, &job_of(q)->stop.tokens)
        stops[*stop] = true;
    int32_t ends[2] = {0}, n = 0;
    for (int32_t i = 0; i < q->n_prompt && n < 2; i++)
        if (stops[q->tokens.at[i]])
            ends[n++] = i + 1;
    free(stops);
    return n == 2 ? ends[0] : 0;
}

/* Where the prompt's other choices, or a chat's next turn, will go on from. Nothing follows a
 * replay, which so stays one prefill. */
static int32_t tail_of(const sequence *q)
{
    if (q->replaying && job_of(q)->samples == 1)
        return 0;
    return MAX(q->n_prompt - MAX(q->request->given.unrepeated, 1), 0);
}

/* Sliding pages are taken only as a prompt goes by, so those that running ones will need are set
 * aside. Otherwise too many would start, and push out the one that has come furthest. */
static int32_t try_to_acquire(scheduler *s, sequence *q, state_request wanted)
{
    sequence *other = s->stats.sliding_pages ? TAILQ_FIRST(&s->running) : NULL;
    for (; other; other = TAILQ_NEXT(other, queue))
        wanted.owed += state_sliding_owed(s->states, &other->lease);
    return state_acquire(s->states, &q->lease, &wanted);
}

/* Takes pages for all the tokens that it has, so that a prefill never stalls halfway. */
static bool acquire_pages(scheduler *s, sequence *q)
{
    const row_trace *scores = sequence_scores(q);
    bool scoring = scores && (int32_t)scores->tokens.n < q->n_prompt - 1;
    state_request wanted = {.scope = &q->request->scope,
                            .tokens = q->tokens.at,
                            .reusable = scoring ? (int32_t)scores->tokens.n : q->n_known - 1,
                            .positions = sequence_rows_end(q),
                            .spare = (int32_t)s->stats.running / 8,
                            .shares =
                                !s->sweep && (!s->config.no_prefix_cache || job_of(q)->samples > 1),
                            .tail = tail_of(q)};
    if (s->stats.cells || s->stats.sliding_pages)
        wanted.system_end = system_end_of(q);
    const owner *o = q->request->owner;
    int32_t n_pages = state_weight_for(s->states, wanted.positions);
    bool is_scarce = s->starved || s->reserved;
    if (is_scarce && !is_within_part(s, o, n_pages) && !becomes_guest(s, q, n_pages))
        return false;
    while ((q->n_planned = try_to_acquire(s, q, wanted)) < 0)
        if (wanted.spare && (is_within_part(s, o, n_pages) || (o == s->guest && !o->running)))
            wanted.spare = 0; /* which would keep room for others to grow beyond theirs */
        else if (!take_pages_for(s, o, n_pages) && !becomes_guest(s, q, n_pages))
            break;
    s->reserved |= q->n_planned < 0;
    return q->n_planned >= 0;
}

/* Returns false if there is no room for it. It may end at once, with nothing to compute. */
static bool admit(scheduler *s, sequence *q, int32_t *budget)
{
    if (!sequence_ready(s, q))
        return true;
    if (!acquire_pages(s, q))
        return false;
    sequence_move(s, q, RUNNING);
    count_start(s, q);
    int32_t n_rows = MIN(sequence_next_rows(s, q), s->whole_prompts ? INT32_MAX : *budget);
    n_rows = state_room_for(s->states, &q->lease, q->n_planned, n_rows);
    vec_push(&s->allotments, (allotment){.sequence = q, .n_rows = n_rows});
    *budget -= n_rows;
    return true;
}

int32_t admit_sequences(scheduler *s, owner *o, int32_t budget)
{
    int32_t passed_over = 0;
    sequence *next;
    for (sequence *q = TAILQ_FIRST(&o->waiting); q; q = next) {
        bool is_full = s->stats.running >= (uint64_t)s->config.max_batch;
        if (budget <= 0 || (s->sweep && !q->in_sweep) || passed_over > s->config.max_batch ||
            (s->owners.n == 1 && (is_full || s->starved)))
            break;
        next = TAILQ_NEXT(q, queue);
        if (waits_for_first_choice(q) || waits_for_prefix(s, q))
            passed_over++;
        else if ((is_full && !take_place_for(s, o)) || !admit(s, q, &budget))
            break;
    }
    return budget;
}
