/* Turns among owners. One that is alone has the whole engine, and its sequences run oldest first.
 * Among several, each is due an equal part of the batch and of the KV cache. It may use more while
 * nobody claims that, and gives it back by the sequence, the youngest first.
 *
 * A sequence that is larger than its owner's part might then never run, so such ones take turns in
 * time: after it has been refused for some steps, it is the guest for as many, and the others have
 * what it leaves. Each of its turns is twice as long as the last, so that it comes to an end. */
#include "engine/schedule/scheduler.h"

enum { FIRST_TURN_STEPS = 256 };

/* Those with the least to compute go first, so that the others can have the rows that they leave.
 */
static int by_turn(const void *a, const void *b)
{
    const owner *x = *(owner *const *)a, *y = *(owner *const *)b;
    if (x->prefill_rows != y->prefill_rows)
        return x->prefill_rows < y->prefill_rows ? -1 : 1;
    if (x->running != y->running)
        return x->running < y->running ? -1 : 1;
    return (x->last_turn > y->last_turn) - (x->last_turn < y->last_turn);
}

void owners_order(scheduler *s)
{
    if (s->owners.n > 1)
        qsort(s->owners.at, s->owners.n, sizeof *s->owners.at, by_turn);
}

void owners_tidy(scheduler *s)
{
    if (s->guest && (s->guest->running == 0 || --s->guest_steps == 0))
        s->guest = NULL;
    size_t kept = 0;
    for (size_t i = 0; i < s->owners.n; i++)
        if (s->owners.at[i]->n_requests)
            s->owners.at[kept++] = s->owners.at[i];
        else
            free(s->owners.at[i]);
    s->owners.n = kept;
}

static bool put_back_youngest(scheduler *s, const owner *o)
{
    if (s->overlapping) {
        s->starved = true;
        return false;
    }
    sequence *q = TAILQ_LAST(&s->running, sequence_queue);
    while (q->request->owner != o)
        q = TAILQ_PREV(q, sequence_queue, queue);
    size_t kept = 0;
    for (size_t i = 0; i < s->allotments.n; i++)
        if (s->allotments.at[i].sequence != q)
            s->allotments.at[kept++] = s->allotments.at[i];
    s->allotments.n = kept;
    sequence_move(s, q, WAITING);
    s->stats.preemptions++;
    return true;
}

bool take_place_for(scheduler *s, const owner *o)
{
    const owner *most = o;
    for (size_t i = 0; i < s->owners.n; i++)
        most = s->owners.at[i]->running > most->running ? s->owners.at[i] : most;
    return most->running > o->running + 1 && put_back_youngest(s, most);
}

static double pages_to_give(const scheduler *s, const owner *o)
{
    return o == s->guest && o->running == 1 ? 0 : o->pages;
}

/* Returns the owner with the most pages to give; or the guest, if nobody has any. */
static const owner *owners_weigh(scheduler *s)
{
    const owner *most = s->guest ? s->guest : s->owners.at[0];
    if (s->owners.n == 1)
        return most;
    for (size_t i = 0; i < s->owners.n; i++)
        s->owners.at[i]->pages = 0;
    for (sequence *q = TAILQ_FIRST(&s->running); q; q = TAILQ_NEXT(q, queue))
        q->request->owner->pages += state_weight(s->states, &q->lease);
    for (size_t i = 0; i < s->owners.n; i++)
        if (pages_to_give(s, s->owners.at[i]) > pages_to_give(s, most))
            most = s->owners.at[i];
    return most;
}

static double equal_part(const scheduler *s)
{
    return (double)s->stats.pages / (double)s->owners.n;
}

bool take_pages(scheduler *s)
{
    return put_back_youngest(s, owners_weigh(s));
}

bool is_within_part(scheduler *s, const owner *o, int32_t n_pages)
{
    owners_weigh(s);
    return s->owners.n > 1 && o->pages + n_pages <= equal_part(s);
}

bool take_pages_for(scheduler *s, const owner *o, int32_t n_pages)
{
    const owner *most = owners_weigh(s);
    bool is_due = (o == s->guest && o->running == 0) ||
                  (o->pages + n_pages <= equal_part(s) && pages_to_give(s, most) > equal_part(s));
    return most != o && is_due && put_back_youngest(s, most);
}

bool becomes_guest(scheduler *s, sequence *q, int32_t n_pages)
{
    const owner *o = q->request->owner;
    int64_t turn = MAX(2 * q->steps_as_guest, FIRST_TURN_STEPS);
    if (s->owners.n == 1 || o->running || n_pages <= equal_part(s) || ++q->steps_refused < turn ||
        s->guest)
        return false;
    if (s->overlapping) {
        s->starved = true;
        return false;
    }
    s->guest = o;
    s->guest_steps = q->steps_as_guest = turn;
    q->steps_refused = 0;
    return true;
}
