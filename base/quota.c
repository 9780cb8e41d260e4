#include "base/quota.h"

#include <pthread.h>

#include "base/clock.h"
#include "base/mem.h"

enum { TIMES_WHAT_IS_FREE = 3 };

typedef struct {
    uint64_t owner;
    size_t amount;
} account;

struct quota {
    size_t limit;
    quota_rule rule;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t given_back;
    size_t taken;
    VEC(account) accounts; /* none is empty */
};

quota *quota_new(size_t limit, quota_rule rule)
{
    quota *q = mem_new(1, sizeof *q);
    *q = (quota){limit, rule, PTHREAD_MUTEX_INITIALIZER, .given_back = PTHREAD_COND_INITIALIZER};
    return q;
}

void quota_free(quota *q)
{
    if (q)
        vec_free(&q->accounts);
    free(q);
}

size_t quota_limit(const quota *q)
{
    return q->limit;
}

size_t quota_taken(quota *q)
{
    pthread_mutex_lock(&q->lock);
    size_t taken = q->taken;
    pthread_mutex_unlock(&q->lock);
    return taken;
}

size_t quota_most_for_one(const quota *q)
{
    return q->limit / (TIMES_WHAT_IS_FREE + 1) * TIMES_WHAT_IS_FREE;
}

static account *account_of(const quota *q, uint64_t owner)
{
    vec_foreach (account, a, &q->accounts)
        if (a->owner == owner)
            return a;
    return NULL;
}

static bool fits(const portion *held, size_t amount)
{
    const quota *q = held->from;
    const account *a = account_of(q, held->owner);
    size_t others = q->taken - held->amount, own = (a ? a->amount : 0) - held->amount;
    size_t owners = q->accounts.n + !a;
    if (amount <= held->amount)
        return true;
    if (q->rule == QUOTA_WHILE_ANY_IS_FREE)
        return others < q->limit || own * owners < q->limit;
    if (q->rule == QUOTA_WHAT_FITS)
        return others + amount <= q->limit || (own + amount) * owners <= q->limit;
    return others + amount <= q->limit &&
           own + amount <= TIMES_WHAT_IS_FREE * (q->limit - others - amount);
}

static void set(portion *held, size_t amount)
{
    quota *q = held->from;
    if (!account_of(q, held->owner))
        vec_push(&q->accounts, (account){held->owner, 0});
    account *a = account_of(q, held->owner);
    a->amount += amount - held->amount;
    q->taken += amount - held->amount;
    if (a->amount == 0)
        *a = q->accounts.at[--q->accounts.n];
    if (amount < held->amount)
        pthread_cond_broadcast(&q->given_back);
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
    quota *q = held->from;
    bool taken;
    pthread_mutex_lock(&q->lock);
    while (!(taken = fits(held, amount)) && !(gives_up && *gives_up)) {
        struct timespec until = clock_deadline(CLOCK_MONOTONIC, seconds_between_looks);
        pthread_cond_clockwait(&q->given_back, &q->lock, CLOCK_MONOTONIC, &until);
    }
    if (taken)
        set(held, amount);
    pthread_mutex_unlock(&q->lock);
    return taken;
}

void portion_release(portion *held)
{
    if (held->from && held->amount)
        portion_resize(held, 0);
}
