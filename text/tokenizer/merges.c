#include "text/tokenizer/merges.h"

#include "base/json_read.h"
#include "base/random.h"

/* A slot is left id (21 bits), right id (21) and rank (22). Ranks start at 1, so 0 is empty. */
enum { ID_BITS = 21, RANK_BITS = 22, NO_MERGE = 0 };
_Static_assert(SPELLINGS_MAX_IDS == 1 << ID_BITS && MERGES_MAX == (1 << RANK_BITS) - 1,
               "ids and ranks fill their bits");

struct merges {
    const lexicon *words;
    table_shape shape;
    uint64_t *slots;
    int32_t *results;     /* by rank */
    bool joins[256][256]; /* by the last byte of a left spelling, and the first of a right one */
};

static uint64_t pair_key(int32_t left, int32_t right)
{
    return (uint64_t)left << ID_BITS | (uint64_t)right;
}

static uint64_t *slot_for(const merges *m, uint64_t key)
{
    for (uint64_t at = rng_next(&(rng){key ^ m->shape.seed});; at++) {
        uint64_t *slot = &m->slots[at & m->shape.mask];
        if (!*slot || *slot >> RANK_BITS == key)
            return slot;
    }
}

static bool read_pair(const json_t *entry, span *left, span *right)
{
    if (json_is_array(entry)) {
        *left = json_span(json_array_get(entry, 0));
        *right = json_span(json_array_get(entry, 1));
        return json_array_size(entry) == 2 && left->n && right->n;
    }
    span both = json_span(entry);
    const char *space = memchr(both.at, ' ', both.n);
    if (!space)
        return false;
    *left = (span){both.at, (size_t)(space - both.at)};
    *right = (span){space + 1, both.n - left->n - 1};
    return left->n && right->n && !memchr(right->at, ' ', right->n);
}

static status add_merge(merges *m, const json_t *entry, size_t index, buf *joined, diag *err)
{
    span left, right;
    if (!read_pair(entry, &left, &right))
        return diag_set(err, ERR_BAD_MODEL, "model.merges[%zu] is not a pair of tokens", index);
    buf_truncate(joined, 0);
    buf_add_span(joined, left);
    buf_add_span(joined, right);

    span spellings[] = {left, right, buf_span(joined)};
    int32_t ids[COUNT_OF(spellings)];
    for (size_t i = 0; i < COUNT_OF(spellings); i++)
        if ((ids[i] = lexicon_find(m->words, spellings[i], TOKEN_IN_MODEL)) < 0)
            return diag_set(err, ERR_BAD_MODEL,
                            "model.merges[%zu] needs \"%.*s\", which is not in model.vocab", index,
                            (int)spellings[i].n, spellings[i].at);

    uint64_t key = pair_key(ids[0], ids[1]), rank = index + 1;
    *slot_for(m, key) = key << RANK_BITS | rank; /* a repeated pair takes its later rank */
    m->results[rank] = ids[2];
    m->joins[(uint8_t)left.at[left.n - 1]][(uint8_t)right.at[0]] = true;
    return OK;
}

status merges_new(const json_t *list, const lexicon *words, merges **out, diag *err)
{
    *out = NULL;
    size_t count = json_array_size(list);
    if (!json_is_array(list) || count > MERGES_MAX)
        return diag_set(err, ERR_BAD_MODEL, "model.merges is not a list of at most %d pairs",
                        MERGES_MAX);
    merges *m = *out = mem_new(1, sizeof *m);
    m->words = words;
    m->shape = table_shape_for(count);
    m->slots = mem_new(m->shape.mask + 1, sizeof *m->slots);
    m->results = mem_new(count + 1, sizeof *m->results);

    buf joined = {0};
    status s = OK;
    for (size_t i = 0; i < count && s == OK; i++)
        s = add_merge(m, json_array_get(list, i), i, &joined, err);
    buf_free(&joined);
    return s;
}

void merges_free(merges *m)
{
    if (!m)
        return;
    free(m->slots);
    free(m->results);
    free(m);
}

bool merges_may_join(const merges *m, int32_t left, int32_t right)
{
    span a = lexicon_spelling(m->words, left), b = lexicon_spelling(m->words, right);
    return a.n && b.n && m->joins[(uint8_t)a.at[a.n - 1]][(uint8_t)b.at[0]];
}

/* The tokens still standing form a linked list over their first places in `tokens`. */
typedef struct merge_symbol {
    uint32_t previous, next;
    uint32_t rank; /* of the merge with the next token */
} merge_symbol;

/* The queue is a binary min-heap of rank << 32 | place. An entry stays in it when its pair is
 * broken up, and is known for stale by a rank that its symbol no longer has. */
typedef struct {
    const merges *table;
    word_token *tokens;
    uint32_t n;
    token_rights rights;
    merge_symbol *symbols;
    uint64_t *queue;
    size_t queued;
} merging;

/* Puts `entry` in the empty place `at`, or as far above it as it belongs. */
static void queue_raise(uint64_t *queue, size_t at, uint64_t entry)
{
    for (; at > 0 && queue[(at - 1) / 2] > entry; at = (at - 1) / 2)
        queue[at] = queue[(at - 1) / 2];
    queue[at] = entry;
}

static uint64_t queue_take(merging *w)
{
    uint64_t least = w->queue[0], last = w->queue[--w->queued];
    size_t at = 0;
    for (size_t child = 1; child < w->queued; at = child, child = 2 * child + 1) {
        child += w->queue[child + 1] < w->queue[child]; /* at worst, this reads `last` */
        w->queue[at] = w->queue[child];
    }
    queue_raise(w->queue, at, last);
    return least;
}

static void rank_pair(merging *w, uint32_t at)
{
    merge_symbol *symbol = &w->symbols[at];
    symbol->rank = NO_MERGE;
    const merges *m = w->table;
    if (symbol->next < w->n)
        symbol->rank =
            *slot_for(m, pair_key(w->tokens[at].id, w->tokens[symbol->next].id)) & MERGES_MAX;
    if (w->rights.most < VOICE_CONTROL && !may_make(w->rights, m->results[symbol->rank]))
        symbol->rank = NO_MERGE;
    if (symbol->rank != NO_MERGE)
        queue_raise(w->queue, w->queued++, (uint64_t)symbol->rank << 32 | at);
}

static void merge_with_next(merging *w, uint32_t at)
{
    merge_symbol *left = &w->symbols[at], *right = &w->symbols[left->next];
    w->tokens[at].id = w->table->results[left->rank];
    w->tokens[at].width += w->tokens[left->next].width;
    right->rank = NO_MERGE;
    left->next = right->next;
    if (left->next < w->n)
        w->symbols[left->next].previous = at;
    rank_pair(w, at);
    if (at > 0)
        rank_pair(w, left->previous);
}

size_t merges_apply(const merges *m, word_token *tokens, size_t n, token_rights rights,
                    merge_scratch *scratch)
{
    if (n < 2)
        return n;
    vec_reserve(&scratch->symbols, n);
    vec_reserve(&scratch->queue, 2 * n); /* each merge takes one entry, and adds at most two */
    merging w = {m, tokens, (uint32_t)n, rights, scratch->symbols.at, scratch->queue.at, 0};
    for (uint32_t at = 0; at < n; at++) {
        w.symbols[at] = (merge_symbol){.previous = at - 1, .next = at + 1};
        rank_pair(&w, at);
    }
    while (w.queued) {
        uint64_t entry = queue_take(&w);
        if (w.symbols[(uint32_t)entry].rank == entry >> 32)
            merge_with_next(&w, (uint32_t)entry);
    }
    size_t kept = 0;
    for (uint32_t at = 0; at < n; at = w.symbols[at].next)
        tokens[kept++] = tokens[at];
    return kept;
}

void merge_scratch_free(merge_scratch *scratch)
{
    vec_free(&scratch->symbols);
    vec_free(&scratch->queue);
}
