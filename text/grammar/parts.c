#include "text/grammar/parts.h"

#include "text/grammar/scanner.h"

static grammar_part add_part(grammar_builder *b, part p)
{
    if (p.kind == PART_REPEAT || p.kind == PART_AHEAD || p.kind == PART_NOT_AHEAD)
        p.depth = b->parts.at[p.label]->depth + 1;
    for (size_t i = 0; i < p.n; i++)
        p.depth = MAX(p.depth, b->parts.at[p.inside[i]]->depth + 1);
    if (p.depth > GRAMMAR_MAX_PART_DEPTH)
        builder_fail(b, "the grammar nests deeper than the limit of %d", GRAMMAR_MAX_PART_DEPTH);
    vec_push(&b->parts, builder_copy(b, &p, sizeof p));
    return (grammar_part)b->parts.n - 1;
}

grammar_part part_new(grammar_builder *b, part_kind kind, uint32_t label)
{
    memo *m = MEMO(b, kind, label);
    if (!m->known)
        *m = (memo){.number = add_part(b, (part){.kind = kind, .label = label}), .known = true};
    return m->number;
}

grammar_part part_char(grammar_builder *b, uint32_t c)
{
    return part_new(b, PART_SET, builder_range(b, c, c));
}

grammar_part grammar_reserved(grammar_builder *b, uint32_t character)
{
    return part_new(b, PART_SET, builder_reserved(b, character));
}

static grammar_part add_list(grammar_builder *b, part_kind kind, const grammar_part *parts,
                             size_t n)
{
    if (n == 1)
        return parts[0];
    return add_part(
        b, (part){.kind = kind, .inside = builder_copy(b, parts, n * sizeof *parts), .n = n});
}

grammar_part grammar_sequence(grammar_builder *b, const grammar_part *parts, size_t n)
{
    return add_list(b, PART_SEQUENCE, parts, n);
}

grammar_part grammar_choice(grammar_builder *b, const grammar_part *parts, size_t n)
{
    return add_list(b, PART_CHOICE, parts, n);
}

grammar_part grammar_repeat(grammar_builder *b, grammar_part p, uint32_t min, uint32_t max)
{
    if (min > max)
        return grammar_choice(b, NULL, 0);
    return add_part(b, (part){.kind = PART_REPEAT, .label = p, .min = min, .max = max});
}

grammar_part grammar_literal(grammar_builder *b, span bytes)
{
    word_list chars = {0};
    for (scanner s = scanner_for(b, bytes); !scan_done(&s);)
        vec_push(&chars, part_char(b, scan_char(&s)));
    grammar_part literal = grammar_sequence(b, chars.at, chars.n);
    vec_free(&chars);
    return literal;
}

static void lay_empty(grammar_builder *b, graph *g, uint32_t from, uint32_t to)
{
    graph_add(b, g, from, (form_edge){.target = to, .kind = EDGE_EMPTY});
}

/* A rule that matches `p`. */
static uint32_t part_rule(grammar_builder *b, grammar_part p)
{
    if (b->parts.at[p]->kind == PART_CALL)
        return b->parts.at[p]->label;
    memo *m = MEMO(b, p);
    if (!m->known) {
        rule r = builder_rule(b, FORM_UNLIMITED);
        *m = (memo){.number = r.id, .known = true};
        part_lay(b, &b->graph, p, r.start, r.end);
    }
    return m->number;
}

/* A rule for up to `most` of a set or a call. */
static uint32_t counting_rule(grammar_builder *b, const part *one, uint32_t most)
{
    rule r = builder_rule(b, most);
    edge_kind kind = one->kind == PART_SET ? EDGE_CHAR : EDGE_CALL;
    graph_add(b, &b->graph, r.start, (form_edge){r.start, one->label, kind, true});
    builder_skip(b, r.start, r.end);
    return r.id;
}

static void lay_repeat(grammar_builder *b, graph *g, const part *p, uint32_t from, uint32_t to)
{
    bool endless = p->max == GRAMMAR_UNBOUNDED, has_rules = g == &b->graph;
    bool counts = has_rules && !endless && p->max - p->min > 1;
    grammar_part one = p->label;
    if (has_rules && (counts || p->min > 0) && b->parts.at[one]->kind != PART_SET)
        one = part_new(b, PART_CALL, part_rule(b, one));
    uint32_t copies = endless || counts ? p->min : p->max;
    for (uint32_t i = 0; i < copies && !builder_failed(b); i++) {
        uint32_t next = graph_state(g);
        if (i >= p->min)
            lay_empty(b, g, from, to);
        part_lay(b, g, one, from, next);
        from = next;
    }
    if (counts) {
        builder_call(b, from, counting_rule(b, b->parts.at[one], p->max - p->min), to);
        return;
    }
    if (endless) {
        uint32_t loop = graph_state(g);
        lay_empty(b, g, from, loop);
        part_lay(b, g, one, loop, loop);
        from = loop;
    }
    lay_empty(b, g, from, to);
}

static void lay_call(grammar_builder *b, uint32_t callee, uint32_t from, uint32_t to)
{
    rule r = builder_rule_at(b, callee);
    /* A rule that ends by calling itself is a loop, which costs the parser nothing to unwind. */
    if (to == r.end)
        builder_skip(b, from, r.start);
    else
        builder_call(b, from, callee, to);
}

void part_lay(grammar_builder *b, graph *g, grammar_part id, uint32_t from, uint32_t to)
{
    const part *p = b->parts.at[id];
    if (!builder_spend(b, 1))
        return;
    switch (p->kind) {
    case PART_SET:
        graph_add(b, g, from, (form_edge){to, p->label, EDGE_CHAR, false});
        break;
    case PART_SEQUENCE:
        if (p->n == 0)
            lay_empty(b, g, from, to);
        for (size_t i = 0; i < p->n; i++) {
            uint32_t next = i + 1 < p->n ? graph_state(g) : to;
            part_lay(b, g, p->inside[i], from, next);
            from = next;
        }
        break;
    case PART_CHOICE:
        for (size_t i = 0; i < p->n; i++)
            part_lay(b, g, p->inside[i], from, to);
        break;
    case PART_REPEAT:
        lay_repeat(b, g, p, from, to);
        break;
    case PART_CALL:
        lay_call(b, p->label, from, to);
        break;
    default:
        graph_add(b, g, from, (form_edge){to, id, EDGE_ASSERTION, false});
    }
}

status grammar_finish(grammar_builder *b, grammar_part root, buf *out, diag *err)
{
    return builder_encode(b, part_rule(b, root), out, err);
}
