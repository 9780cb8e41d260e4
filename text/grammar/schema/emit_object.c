/* An object's rule, in any notation: the named members in their order, then any others.
 *
 * A grammar cannot keep the other keys from repeating, and a parser keeps the last value of a key.
 * So together they count once towards `minProperties`, and one that is a witness by its value must
 * be the last member. */
#include "text/grammar/schema/emit.h"

typedef enum { IN_KEY, AFTER_MEMBER, AFTER_LAST } moment; /* IN_KEY: where its text starts */

typedef struct {
    uint32_t moment;
    uint32_t next;  /* the first named member still to come; their number + 1 after another key */
    uint32_t count; /* of members, up to the least allowed */
    uint32_t unmet; /* a bit for each witness */
} progress;

typedef struct {
    emitter *e;
    grammar_builder *b;
    const shape_case *c;
    const object_style *style;
    rule r;
    region_list regions;
    uint32_t by_key;       /* the witnesses that ask nothing of the value */
    uint32_t required_end; /* one past the last required member */
    state_map map;
} object_layout;

/* Splits each region by `keys`; the part inside gains `value` and `witness`. */
static region_list split_regions(emitter *e, region_list regions, const dfa *keys, term value,
                                 uint32_t witness)
{
    region_list parts = {0};
    for (size_t i = 0; i < regions.n && !builder_failed(e->b); i++) {
        region outside = regions.at[i];
        region inside = {&dfa_none, term_and(e->a, outside.value, value),
                         outside.witnesses | witness};
        if (inside.value != TERM_NONE)
            inside.keys = dfa_and(e->b, outside.keys, keys);
        outside.keys = dfa_minus(e->b, outside.keys, keys);
        if (inside.keys != &dfa_none)
            list_push(e->b, &parts, inside);
        if (outside.keys != &dfa_none)
            list_push(e->b, &parts, outside);
    }
    return parts;
}

region_list object_regions(emitter *e, const shape_case *c)
{
    region_list regions = {0};
    if (c->witnesses.n > SCHEMA_MAX_WITNESSES) {
        builder_fail(e->b, "\"not\" or \"oneOf\" negates more than the limit of %d rules on keys",
                     SCHEMA_MAX_WITNESSES);
        return regions;
    }
    span_list names = {0};
    for (size_t i = 0; i < c->members.n; i++)
        list_push(e->b, &names, c->members.at[i].name);
    const dfa *others = dfa_minus(e->b, &dfa_all, dfa_of_texts(e->b, &names));
    list_push(e->b, &regions, (region){others, TERM_ANY, 0});
    for (size_t i = 0; i < c->rules.n; i++)
        regions = split_regions(e, regions, c->rules.at[i].keys, c->rules.at[i].value, 0);
    for (size_t i = 0; i < c->witnesses.n; i++)
        regions = split_regions(e, regions, c->witnesses.at[i].keys, TERM_ANY, 1u << i);
    return regions;
}

static uint32_t state_at(object_layout *l, progress p)
{
    return state_map_get(&l->map, WORDS(p.moment, p.next, p.count, p.unmet));
}

/* Adds a member of `r` whose value also meets the witnesses `shown`. */
static void add_member(object_layout *l, uint32_t from, span name, region r, uint32_t shown,
                       progress after)
{
    for (size_t i = 0; i < l->c->witnesses.n; i++)
        if (shown >> i & 1)
            r.value = term_and(l->e->a, r.value, l->c->witnesses.at[i].value);
    if (r.value == TERM_NONE)
        return;
    after.count = MIN(after.count, l->c->min);
    after.unmet &= ~(shown | (r.witnesses & l->by_key));
    uint32_t callee = l->style->member(l->style->context, name, r.keys, r.value);
    uint32_t to = state_at(l, after);
    graph_add(l->b, &l->b->graph, from,
              (form_edge){to, callee, EDGE_CALL, l->c->max != GRAMMAR_UNBOUNDED});
}

static void add_named_member(object_layout *l, uint32_t from, progress p)
{
    member m = l->c->members.at[p.next];
    region r = {NULL, m.value, 0};
    for (size_t i = 0; i < l->c->witnesses.n && builder_spend(l->b, m.name.n / 2); i++)
        r.witnesses |= (uint32_t)dfa_matches(l->c->witnesses.at[i].keys, m.name) << i;
    progress after = {AFTER_MEMBER, p.next + 1, p.count + 1, p.unmet};
    uint32_t open = r.witnesses & p.unmet & ~l->by_key, shown = 0;
    do { /* each subset of the open witnesses */
        add_member(l, from, m.name, r, shown, after);
        shown = (shown - open) & open;
    } while (shown && builder_spend(l->b, SCHEMA_MAX_WITNESSES));
    p.next++;
    if (!m.required)
        builder_skip(l->b, from, state_at(l, p));
}

static void add_other_members(object_layout *l, uint32_t from, progress p)
{
    uint32_t named = (uint32_t)l->c->members.n;
    for (size_t i = 0; i < l->regions.n; i++) {
        region r = l->regions.at[i];
        progress after = {AFTER_MEMBER, named + 1, p.count + (p.next == named), p.unmet};
        add_member(l, from, (span){0}, r, 0, after);
        after.moment = AFTER_LAST;
        uint32_t open = r.witnesses & p.unmet & ~l->by_key;
        if (open)
            add_member(l, from, (span){0}, r, open, after);
    }
}

/* Adds what may follow the opening or a member. */
static void add_continuations(object_layout *l, uint32_t from, progress p)
{
    if (p.next >= l->required_end && p.count >= l->c->min && !p.unmet)
        builder_call(l->b, from, l->style->closing(l->style->context), l->r.end);
    if (p.moment == AFTER_LAST)
        return;
    p.moment = IN_KEY;
    uint32_t to = state_at(l, p);
    builder_call(l->b, from, l->style->before_key(l->style->context, p.next == 0), to);
}

static void check_least_count(object_layout *l)
{
    size_t most = 1;
    for (size_t i = 0; i < l->c->members.n; i++)
        most += l->c->members.at[i].value != TERM_NONE;
    if (l->regions.n == 0 || l->c->min <= most || !l->c->counted.schema)
        return;
    algebra_refuse(l->e->a, l->c->counted,
                   "it cannot be enforced, since keys that are not named could repeat");
}

uint32_t emit_object_as(emitter *e, const shape_case *c, region_list regions,
                        const object_style *style)
{
    grammar_builder *b = e->b;
    object_layout l = {e, b, c, style, builder_rule(b, c->max), regions, .map.b = b};
    if (c->witnesses.n > SCHEMA_MAX_WITNESSES) /* object_regions has refused it */
        return l.r.id;
    progress p = {AFTER_MEMBER, 0, 0, 0};
    for (size_t i = 0; i < c->witnesses.n; i++) {
        p.unmet |= 1u << i;
        l.by_key |= (uint32_t)(c->witnesses.at[i].value == TERM_ANY) << i;
    }
    for (uint32_t i = 0; i < c->members.n; i++)
        if (c->members.at[i].required)
            l.required_end = i + 1;
    check_least_count(&l);

    uint32_t opened = style->opening ? emit_after_char(b, l.r.start, style->opening) : l.r.start;
    add_continuations(&l, opened, p);
    for (uint32_t i = 0; i < l.map.states.n && !builder_failed(b); i++) {
        uint32_t key[4], state = state_map_read(&l.map, i, key);
        p = (progress){key[0], key[1], key[2], key[3]};
        if (p.moment != IN_KEY)
            add_continuations(&l, state, p);
        else if (p.next < c->members.n)
            add_named_member(&l, state, p);
        else
            add_other_members(&l, state, p);
    }
    state_map_free(&l.map);
    return l.r.id;
}
