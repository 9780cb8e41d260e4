/* The subset construction, with lookahead. A thread that passes a lookahead takes on a duty: the
 * rest of the text must be accepted by that lookahead's own automaton, which runs beside it. */
#include "text/grammar/parts.h"
#include "text/grammar/regex.h"

enum { START, END };    /* states of the graph */
enum { NO_DUTIES = 0 }; /* the empty list */
#define BROKEN UINT32_MAX

typedef struct {
    bool skips_start, skips_end; /* any text may come before the match, or after it */
    bool at_start;               /* the text begins where "^" holds */
} matching;

typedef struct {
    grammar_builder *b;
    matching how;
    form nfa;
    VEC(const dfa *) automata;
    intern_table duties;  /* sorted pairs of an automaton and its state */
    intern_table threads; /* of the state being visited: pairs of a graph state and duties */
    word_list list, next;
} subsets;

static const dfa *determinise(grammar_builder *b, grammar_part expression, matching how);

static uint32_t intern_duties(subsets *s)
{
    builder_spend(s->b, 4 + 2 * s->list.n);
    words_sort_unique(&s->list, 2);
    return intern(&s->duties, s->list.at, s->list.n);
}

static uint32_t with_duty(subsets *s, uint32_t duties, const dfa *d)
{
    uint32_t index = 0;
    while (index < s->automata.n && s->automata.at[index] != d)
        index++;
    if (index == s->automata.n)
        vec_push(&s->automata, d);
    builder_spend(s->b, index / 8);
    s->list.n = 0;
    vec_append(&s->list, intern_get(&s->duties, duties).at, intern_get(&s->duties, duties).n);
    vec_push(&s->list, index);
    vec_push(&s->list, 0);
    return intern_duties(s);
}

static uint32_t pass_assertion(subsets *s, const part *p, uint32_t duties, bool at_start)
{
    if (p->kind == PART_AT_START)
        return at_start ? duties : BROKEN;
    if (p->kind == PART_AT_END)
        return with_duty(s, duties, &dfa_blank);
    const dfa *d = determinise(s->b, p->label, (matching){.skips_end = true, .at_start = at_start});
    return with_duty(s, duties, p->kind == PART_AHEAD ? d : dfa_minus(s->b, &dfa_all, d));
}

static bool accepts_anything(const dfa *d, uint32_t state)
{
    uint32_t last = LAST_CHAR;
    return d->states[state].accepts && dfa_next(d, state, 0, &last) == state && last == LAST_CHAR;
}

static uint32_t step_duties(subsets *s, uint32_t duties, uint32_t c, uint32_t *last)
{
    if (duties == NO_DUTIES)
        return NO_DUTIES;
    word_span pairs = intern_get(&s->duties, duties);
    s->list.n = 0;
    for (size_t i = 0; i < pairs.n; i += 2) {
        const dfa *d = s->automata.at[pairs.at[i]];
        uint32_t state = dfa_next(d, pairs.at[i + 1], c, last);
        if (state == DFA_DEAD)
            return BROKEN;
        if (!accepts_anything(d, state))
            vec_append(&s->list, WORDS(pairs.at[i], state).at, 2);
    }
    return intern_duties(s);
}

static bool duties_done(const subsets *s, uint32_t duties)
{
    word_span pairs = intern_get(&s->duties, duties);
    for (size_t i = 0; i < pairs.n; i += 2)
        if (!s->automata.at[pairs.at[i]]->states[pairs.at[i + 1]].accepts)
            return false;
    return true;
}

/* Adds the threads that read nothing more. Returns whether the text may end here. */
static bool close_threads(subsets *s, bool at_start)
{
    bool accepts = false;
    for (uint32_t t = 0; t < intern_count(&s->threads); t++) {
        uint32_t state = intern_get(&s->threads, t).at[0],
                 duties = intern_get(&s->threads, t).at[1];
        const form_state *from = &s->nfa.states.at[state];
        accepts |= state == END && duties_done(s, duties);
        for (uint32_t i = 0; i < from->n && builder_spend(s->b, 2); i++) {
            const form_edge *e = &s->nfa.edges.at[from->first + i];
            uint32_t after = e->kind == EDGE_ASSERTION
                                 ? pass_assertion(s, s->b->parts.at[e->label], duties, at_start)
                                 : duties;
            if (e->kind != EDGE_CHAR && after != BROKEN)
                INTERN(&s->threads, e->target, after);
        }
    }
    return accepts;
}

/* Puts in s->next the threads after `c`, and lowers *last as dfa_next does. */
static void step_threads(subsets *s, uint32_t c, uint32_t *last)
{
    s->next.n = 0;
    for (uint32_t t = 0; t < intern_count(&s->threads); t++) {
        const uint32_t *thread = intern_get(&s->threads, t).at;
        const form_state *from = &s->nfa.states.at[thread[0]];
        builder_spend(s->b, 1 + from->n / 2);
        for (uint32_t i = 0; i < from->n; i++) {
            const form_edge *e = &s->nfa.edges.at[from->first + i];
            const char_range *r = e->kind == EDGE_CHAR ? form_find(&s->b->form, e->label, c) : NULL;
            if (!r)
                continue;
            *last = MIN(*last, r->low > c ? r->low - 1 : r->high);
            uint32_t duties = r->low > c ? BROKEN : step_duties(s, thread[1], c, last);
            if (duties != BROKEN)
                vec_append(&s->next, WORDS(e->target, duties).at, 2);
        }
    }
    builder_spend(s->b, 2 * s->next.n);
    words_sort_unique(&s->next, 2);
}

static bool has_matched(const subsets *s)
{
    for (uint32_t t = 0; t < intern_count(&s->threads); t++)
        if (intern_get(&s->threads, t).at[0] == END &&
            intern_get(&s->threads, t).at[1] == NO_DUTIES)
            return true;
    return false;
}

/* The key is a sorted list of threads; the first state's is empty. */
static bool visit_threads(void *context, dfa_explorer *explorer, word_span key)
{
    subsets *s = context;
    intern_clear(&s->threads);
    if (key.n == 0)
        INTERN(&s->threads, START, NO_DUTIES);
    for (size_t i = 0; i < key.n; i += 2)
        intern(&s->threads, key.at + i, 2);
    bool accepts = close_threads(s, key.n == 0 && s->how.at_start);
    if (s->how.skips_end && has_matched(s)) {
        dfa_add_arc(explorer, 0, LAST_CHAR, WORDS(END, NO_DUTIES));
        return true;
    }
    for (uint32_t c = 0, last; c <= LAST_CHAR && !builder_failed(s->b); c = last + 1) {
        last = LAST_CHAR;
        step_threads(s, c, &last);
        /* No text holds a surrogate, so they may go with their neighbours, in one arc. */
        if (last + 1 == FIRST_SURROGATE)
            last = LAST_SURROGATE;
        if (s->next.n)
            dfa_add_arc(explorer, c, last, (word_span){s->next.at, s->next.n});
    }
    return accepts;
}

static const dfa *determinise(grammar_builder *b, grammar_part expression, matching how)
{
    memo *m = MEMO(b, expression, how.skips_start, how.skips_end, how.at_start);
    if (m->pointer)
        return m->pointer;
    graph g = {.n_states = 2};
    uint32_t any = builder_range(b, 0, LAST_CHAR);
    part_lay(b, &g, expression, START, END);
    if (how.skips_start)
        graph_add(b, &g, START, (form_edge){START, any, EDGE_CHAR, false});
    if (how.skips_end)
        graph_add(b, &g, END, (form_edge){END, any, EDGE_CHAR, false});

    subsets s = {.b = b, .how = how};
    graph_to_form(&g, &s.nfa);
    vec_free(&g.edges);
    intern(&s.duties, NULL, 0);
    m->pointer = dfa_minimal(b, dfa_explore(b, (word_span){0}, visit_threads, &s));
    form_free(&s.nfa);
    vec_free(&s.automata);
    intern_free(&s.duties);
    intern_free(&s.threads);
    vec_free(&s.list);
    vec_free(&s.next);
    return m->pointer;
}

const dfa *regex_whole(grammar_builder *b, grammar_part expression)
{
    return determinise(b, expression, (matching){.at_start = true});
}

const dfa *regex_anywhere(grammar_builder *b, grammar_part expression)
{
    return determinise(b, expression, (matching){true, true, true});
}

const dfa *regex_constant(grammar_builder *b, const char *pattern)
{
    memo *m = MEMO(b, (uintptr_t)pattern);
    if (!m->pointer)
        m->pointer = regex_whole(b, regex_parse(b, span_of(pattern)));
    return m->pointer;
}
