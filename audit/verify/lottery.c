#include "audit/verify/lottery.h"

#include <inttypes.h>
#include <math.h>

#include "base/hash.h"

/* By the last moment, the chance that a position was never hit is e^-40. */
enum { FIRST_DRUM = 256, LAST_MOMENT = 40 };

static void turn(lottery_drum *d)
{
    d->moment -= log((double)((rng_next(&d->random) >> 11) + 1) * 0x1p-53) / (double)d->size;
}

/* Each drum has as many positions as all before it, whether or not the store has reached them. */
void lottery_add(lottery *l, uint64_t seed, const char *name, size_t store, int64_t last)
{
    for (int64_t after = 0, size = FIRST_DRUM; after < last; size = after += size) {
        lottery_drum d = {store, after, size, last, .moment = 0};
        char *text = str_format("%" PRIu64 " %s %" PRId64, seed, name, after);
        digest start = sha256(span_of(text));
        free(text);
        memcpy(&d.random.state, start.bytes, sizeof d.random.state);
        turn(&d);
        vec_push(l, d);
    }
}

bool lottery_next(lottery *l, size_t *store, int64_t *position)
{
    for (;;) {
        lottery_drum *first = NULL;
        vec_foreach (lottery_drum, d, l)
            first = !first || d->moment < first->moment ? d : first;
        if (!first || first->moment > LAST_MOMENT)
            return false;
        *store = first->store;
        *position = first->after + 1 + (int64_t)(rng_next(&first->random) % (uint64_t)first->size);
        turn(first);
        if (*position <= first->last)
            return true;
    }
}
