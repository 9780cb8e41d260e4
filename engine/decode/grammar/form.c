#include "engine/decode/grammar/form.h"

#include "base/format.h"
#include "engine/decode/grammar/intern.h"

enum { MEASURE_VISITS_PER_EDGE = 32 };

void form_free(form *f)
{
    vec_free(&f->ranges);
    vec_free(&f->sets);
    vec_free(&f->rules);
    vec_free(&f->states);
    vec_free(&f->edges);
}

void form_add_set(form *f, const char_range *ranges, size_t n)
{
    form_set set = {.first = (uint32_t)f->ranges.n, .n = (uint32_t)n};
    for (size_t i = 0; i < n && ranges[i].low < 128; i++) {
        ascii_bits all = ~(ascii_bits)0;
        set.ascii |= all << ranges[i].low & all >> (127 - MIN(ranges[i].high, 127));
    }
    vec_append(&f->ranges, ranges, n);
    vec_push(&f->sets, set);
}

const char_range *form_find(const form *f, uint32_t set, uint32_t c)
{
    size_t low = f->sets.at[set].first, end = low + f->sets.at[set].n;
    for (size_t high = end; low < high;) {
        size_t middle = (low + high) / 2;
        if (f->ranges.at[middle].high < c)
            low = middle + 1;
        else
            high = middle;
    }
    return low < end ? &f->ranges.at[low] : NULL;
}

bool form_rule_matches(const form *f, uint32_t rule)
{
    uint32_t need = f->states.at[f->rules.at[rule].start].need;
    return need != FORM_NEVER && need <= f->rules.at[rule].limit;
}

static bool edge_is_live(const form *f, const form_edge *e)
{
    return f->states.at[e->target].need != FORM_NEVER &&
           (e->kind != EDGE_CHAR || f->sets.at[e->label].n > 0) &&
           (e->kind != EDGE_CALL || form_rule_matches(f, e->label));
}

/* Measuring: shortest paths, backwards from acceptance. A call is a path once its rule matches. */

/* Lists hold edge numbers + 1, and end in 0. */
typedef struct {
    uint32_t source, next_arrival, next_call;
} edge_links;

typedef struct {
    form *f;
    edge_links *links;
    uint32_t *arrivals; /* for each state, the edges that end there */
    uint32_t *calls;    /* for each rule, the edges that call it */
    word_list queue;
} measurer;

static void relax(measurer *m, uint32_t edge)
{
    const form_edge *e = &m->f->edges.at[edge];
    form_state *source = &m->f->states.at[m->links[edge].source];
    if (edge_is_live(m->f, e) && m->f->states.at[e->target].need + e->counted < source->need) {
        source->need = m->f->states.at[e->target].need + e->counted;
        vec_push(&m->queue, m->links[edge].source);
    }
}

static void link_edges(measurer *m, uint32_t state)
{
    const form_state *s = &m->f->states.at[state];
    for (uint32_t i = s->first; i < s->first + s->n; i++) {
        const form_edge *e = &m->f->edges.at[i];
        m->links[i] = (edge_links){.source = state, .next_arrival = m->arrivals[e->target]};
        m->arrivals[e->target] = i + 1;
        if (e->kind == EDGE_CALL) {
            m->links[i].next_call = m->calls[e->label];
            m->calls[e->label] = i + 1;
        }
    }
}

bool form_measure(form *f)
{
    measurer m = {.f = f,
                  .links = mem_new(f->edges.n + 1, sizeof *m.links),
                  .arrivals = mem_new(f->states.n, sizeof *m.arrivals),
                  .calls = mem_new(f->rules.n, sizeof *m.calls)};
    for (uint32_t s = 0; s < f->states.n; s++) {
        link_edges(&m, s);
        f->states.at[s].need = f->states.at[s].accepts ? 0 : FORM_NEVER;
        if (f->states.at[s].accepts)
            vec_push(&m.queue, s);
    }
    size_t visits = 0, most = MEASURE_VISITS_PER_EDGE * f->edges.n;
    for (size_t i = 0; i < m.queue.n && visits <= most; i++) {
        uint32_t state = m.queue.at[i], rule = f->states.at[state].rule;
        for (uint32_t e = m.arrivals[state]; e; e = m.links[e - 1].next_arrival, visits++)
            relax(&m, e - 1);
        if (state != f->rules.at[rule].start || !form_rule_matches(f, rule))
            continue;
        for (; m.calls[rule]; m.calls[rule] = m.links[m.calls[rule] - 1].next_call)
            relax(&m, m.calls[rule] - 1);
    }
    free(m.links);
    free(m.arrivals);
    free(m.calls);
    vec_free(&m.queue);
    return visits <= most;
}

/* Writing. Sets, rules and states are numbered in the order in which they are first needed. */

typedef struct {
    uint32_t *numbers; /* the new number + 1, or 0 */
    word_list order;
} numbering;

static uint32_t number_of(numbering *n, uint32_t old)
{
    if (!n->numbers[old]) {
        vec_push(&n->order, old);
        n->numbers[old] = (uint32_t)n->order.n;
    }
    return n->numbers[old] - 1;
}

typedef struct {
    const form *f;
    numbering sets, rules, states;
} encoder;

static void put_number(buf *out, size_t value)
{
    for (; value >= 128; value >>= 7)
        buf_add_char(out, (char)(value | 128));
    buf_add_char(out, (char)value);
}

static void put_state(encoder *w, const form_state *s, buf *out)
{
    size_t live = 0;
    for (uint32_t i = 0; i < s->n; i++)
        live += edge_is_live(w->f, &w->f->edges.at[s->first + i]);
    put_number(out, 2 * live + s->accepts);
    for (uint32_t i = 0; i < s->n; i++) {
        const form_edge *e = &w->f->edges.at[s->first + i];
        if (!edge_is_live(w->f, e))
            continue;
        numbering *labels = e->kind == EDGE_CHAR ? &w->sets : &w->rules;
        size_t label = e->kind == EDGE_EMPTY ? 0 : number_of(labels, e->label);
        put_number(out, 8 * label + 2 * (size_t)e->kind + e->counted);
        put_number(out, number_of(&w->states, e->target));
    }
}

static void put_rule(encoder *w, const form_rule *rule, buf *out)
{
    buf states = {0};
    w->states.order.n = 0;
    number_of(&w->states, rule->start);
    for (size_t i = 0; i < w->states.order.n; i++)
        put_state(w, &w->f->states.at[w->states.order.at[i]], &states);
    put_number(out, rule->limit == FORM_UNLIMITED ? 0 : rule->limit + 1);
    put_number(out, w->states.order.n);
    buf_add_span(out, buf_span(&states));
    buf_free(&states);
}

static void put_set(const form *f, const form_set *set, buf *out)
{
    put_number(out, set->n);
    for (uint32_t i = 0, end = 0; i < set->n; i++) {
        char_range r = f->ranges.at[set->first + i];
        put_number(out, r.low - end);
        put_number(out, r.high - r.low);
        end = r.high + 1;
    }
}

void form_encode(const form *f, uint32_t root, buf *out)
{
    encoder w = {.f = f,
                 .sets.numbers = mem_new(f->sets.n + 1, sizeof(uint32_t)),
                 .rules.numbers = mem_new(f->rules.n, sizeof(uint32_t)),
                 .states.numbers = mem_new(f->states.n, sizeof(uint32_t))};
    buf rules = {0};
    number_of(&w.rules, root);
    for (size_t i = 0; i < w.rules.order.n; i++)
        put_rule(&w, &f->rules.at[w.rules.order.at[i]], &rules);

    buf_add_text(out, "VBG");
    put_number(out, FORM_VERSION);
    put_number(out, w.sets.order.n);
    for (size_t i = 0; i < w.sets.order.n; i++)
        put_set(f, &f->sets.at[w.sets.order.at[i]], out);
    put_number(out, w.rules.order.n);
    buf_add_span(out, buf_span(&rules));

    buf_free(&rules);
    numbering *all[] = {&w.sets, &w.rules, &w.states};
    for (size_t i = 0; i < COUNT_OF(all); i++) {
        free(all[i]->numbers);
        vec_free(&all[i]->order);
    }
}

/* Reading. After the first fault every number reads as 0, so every loop ends. */

typedef struct {
    span rest;
    const char *fault;
    form *f;
    uint32_t n_rules;
} decoder;

static void require(decoder *r, bool holds, const char *fault)
{
    if (!holds && !r->fault)
        r->fault = fault;
}

static uint32_t get_number(decoder *r, uint64_t most)
{
    uint64_t value = 0;
    for (int shift = 0;; shift += 7) {
        require(r, r->rest.n > 0, "it is cut short");
        require(r, shift < 35, "a number is too long");
        if (r->fault)
            return 0;
        uint8_t byte = (uint8_t)*r->rest.at++;
        r->rest.n--;
        value |= (uint64_t)(byte & 127) << shift;
        if (byte < 128)
            break;
    }
    require(r, value <= most, "a number is out of range");
    return r->fault ? 0 : (uint32_t)value;
}

static void get_set(decoder *r)
{
    VEC(char_range) ranges = {0};
    uint32_t n = get_number(r, LAST_CHAR), end = 0;
    require(r, n > 0, "a set is empty");
    while (ranges.n < n && !r->fault) {
        uint32_t low = end + get_number(r, LAST_CHAR), high = low + get_number(r, LAST_CHAR);
        require(r, high < FIRST_SURROGATE || (low > LAST_SURROGATE && high <= LAST_CHAR),
                "a set holds what is no character");
        vec_push(&ranges, (char_range){low, high});
        end = high + 1;
    }
    form_add_set(r->f, ranges.at, ranges.n);
    vec_free(&ranges);
}

static void get_edge(decoder *r, const form_rule *rule, uint32_t n_states)
{
    uint32_t head = get_number(r, UINT32_MAX);
    form_edge e = {.label = head / 8, .kind = head / 2 % 4, .counted = head % 2};
    const size_t labels[4] = {
        [EDGE_EMPTY] = 1, [EDGE_CHAR] = r->f->sets.n, [EDGE_CALL] = r->n_rules};
    require(r, e.label < labels[e.kind], "an edge has no such label");
    require(r, !e.counted || rule->limit != FORM_UNLIMITED, "a rule counts without a limit");
    e.target = rule->start + get_number(r, n_states - 1);
    vec_push(&r->f->edges, e);
}

static void get_rule(decoder *r)
{
    form *f = r->f;
    uint32_t limit = get_number(r, FORM_MAX_LIMIT + 1);
    form_rule rule = {(uint32_t)f->states.n, limit ? limit - 1 : FORM_UNLIMITED};
    uint32_t n_states = get_number(r, FORM_MAX_STATES - f->states.n);
    require(r, n_states > 0, "a rule has no state");
    for (uint32_t s = 0; s < n_states && !r->fault; s++) {
        uint32_t head = get_number(r, 2 * (FORM_MAX_EDGES - f->edges.n) + 1);
        vec_push(&f->states, (form_state){.first = (uint32_t)f->edges.n,
                                          .n = head / 2,
                                          .rule = (uint32_t)f->rules.n,
                                          .accepts = head % 2});
        for (uint32_t e = 0; e < head / 2 && !r->fault; e++)
            get_edge(r, &rule, n_states);
    }
    vec_push(&f->rules, rule);
}

static void require_no_dead_end(decoder *r)
{
    require(r, form_measure(r->f), "it is too tangled to measure");
    for (size_t s = 0; s < r->f->states.n; s++)
        require(r, r->f->states.at[s].need != FORM_NEVER, "it has a dead end");
    for (uint32_t rule = 0; rule < r->n_rules; rule++)
        require(r, form_rule_matches(r->f, rule), "a rule matches nothing");
}

status form_decode(span bytes, form *f, diag *err)
{
    *f = (form){0};
    if (!span_starts_with(bytes, span_of("VBG")))
        return diag_set(err, ERR_BAD_INPUT, "the job's grammar is not a compiled grammar");
    decoder r = {.rest = {bytes.at + 3, bytes.n - 3}, .f = f};
    require(&r, bytes.n <= FORM_MAX_BYTES, "it is too long");
    uint32_t version = get_number(&r, UINT32_MAX);
    if (version > FORM_VERSION)
        return format_too_new(err, ERR_UNAVAILABLE, "the job's grammar", version, FORM_VERSION);
    require(&r, version > 0, "it has no version");
    for (uint32_t n = get_number(&r, FORM_MAX_EDGES); f->sets.n < n && !r.fault;)
        get_set(&r);
    r.n_rules = get_number(&r, FORM_MAX_STATES);
    require(&r, r.n_rules > 0, "it has no rule");
    while (f->rules.n < r.n_rules && !r.fault)
        get_rule(&r);
    require(&r, r.rest.n == 0, "bytes follow its end");
    if (!r.fault)
        require_no_dead_end(&r);
    if (!r.fault)
        return OK;
    form_free(f);
    return diag_set(err, ERR_BAD_INPUT, "the job's compiled grammar cannot be read: %s", r.fault);
}
