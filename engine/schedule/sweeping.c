/* A scheduler that sweeps: which sequences go into a sweep, and which jobs can go into none. */
#include <malloc.h>

#include "engine/schedule/boarding.h"
#include "engine/schedule/scheduler.h"

static strand_request strand_of(const scheduler *s, const sequence *q)
{
    int32_t n = sequence_rows_end(q), first = sequence_scores(q) ? 0 : q->n_prompt - 1;
    strand_request wanted = {&q->request->scope,
                             q->tokens.at,
                             n,
                             .drawn = {first, n - first},
                             .is_whole = s->whole_prompts,
                             .adapter = q->request->adapter};
    if (sequence_pools(q)) {
        wanted.drawn = sequence_pooled_rows(q);
        wanted.n_second = n - job_second_part(job_of(q), q->index);
    }
    return wanted;
}

/* Returns false if there is no room for it. */
static bool add_to_sweep(scheduler *s, sequence *q)
{
    if (!sequence_ready(s, q))
        return true;
    strand_request wanted = strand_of(s, q);
    if ((q->strand = sweep_add(s->sweep, &wanted)) < 0)
        return false;
    q->in_sweep = true;
    s->n_in_sweep++;
    s->sweep_tokens += wanted.n;
    return true;
}

static void begin_sweep(scheduler *s)
{
    sweep_begin(s->sweep, s->aboard.kept, s->aboard.held_over);
    s->swept_before = s->stats.swept_tokens;
    s->sweep_tokens = 0;
    bool has_room = true;
    for (size_t i = 0; i < s->owners.n; i++)
        for (sequence *q = TAILQ_FIRST(&s->owners.at[i]->waiting), *next; q && has_room; q = next) {
            next = TAILQ_NEXT(q, queue);
            has_room = add_to_sweep(s, q);
        }
    s->stats.sweeps += s->n_in_sweep > 0;
    s->stats.swept_rows += sweep_rows(s->sweep);
}

/* Whatever stopped it, that says nothing of the jobs. */
static void fail_sweep(scheduler *s, diag *why)
{
    why->code = ERR_UNAVAILABLE;
    for (size_t i = 0; i < s->owners.n; i++)
        for (sequence *q; (q = TAILQ_FIRST(&s->owners.at[i]->waiting)) && q->in_sweep;)
            sequence_end(s, q, FINISH_FAILED, why);
}

bool sweep_on(scheduler *s)
{
    if (!s->n_in_sweep && s->stats.waiting)
        begin_sweep(s);
    if (!s->n_in_sweep || sweep_progress(s->sweep) == 1)
        return false;
    diag why;
    if (sweep_advance(s->sweep, &why) != OK)
        fail_sweep(s, &why);
    s->stats.swept_tokens = s->swept_before + s->sweep_tokens * sweep_progress(s->sweep);
    return true;
}

void sweep_tidy(scheduler *s)
{
    bool has_ended = !s->n_in_sweep && sweep_rows(s->sweep);
    if (has_ended)
        sweep_let_go(s->sweep);
    if (has_ended || (sweep_progress(s->sweep) == 1 && sweep_nears_cap(s->sweep))) {
        constraint_cache_forget(s->grammars);
        malloc_trim(0);
    }
}

status sweep_check_submission(const scheduler *s, const submission *given, diag *err)
{
    const job *j = given->job;
    bool generates = !given->proposed || given->generate_on;
    if (generates && j->stop.max_tokens > 1) {
        if (s->config.max_memory)
            return diag_set(err, ERR_BAD_INPUT,
                            "--max-memory is for replaying and scoring: a request may then ask for "
                            "one new token at most");
        *err = s->misfit;
        return err->code;
    }
    /* The caller may hold as much again, for the next job. */
    return sweep_check(s->sweep, boarding_longest(given),
                       boarding_bytes(given) + given->callers_bytes, err);
}
