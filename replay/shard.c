#include "replay/shard.h"

typedef struct {
    size_t tokens, place;
} card;

static int longest_first(const void *a, const void *b)
{
    const card *x = a, *y = b;
    if (x->tokens != y->tokens)
        return x->tokens > y->tokens ? -1 : 1;
    return (x->place > y->place) - (x->place < y->place);
}

void shard_deal(shard *s, const size_t *tokens, size_t n)
{
    card *cards = mem_new(n + 1, sizeof *cards);
    size_t *loads = mem_new(s->count, sizeof *loads);
    for (size_t i = 0; i < n; i++)
        cards[i] = (card){tokens[i], i};
    qsort(cards, n, sizeof *cards, longest_first);
    for (size_t i = 0; i < n; i++) {
        size_t lightest = 0;
        for (size_t k = 1; k < s->count; k++)
            lightest = loads[k] < loads[lightest] ? k : lightest;
        loads[lightest] += cards[i].tokens;
        if (lightest == s->index)
            vec_push(&s->places, cards[i].place);
    }
    sort_numbers(s->places.at, s->places.n);
    s->total = n;
    s->tokens = loads[s->index];
    free(cards);
    free(loads);
}

json_t *shard_describe(const shard *s, digest work, json_t *names)
{
    json_t *places = json_array();
    for (size_t i = 0; i < s->places.n; i++)
        json_array_append_new(places, json_integer((json_int_t)s->places.at[i]));
    return json_pack("{si, sI, sI, ss, sI, sI, so, so}", "format", SHARD_FORMAT, "index",
                     (json_int_t)s->index, "count", (json_int_t)s->count, "work",
                     digest_label(work).text, "total", (json_int_t)s->total, "tokens",
                     (json_int_t)s->tokens, "places", places, "names", names);
}

json_t *shard_row_name(const json_t *row)
{
    const char *id = json_member_text(row, "custom_id"), *policy = json_member_text(row, "policy");
    if (!id)
        return json_string(json_member_text(row, "id"));
    return policy ? json_sprintf("%s under %s", id, policy) : json_string(id);
}
