#include "engine/decode/grammar/parser.h"

enum { ITEM_WORDS = 3, CALL_WORDS = 1 + ITEM_WORDS, PARTIAL_WORDS = 4 };
enum { MOST_OPEN_BYTES = 16 << 20 };

/* Values of an item's `callers` that are no list: the grammar's root, and the place being opened
 * (or, in a list, that same list). */
#define CALLED_BY_NONE UINT32_MAX
#define CALLED_HERE (UINT32_MAX - 1)

/* Between characters, a place's key is the sorted items that the last character led to. Inside
 * one, it is this. */
typedef struct {
    place_id base;  /* one byte earlier; where the character ends, if `bits` is DECIDED */
    uint32_t bits;  /* of the code point, so far */
    uint32_t left;  /* bytes to come */
    uint32_t bound; /* the next byte's least value, and its greatest times 256 */
} partial_char;

#define DECIDED UINT32_MAX
enum { ANY_CONTINUATION = 0x80 | 0xbf << 8 };

/* What the place being opened has done with one rule. */
struct rule_calls {
    size_t opening;     /* the rest is stale unless this is parser.n_opened */
    uint32_t last_call; /* its number + 1, or 0; call_links has the one before each */
    bool matched_empty;
};

static place_id place_for(parser *p, const uint32_t *key, size_t n)
{
    place_id id = intern(&p->keys, key, n);
    if (id == p->places.n)
        vec_push(&p->places, (place){0});
    return id;
}

static parser_item item_at(const uint32_t *words)
{
    return (parser_item){words[0], words[1], words[2]};
}

static void push_item(word_list *list, parser_item item)
{
    const uint32_t words[] = {item.state, item.callers, item.left};
    vec_append(list, words, ITEM_WORDS);
}

parser parser_for(const form *f)
{
    parser p = {.form = f, .rules = mem_new(f->rules.n, sizeof *p.rules)};
    const uint32_t root[] = {f->rules.at[0].start, CALLED_BY_NONE, f->rules.at[0].limit};
    place_for(&p, root, 0); /* PLACE_DEAD has no items */
    place_for(&p, root, 1); /* PLACE_UNKNOWN is never opened */
    place_for(&p, root, ITEM_WORDS);
    return p;
}

static void close_places(parser *p)
{
    for (size_t i = 0; i < p->open.n; i++) {
        free(p->places.at[p->open.at[i]].next);
        p->places.at[p->open.at[i]] = (place){0};
    }
    p->open.n = p->moves.n = 0;
}

void parser_free(parser *p)
{
    close_places(p);
    vec_free(&p->open);
    vec_free(&p->places);
    vec_free(&p->moves);
    intern_free(&p->keys);
    intern_free(&p->callers);
    intern_free(&p->items);
    free(p->rules);
    vec_free(&p->calls);
    vec_free(&p->call_links);
    vec_free(&p->key);
}

size_t parser_name_bytes(const parser *p)
{
    return p->places.n * sizeof(place) + intern_bytes(&p->keys) + intern_bytes(&p->callers);
}

size_t parser_open_bytes(const parser *p)
{
    return p->open.n * 256 * sizeof(place_id) + p->moves.n * sizeof(parser_move);
}

void parser_trim(parser *p)
{
    if (parser_open_bytes(p) > MOST_OPEN_BYTES)
        close_places(p);
}

/* Opening a place: Earley's predictions and completions. Each pair of an item and an edge, or of
 * a finished rule and a caller, is charged once, so the total does not depend on their order. */

static void add_item(parser *p, place *at, parser_item item)
{
    at->work++;
    INTERN(&p->items, item.state, item.callers, item.left);
}

static rule_calls *calls_to(parser *p, uint32_t rule)
{
    if (p->rules[rule].opening != p->n_opened)
        p->rules[rule] = (rule_calls){.opening = p->n_opened};
    return &p->rules[rule];
}

static void call_rule(parser *p, place *at, uint32_t rule, parser_item resume)
{
    rule_calls *calls = calls_to(p, rule);
    vec_push(&p->calls, rule);
    push_item(&p->calls, resume);
    vec_push(&p->call_links, calls->last_call);
    calls->last_call = (uint32_t)p->call_links.n;
    const form_rule *r = &p->form->rules.at[rule];
    add_item(p, at, (parser_item){r->start, CALLED_HERE, r->limit});
    if (calls->matched_empty)
        add_item(p, at, resume);
}

static void finish_empty_rule(parser *p, place *at, uint32_t rule)
{
    rule_calls *calls = calls_to(p, rule);
    if (calls->matched_empty)
        return;
    calls->matched_empty = true;
    for (uint32_t call = calls->last_call; call; call = p->call_links.at[call - 1])
        add_item(p, at, item_at(p->calls.at + (size_t)(call - 1) * CALL_WORDS + 1));
}

static void finish_rule(parser *p, place *at, uint32_t rule, uint32_t callers)
{
    word_span list = intern_get(&p->callers, callers);
    size_t low = 0;
    for (size_t high = list.n / CALL_WORDS; low < high;) {
        size_t middle = (low + high) / 2;
        if (list.at[middle * CALL_WORDS] < rule)
            low = middle + 1;
        else
            high = middle;
    }
    for (size_t i = low * CALL_WORDS; i < list.n && list.at[i] == rule; i += CALL_WORDS) {
        parser_item resume = item_at(list.at + i + 1);
        if (resume.callers == CALLED_HERE)
            resume.callers = callers;
        add_item(p, at, resume);
    }
}

static void follow_item(parser *p, place *at, parser_item item)
{
    const form_state *s = &p->form->states.at[item.state];
    if (s->accepts && item.callers == CALLED_BY_NONE)
        at->accepts = true;
    else if (s->accepts && item.callers == CALLED_HERE)
        finish_empty_rule(p, at, s->rule);
    else if (s->accepts)
        finish_rule(p, at, s->rule, item.callers);

    for (uint32_t i = 0; i < s->n && at->work <= PARSER_MAX_PLACE_WORK; i++) {
        const form_edge *e = &p->form->edges.at[s->first + i];
        parser_item after = {e->target, item.callers, item.left};
        at->work++;
        if (p->form->states.at[e->target].need + e->counted > item.left)
            continue;
        if (item.left != FORM_UNLIMITED)
            after.left -= e->counted;
        if (e->kind == EDGE_EMPTY)
            add_item(p, at, after);
        else if (e->kind == EDGE_CALL)
            call_rule(p, at, e->label, after);
        else
            vec_push(&p->moves, (parser_move){e->label, after});
    }
}

static void fill_range(place_id *next, uint32_t low, uint32_t high, place_id to)
{
    for (uint32_t byte = low; byte <= high; byte++)
        next[byte] = to;
}

static void fill_ascii(place_id *next, ascii_bits bytes, place_id to)
{
    for (int half = 0; half < 128; half += 64)
        for (uint64_t bits = (uint64_t)(bytes >> half); bits; bits &= bits - 1)
            next[half + __builtin_ctzll(bits)] = to;
}

/* Gives the calls made here a name, and marks the bytes that may lead somewhere. */
static void settle_moves(parser *p, place *at)
{
    words_sort_unique(&p->calls, CALL_WORDS);
    uint32_t here = intern(&p->callers, p->calls.at, p->calls.n);
    ascii_bits ascii = 0;
    bool beyond_ascii = false;
    at->n_moves = (uint32_t)p->moves.n - at->first_move;
    for (size_t i = at->first_move; i < p->moves.n; i++) {
        parser_move *move = &p->moves.at[i];
        const form_set *set = &p->form->sets.at[move->set];
        if (move->item.callers == CALLED_HERE)
            move->item.callers = here;
        ascii |= set->ascii;
        beyond_ascii |= p->form->ranges.at[set->first + set->n - 1].high >= 128;
    }
    fill_ascii(at->next, ascii, PLACE_UNKNOWN);
    if (beyond_ascii)
        fill_range(at->next, 0xc2, 0xf4, PLACE_UNKNOWN);
}

static void open_items(parser *p, place_id id, word_span key)
{
    place *at = &p->places.at[id];
    intern_clear(&p->items);
    p->calls.n = p->call_links.n = 0;
    at->first_move = (uint32_t)p->moves.n;
    for (size_t i = 0; i < key.n; i += ITEM_WORDS)
        add_item(p, at, item_at(key.at + i));
    for (uint32_t i = 0; i < intern_count(&p->items) && at->work <= PARSER_MAX_PLACE_WORK; i++)
        follow_item(p, at, item_at(intern_get(&p->items, i).at));
    if (at->work <= PARSER_MAX_PLACE_WORK) {
        settle_moves(p, at);
        return;
    }
    p->moves.n = at->first_move;
    *at = (place){.next = at->next, .overflows = true};
    fill_range(at->next, 0, 255, id);
}

/* The code points that an undecided character may turn out to be. */
static char_range completions(partial_char c)
{
    char_range all = {c.bits, c.bits};
    for (uint32_t i = 0; i < c.left; i++) {
        all.low = all.low << 6 | (i ? 0 : c.bound & 63);
        all.high = all.high << 6 | (i ? 63 : c.bound >> 8 & 63);
    }
    return all;
}

/* Keeps only the moves that can still be taken, or a long list of words in one script would be
 * searched again for each character of the vocabulary. */
static void open_partial(parser *p, place *at, partial_char c)
{
    at->mid_char = true;
    fill_range(at->next, c.bound % 256, c.bound / 256, PLACE_UNKNOWN);
    if (c.bits == DECIDED)
        return;
    const place *before = parser_open(p, c.base); /* it may have been trimmed since */
    char_range possible = completions(c);
    at->first_move = (uint32_t)p->moves.n;
    for (uint32_t i = 0; i < before->n_moves; i++) {
        parser_move move = p->moves.at[before->first_move + i];
        const char_range *r = form_find(p->form, move.set, possible.low);
        if (r && r->low <= possible.high)
            vec_push(&p->moves, move);
    }
    at->n_moves = (uint32_t)p->moves.n - at->first_move;
}

place *parser_open(parser *p, place_id id)
{
    place *at = &p->places.at[id];
    if (at->next)
        return at;
    at->next = mem_new(256, sizeof *at->next);
    p->n_opened++;
    vec_push(&p->open, id);
    word_span key = intern_get(&p->keys, id);
    if (key.n == PARTIAL_WORDS)
        open_partial(p, at, (partial_char){key.at[0], key.at[1], key.at[2], key.at[3]});
    else
        open_items(p, id, key);
    return at;
}

/* Steps. */

/* The place of the items in p->key. Of those that differ only in `left`, the greatest is enough. */
static place_id place_of_items(parser *p)
{
    word_list *key = &p->key;
    words_sort_unique(key, ITEM_WORDS);
    size_t kept = 0;
    for (size_t i = 0; i < key->n; i += ITEM_WORDS) {
        if (kept && key->at[kept - 3] == key->at[i] && key->at[kept - 2] == key->at[i + 1])
            kept -= ITEM_WORDS;
        memmove(key->at + kept, key->at + i, ITEM_WORDS * sizeof *key->at);
        kept += ITEM_WORDS;
    }
    return place_for(p, key->at, kept);
}

/* Fills in `byte`, and every other that the same moves take. */
static void step_ascii(parser *p, place_id from, uint8_t byte)
{
    const place at = p->places.at[from];
    ascii_bits alike = ~(ascii_bits)0, bit = (ascii_bits)1 << byte;
    p->key.n = 0;
    for (uint32_t i = 0; i < at.n_moves; i++) {
        const parser_move *move = &p->moves.at[at.first_move + i];
        ascii_bits set = p->form->sets.at[move->set].ascii;
        alike &= set & bit ? set : ~set;
        if (set & bit)
            push_item(&p->key, move->item);
    }
    fill_ascii(at.next, alike, place_of_items(p));
}

/* Where the characters in `chars` lead, or PLACE_UNKNOWN unless they all agree. */
static place_id step_chars(parser *p, place_id from, char_range chars)
{
    const place *at = &p->places.at[from];
    p->key.n = 0;
    for (uint32_t i = 0; i < at->n_moves; i++) {
        const parser_move *move = &p->moves.at[at->first_move + i];
        const char_range *r = form_find(p->form, move->set, chars.low);
        if (!r || r->low > chars.high)
            continue;
        if (r->low > chars.low || r->high < chars.high)
            return PLACE_UNKNOWN;
        push_item(&p->key, move->item);
    }
    return place_of_items(p);
}

static place_id place_of_partial(parser *p, partial_char c)
{
    if (c.bits != DECIDED) {
        place_id end = step_chars(p, c.base, completions(c));
        if (end != PLACE_UNKNOWN)
            c = (partial_char){end, DECIDED, c.left, c.bound};
    }
    if (c.left == 0 || c.base == PLACE_DEAD)
        return c.base;
    return place_for(p, (const uint32_t[]){c.base, c.bits, c.left, c.bound}, PARTIAL_WORDS);
}

/* Unicode's table of well-formed UTF-8. */
static partial_char after_lead(place_id from, uint8_t byte)
{
    uint32_t left = byte < 0xe0 ? 1 : byte < 0xf0 ? 2 : 3;
    uint32_t low = byte == 0xe0 ? 0xa0 : byte == 0xf0 ? 0x90 : 0x80;
    uint32_t high = byte == 0xed ? 0x9f : byte == 0xf4 ? 0x8f : 0xbf;
    return (partial_char){from, byte & 63u >> left, left, low | high << 8};
}

static void step_continuation(parser *p, place_id from, uint8_t byte)
{
    place_id *next = p->places.at[from].next;
    const uint32_t *key = intern_get(&p->keys, from).at;
    partial_char c = {key[0], key[1], key[2] - 1, ANY_CONTINUATION};
    if (c.bits == DECIDED) {
        uint32_t bound = key[3];
        fill_range(next, bound % 256, bound / 256, place_of_partial(p, c));
    } else {
        c.base = from;
        c.bits = c.bits << 6 | (byte & 63);
        next[byte] = place_of_partial(p, c);
    }
}

place_id parser_step(parser *p, place_id from, uint8_t byte)
{
    place_id *next = parser_open(p, from)->next;
    if (next[byte] != PLACE_UNKNOWN)
        return next[byte];
    if (byte < 0x80)
        step_ascii(p, from, byte);
    else if (byte < 0xc0)
        step_continuation(p, from, byte);
    else
        next[byte] = place_of_partial(p, after_lead(from, byte));
    return next[byte];
}

place_id parser_unlimit(parser *p, place_id id, const uint32_t *slack, size_t horizon)
{
    word_span key = intern_get(&p->keys, id);
    if (key.n == PARTIAL_WORDS)
        return id;
    p->key.n = 0;
    for (size_t i = 0; i < key.n; i += ITEM_WORDS) {
        parser_item item = item_at(key.at + i);
        if (item.left >= horizon + slack[p->form->states.at[item.state].rule])
            item.left = FORM_UNLIMITED;
        push_item(&p->key, item);
    }
    return place_of_items(p);
}
