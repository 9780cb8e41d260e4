#include "engine/decode/drafts.h"

enum { SHORTEST_MATCH = 2, LONGER_MATCH = 4, SURE_MATCH = 8, LONGEST_PAUSE_LOG2 = 6 };

void drafter_free(drafter *d)
{
    free(d->latest);
    *d = (drafter){0};
}

/* The entry for the `length` tokens before position `end`. */
static int32_t *entry(const drafter *d, const int32_t *tokens, size_t end, size_t length)
{
    uint64_t hash = length;
    for (size_t i = end - length; i < end; i++)
        hash = (hash + (uint64_t)tokens[i]) * 0x9e3779b97f4a7c15;
    return &d->latest[(hash >> 32) % d->size];
}

static void index_tokens(drafter *d, const token_list *tokens)
{
    if (d->size < 4 * tokens->n) {
        free(d->latest);
        d->size = 8 * tokens->n;
        d->latest = mem_new(d->size, sizeof *d->latest);
        d->indexed = SHORTEST_MATCH;
    }
    for (; d->indexed < tokens->n; d->indexed++) {
        *entry(d, tokens->at, d->indexed, SHORTEST_MATCH) = (int32_t)d->indexed;
        if (d->indexed >= LONGER_MATCH)
            *entry(d, tokens->at, d->indexed, LONGER_MATCH) = (int32_t)d->indexed;
    }
}

/* How many tokens before `position` equal the last ones, up to `most`. */
static size_t match_length(const token_list *tokens, size_t position, size_t most)
{
    size_t n = 0;
    while (n < MIN(position, most) && tokens->at[position - 1 - n] == tokens->at[tokens->n - 1 - n])
        n++;
    return n;
}

size_t drafter_propose(drafter *d, const token_list *tokens, bool cautious, int32_t *out,
                       size_t max)
{
    if (tokens->n < MAX(d->resume_at, LONGER_MATCH))
        return 0;
    index_tokens(d, tokens);
    size_t most = MAX(max, SURE_MATCH);
    size_t from = (size_t)*entry(d, tokens->at, tokens->n, LONGER_MATCH);
    if (match_length(tokens, from, most) < LONGER_MATCH)
        from = (size_t)*entry(d, tokens->at, tokens->n, SHORTEST_MATCH);
    size_t matched = match_length(tokens, from, most);
    if (matched < (cautious ? SURE_MATCH : SHORTEST_MATCH))
        return 0;
    /* The longer the match, the further it is trusted. A repetition runs on into the guess. */
    size_t n = MIN(max, matched);
    for (size_t i = 0; i < n; i++)
        out[i] = from + i < tokens->n ? tokens->at[from + i] : out[from + i - tokens->n];
    return n;
}

void drafter_learn(drafter *d, size_t length, bool any_accepted)
{
    d->misses = any_accepted ? 0 : MIN(d->misses + 1, LONGEST_PAUSE_LOG2 + 1);
    d->resume_at = d->misses > 1 ? length + ((size_t)1 << (d->misses - 1)) : 0;
}
