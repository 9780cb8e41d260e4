#include "engine/decode/grammar/mask.h"

/* Properties of a state that all the states after it, by plain characters, have too.
 * OPEN: every plain character has an edge.
 * METERED: and the plain texts that go on are exactly those that fit in what is left to count. */
typedef enum { OPEN = 1, METERED = 2 } trait;

/* A state's byte in masker.traits: the traits that it has, those that it lacks, and a mark. */
enum { LACKS_SHIFT = 2, REACHED = 16 };

struct trie_visit {
    uint32_t first_child, n_children;
    place_id at;
};

masker masker_for(const form *f)
{
    masker m = {.form = f,
                .slack = mem_new(f->rules.n, sizeof *m.slack),
                .traits = mem_new(f->states.n, sizeof *m.traits)};
    for (size_t i = 0; i < f->states.n; i++) {
        const form_state *s = &f->states.at[i];
        m.slack[s->rule] = MAX(m.slack[s->rule], s->need);
        /* Only where counting takes a character does a token's length bound its count. */
        for (uint32_t e = s->first; e < s->first + s->n; e++)
            if (f->edges.at[e].counted && f->edges.at[e].kind != EDGE_CHAR)
                m.slack[s->rule] = FORM_NEVER;
    }
    return m;
}

void masker_free(masker *m)
{
    free(m->slack);
    free(m->traits);
    vec_free(&m->todo);
    vec_free(&m->sets);
    vec_free(&m->reached);
}

place_id masker_simplify(const masker *m, parser *p, const token_index *index, place_id at)
{
    return parser_unlimit(p, at, m->slack, index->longest);
}

static bool has_plain_char(const form *f, uint32_t set)
{
    for (size_t i = 0; i < TRIE_PLAIN_RANGES; i++) {
        const char_range *r = form_find(f, set, plain_chars[i].low);
        if (r && r->low <= plain_chars[i].high)
            return true;
    }
    return false;
}

/* Whether the sets in m->sets have every plain character among them. */
static bool sets_cover_plain(const masker *m)
{
    for (size_t i = 0; i < TRIE_PLAIN_RANGES; i++) {
        for (uint32_t c = plain_chars[i].low; c <= plain_chars[i].high;) {
            uint32_t before = c;
            for (size_t s = 0; s < m->sets.n; s++) {
                const char_range *r = form_find(m->form, m->sets.at[s], c);
                if (r && r->low <= c)
                    c = r->high + 1;
            }
            if (c == before)
                return false;
        }
    }
    return true;
}

static void reach(masker *m, uint32_t state, trait wanted)
{
    if (m->traits[state] & (REACHED | wanted))
        return;
    m->traits[state] |= REACHED;
    vec_push(&m->reached, state);
}

/* Checks the state's own edges, and reaches the states after it. */
static bool edges_have_trait(masker *m, uint32_t state, trait wanted)
{
    const form *f = m->form;
    const form_state *s = &f->states.at[state];
    bool metered = !s->accepts;
    m->sets.n = 0;
    for (uint32_t i = 0; i < s->n; i++) {
        const form_edge *e = &f->edges.at[s->first + i];
        metered &= e->kind == EDGE_CHAR;
        if (e->kind != EDGE_CHAR || !has_plain_char(f, e->label))
            continue;
        metered &= e->counted && f->states.at[e->target].need < MAX(s->need, 1);
        vec_push(&m->sets, e->label);
        reach(m, e->target, wanted);
    }
    return (metered || wanted == OPEN) && sets_cover_plain(m);
}

static bool has_trait(masker *m, uint32_t state, trait wanted)
{
    uint8_t lacks = (uint8_t)(wanted << LACKS_SHIFT);
    bool holds = true;
    m->reached.n = 0;
    reach(m, state, wanted);
    for (size_t i = 0; i < m->reached.n && holds; i++)
        holds =
            !(m->traits[m->reached.at[i]] & lacks) && edges_have_trait(m, m->reached.at[i], wanted);
    for (size_t i = 0; i < m->reached.n; i++)
        m->traits[m->reached.at[i]] ^= REACHED | (holds ? wanted : 0);
    if (!holds)
        m->traits[state] |= lacks;
    return holds;
}

/* Whether the moves to open, unlimited states take every plain character. */
static bool any_plain_text_fits(masker *m, const parser_move *moves, size_t n)
{
    for (size_t i = 0; i < n; i++)
        has_trait(m, moves[i].item.state, OPEN);
    m->sets.n = 0;
    for (size_t i = 0; i < n; i++)
        if (moves[i].item.left == FORM_UNLIMITED && m->traits[moves[i].item.state] & OPEN)
            vec_push(&m->sets, moves[i].set);
    return sets_cover_plain(m);
}

/* The k such that plain text goes on from `at` exactly if it has at most k characters; else 0. */
static size_t plain_room(masker *m, const parser *p, const place *at)
{
    if (at->n_moves == 0 || at->mid_char)
        return 0;
    const parser_move *moves = p->moves.at + at->first_move;
    m->sets.n = 0;
    for (size_t i = 0; i < at->n_moves; i++)
        vec_push(&m->sets, moves[i].set);
    if (!sets_cover_plain(m))
        return 0;
    if (any_plain_text_fits(m, moves, at->n_moves))
        return SIZE_MAX;
    size_t room = 0;
    for (size_t i = 0; i < at->n_moves; i++) {
        if (!has_plain_char(m->form, moves[i].set))
            continue;
        size_t own = (size_t)moves[i].item.left + 1;
        if ((room && room != own) || !has_trait(m, moves[i].item.state, METERED))
            return 0;
        room = own;
    }
    return room;
}

static bool walk_trie(masker *m, parser *p, const trie_node *nodes, place_id start, uint32_t *words,
                      size_t *seen)
{
    size_t work = 0, depth = 0;
    m->walks++;
    vec_reserve(&m->todo, 1);
    m->todo.at[depth++] = (trie_visit){nodes->first_child, nodes->n_children, start};
    while (depth) {
        trie_visit visit = m->todo.at[--depth];
        place *at = &p->places.at[visit.at];
        if (at->visit != m->walks) {
            at = parser_open(p, visit.at);
            at->visit = m->walks;
            work += at->work + MASK_PLACE_COST;
            if (at->overflows || work > MASK_MAX_WORK)
                return false;
        }
        if (depth + visit.n_children > m->todo.capacity)
            vec_reserve(&m->todo, depth + visit.n_children);
        const place_id *next = at->next;
        trie_visit *todo = m->todo.at;
        *seen += visit.n_children;
        for (uint32_t i = 0; i < visit.n_children; i++) {
            const trie_node child = nodes[visit.first_child + i];
            place_id to = next[child.byte];
            if (to == PLACE_UNKNOWN)
                to = parser_step(p, visit.at, child.byte);
            if (to == PLACE_DEAD)
                continue;
            /* Without branches, which the trie's shape would defeat. */
            uint32_t ends = child.token >= 0, token = (uint32_t)child.token & -ends;
            words[token / 32] |= ends << token % 32;
            todo[depth] = (trie_visit){child.first_child, child.n_children, to};
            depth += child.n_children != 0;
        }
    }
    return true;
}

bool masker_walk(masker *m, parser *p, const token_index *index, place_id at, uint32_t *words,
                 size_t *nodes)
{
    size_t room = MIN(plain_room(m, p, parser_open(p, at)), index->longest_plain);
    memcpy(words, index->plain_masks + room * index->words, index->words * sizeof *words);
    *nodes = 0;
    if (!walk_trie(m, p, room ? index->not_plain.at : index->all.at, at, words, nodes))
        return false;
    for (size_t i = 0; i < index->twins.n; i++) {
        token_twin t = index->twins.at[i];
        words[t.token / 32] |= (words[t.same_as / 32] >> t.same_as % 32 & 1) << t.token % 32;
    }
    return true;
}
