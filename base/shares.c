#include "base/shares.h"

#include <pthread.h>

#include "base/clock.h"
#include "base/mem.h"

enum { TIMES_WHAT_IS_FREE = 3 };

typedef struct {
    uint64_t owner;
    size_t amount;
} account;

struct shares {
    size_t limit;
    share_rule rule;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t given_back;
    size_t taken;
    VEC(account) accounts; /* none is empty */
};

shares *shares_new(size_t limit, share_rule rule)
{
    shares *s = mem_new(1, sizeof *s);
    *s = (shares){limit, rule, PTHREAD_MUTEX_INITIALIZER, .given_back = PTHREAD_COND_INITIALIZER};
    return s;
}

void shares_free(shares *s)
{
    if (s)
        vec_free(&s->accounts);
    free(s);
}

size_t shares_limit(const shares *s)
{
    return s->limit;
}

size_t shares_taken(shares *s)
{
    pthread_mutex_lock(&s->lock);
    size_t taken = s->taken;
    pthread_mutex_unlock(&s->lock);
    return taken;
}

size_t shares_most_for_one(const shares *s)
{
    return s->limit / (TIMES_WHAT_IS_FREE + 1) * TIMES_WHAT_IS_FREE;
}

static account *account_of(const shares *s, uint64_t owner)
{
    vec_foreach (account, a, &s->accounts)
        if (a->owner == owner)
            return a;
    return NULL;
}

static bool fits(const portion *held, size_t amount)
{
    const shares *s = held->from;
    const account *a = account_of(s, held->owner);
    size_t others = s->taken - held->amount, own = (a ? a->amount : 0) - held->amount;
    size_t owners = s->accounts.n + !a;
    if (amount <= held->amount)
        return true;
    if (s->rule == SHARE_WHILE_ANY_IS_FREE)
        return others < s->limit || own * owners < s->limit;
    if (s->rule == SHARE_WHAT_FITS)
        return others + amount <= s->limit || (own + amount) * owners <= s->limit;
    return others + amount <= s->limit &&
           own + amount <= TIMES_WHAT_IS_FREE * (s->limit - others - amount);
}

static void set(portion *held, size_t amount)
{
    shares *s = held->from;
    if (!account_of(s, held->owner))
        vec_push(&s->accounts, (account){held->owner, 0});
    account *a = account_of(s, held->owner);
    a->amount += amount - held->amount;
    s->taken += amount - held->amount;
    if (a->amount == 0)
        *a = s->accounts.at[--s->accounts.n];
    if (amount < held->amount)
        pthread_cond_broadcast(&s->given_back);
    held->amount = amount;
}

bool portion_would_fit(const portion *held, size_t amount)
{
    pthread_mutex_lock(&held->from->lock);
    bool would = fits(held, amount);
    pthread_mutex_unlock(&held->from->lock);
    return would;
}

bool portion_resize(portion *held, size_t amount)
{
    static const atomic_bool at_once = true;
    return portion_await(held, amount, &at_once);
}

bool portion_await(portion *held, size_t amount, const atomic_bool *gives_up)
{
    const double seconds_between_looks = 0.05;
    shares *s = held->from;
    bool taken;
    pthread_mutex_lock(&s->lock);
    while (!(taken = fits(held, amount)) && !(gives_up && *gives_up)) {
        struct timespec until = clock_deadline(CLOCK_MONOTONIC, seconds_between_looks);
        pthread_cond_clockwait(&s->given_back, &s->lock, CLOCK_MONOTONIC, &until);
    }
    if (taken)
        set(held, amount);
    pthread_mutex_unlock(&s->lock);
    return taken;
}

void portion_release(portion *held)
{
    if (held->from && held->amount)
        portion_resize(held, 0);
}
