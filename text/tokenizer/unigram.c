#include "text/tokenizer/unigram.h"

#include <math.h>

#include "base/json_read.h"
#include "base/unicode/characters.h"

enum {
    UNKNOWN_PENALTY = 10, /* an unknown character scores this much less than the worst token */
    FIRST_CHARACTERS = 1 << 16,
    RECENT = 2 * UNIGRAM_MAX_BYTES, /* more places than a token spans */
};

struct unigram {
    const lexicon *words;
    double *scores; /* by id */
    int32_t unknown;
    double unknown_score;
    /* The bytes of the longest token that begins with a character, by that character's low bits. */
    uint8_t longest[FIRST_CHARACTERS];
};

static status read_token(unigram *m, const json_t *entry, int32_t id, diag *err)
{
    span spelling = lexicon_spelling(m->words, id);
    if (!json_is_number(json_array_get(entry, 1)))
        return diag_set(err, ERR_BAD_MODEL, "model.vocab[%d] has no score", id);
    if (spelling.n > UNIGRAM_MAX_BYTES)
        return diag_set(err, ERR_BAD_MODEL, "model.vocab[%d] has more than %d bytes", id,
                        UNIGRAM_MAX_BYTES);
    m->scores[id] = json_number_value(json_array_get(entry, 1));
    m->unknown_score = MIN(m->unknown_score, m->scores[id] - UNKNOWN_PENALTY);
    if (spelling.n) {
        uint8_t *longest = &m->longest[character_next(spelling, &(size_t){0}) % FIRST_CHARACTERS];
        *longest = MAX(*longest, (uint8_t)spelling.n);
    }
    return OK;
}

status unigram_new(const json_t *json, const lexicon *words, unigram **out, diag *err)
{
    unigram *m = *out = mem_new(1, sizeof *m);
    const json_t *list = json_member(json, "vocab");
    int32_t size = (int32_t)json_array_size(list);
    int64_t unknown;
    if (json_is_true(json_member(json, "byte_fallback")))
        return diag_set(err, ERR_BAD_MODEL, "model.byte_fallback is not supported with Unigram");
    if (!json_whole(json_member(json, "unk_id"), &unknown) || unknown < 0 || unknown >= size)
        return diag_set(err, ERR_BAD_MODEL, "model.unk_id is not an id in model.vocab");
    m->words = words;
    m->unknown = (int32_t)unknown;
    m->unknown_score = INFINITY;
    m->scores = mem_new((size_t)size, sizeof *m->scores);
    for (int32_t id = 0; id < size; id++)
        TRY(read_token(m, json_array_get(list, (size_t)id), id, err));
    return OK;
}

void unigram_free(unigram *model)
{
    if (model)
        free(model->scores);
    free(model);
}

/* The best way found so far to spell the word up to each place. */
typedef struct {
    word_token *last;    /* [word.n], by its own last byte; of no width where there is none yet */
    double sums[RECENT]; /* by the place modulo RECENT */
} paths;

/* Among equal sums the first stays, which is the one whose last token is longest. */
static void offer(paths *p, size_t start, size_t end, int32_t id, double score)
{
    double sum = p->sums[start % RECENT] + score;
    if (p->last[end - 1].width && !(sum > p->sums[end % RECENT]))
        return;
    p->last[end - 1] = (word_token){id, (uint32_t)(end - start)};
    p->sums[end % RECENT] = sum;
}

/* Offers every token that begins at `start`, and returns the next character's place. */
static size_t offer_all(const unigram *m, span word, size_t start, token_rights rights, paths *p)
{
    size_t next = start;
    size_t reach = start + m->longest[character_next(word, &next) % FIRST_CHARACTERS];
    bool known = false;
    for (size_t end = next; end <= reach; character_next(word, &end)) {
        int32_t id = lexicon_find(m->words, span_between(word, start, end), TOKEN_IN_MODEL);
        if (may_make(rights, id)) {
            offer(p, start, end, id, m->scores[id]);
            known |= end == next;
        }
        if (end == word.n)
            break;
    }
    if (!known)
        offer(p, start, next, m->unknown, m->unknown_score);
    return next;
}

void unigram_encode(const unigram *model, span word, token_rights rights, word_tokens *out)
{
    vec_reserve(out, out->n + word.n);
    paths p;
    p.last = memset(out->at + out->n, 0, word.n * sizeof *p.last);
    p.sums[0] = 0;
    for (size_t at = 0; at < word.n;)
        at = offer_all(model, word, at, rights, &p);

    /* The best path is gathered backwards at the end of `last`, over entries that it has passed. */
    size_t first = word.n;
    for (size_t end = word.n; end > 0;) {
        word_token token = p.last[end - 1];
        end -= token.width;
        if (token.id == model->unknown && first < word.n && p.last[first].id == token.id)
            p.last[first].width += token.width;
        else
            p.last[--first] = token;
    }
    memmove(p.last, p.last + first, (word.n - first) * sizeof *p.last);
    out->n += word.n - first;
}
