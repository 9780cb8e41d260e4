/* The root's objects as lists of parameters (text/grammar/parameters.h).
 *
 * A key has one reading in all the root's cases, since a parser cannot know which case it is in.
 * The reading comes from the cases that say most about the key. Each value is then narrowed to the
 * texts that are read back as that value, so no choice of reading can admit a wrong one. */
#include "text/grammar/parts.h"
#include "text/grammar/readings.h"
#include "text/grammar/regex.h"
#include "text/grammar/schema/emit.h"
#include "text/grammar/schema/strings.h"

/* An array or an object is known by its start, which is long enough to tell it from most prose. */
#define BLANKS "[ \n\t]*"
#define SCALAR "(-?\\d+(\\.\\d+)?([eE][+-]?\\d+)?|true|false|null)"
static const char *const container_starts[CASE_KINDS] = {
    [ARRAYS] = "\\[" BLANKS "([\\]\\[{\"]|" SCALAR BLANKS "[,\\]])[^]*",
    [OBJECTS] = "\\{" BLANKS "[\"}][^]*",
};
static const char *const empty_containers[CASE_KINDS] = {[ARRAYS] = "[]", [OBJECTS] = "{}"};

/* The values that a key may have. */
typedef struct {
    span name;
    bool declared; /* by some case, and then the others are passed over */
    bool strings;
    VEC(term) values;
    const dfa *reading;
} key_use;

/* The named keys that share a reading. */
typedef struct {
    const dfa *reading;
    span_list names;
    const dfa *keys;
} key_group;

typedef struct {
    emitter *e;
    grammar_builder *b;
    const parameter_form *form;
    VEC(key_use) named;
    json_t *places; /* in `named`, by name */
    key_use others;
    VEC(key_group) groups; /* only where one case's other keys may be named by another */
} list_layout;

static shape value_shape(list_layout *l, term value)
{
    attempt begun = algebra_attempt(l->e->a);
    shape s = term_shape(l->e->a, value);
    algebra_settle(l->e->a, begun, (origin){term_schema(l->e->a, value), NULL});
    return s;
}

/* The spellings of a shape's numbers, booleans and null. */
static const dfa *scalar_texts(list_layout *l, shape s)
{
    static const char *const words[][2] = {
        {"null", "null|None"}, {"true", "true|True"}, {"false", "false|False"}};
    const dfa *texts = &dfa_none;
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (s.constants >> i & 1)
            texts = dfa_or(l->b, texts, regex_constant(l->b, words[i][l->form->python_words]));
    if (s.numbers.sure == &dfa_none)
        return texts;
    return dfa_or(l->b, texts, numbers_spellings(l->b, s.numbers));
}

/* ---- Readings ---- */

static void add_use(list_layout *l, key_use *use, term value)
{
    use->strings |= value_shape(l, value).cases[STRINGS].n > 0;
    list_push(l->b, &use->values, value);
}

static key_use *use_of(const list_layout *l, span name)
{
    const json_t *place = json_object_getn(l->places, name.at, name.n);
    return place ? &l->named.at[json_integer_value(place)] : NULL;
}

static void add_named_use(list_layout *l, member m)
{
    if (!use_of(l, m.name)) {
        json_object_setn_new_nocheck(l->places, m.name.at, m.name.n,
                                     json_integer((json_int_t)l->named.n));
        list_push(l->b, &l->named, (key_use){.name = m.name});
    }
    key_use *use = use_of(l, m.name);
    builder_spend(l->b, m.name.n / 4);
    if (m.declared && !use->declared && m.value != TERM_NONE)
        *use = (key_use){m.name, .declared = true};
    if (m.declared || !use->declared)
        add_use(l, use, m.value);
}

static void find_reading(list_layout *l, key_use *use)
{
    use->reading = use->strings ? &dfa_none : &dfa_all;
    for (size_t i = 0; use->strings && i < use->values.n && !builder_failed(l->b); i++) {
        shape s = value_shape(l, use->values.at[i]);
        const dfa *texts = scalar_texts(l, s);
        for (case_kind k = ARRAYS; k <= OBJECTS; k++)
            if (s.cases[k].n)
                texts = dfa_or(l->b, texts, regex_constant(l->b, container_starts[k]));
        use->reading = dfa_or(l->b, use->reading, texts);
    }
}

static void group_keys(list_layout *l)
{
    vec_foreach (const key_use, use, &l->named) {
        size_t i = 0;
        while (i < l->groups.n && l->groups.at[i].reading != use->reading)
            i++;
        if (!builder_spend(l->b, 1 + i / 8))
            return;
        if (i == l->groups.n)
            list_push(l->b, &l->groups, (key_group){use->reading, .keys = &dfa_none});
        list_push(l->b, &l->groups.at[i].names, use->name);
    }
    vec_foreach (key_group, g, &l->groups)
        g->keys = dfa_of_texts(l->b, &g->names);
}

static void find_readings(list_layout *l, case_list cases, const region_list *regions,
                          const parameter_list *list)
{
    for (size_t i = 0; i < cases.n && !builder_failed(l->b); i++) {
        vec_foreach (const member, m, &cases.at[i]->members)
            add_named_use(l, *m);
        vec_foreach (const region, r, &regions[i])
            add_use(l, &l->others, r->value);
    }
    find_reading(l, &l->others);
    readings_add_function(l->b, list, l->others.reading);
    vec_foreach (key_use, use, &l->named) {
        find_reading(l, use);
        readings_add_key(l->b, list, use->name, use->reading);
    }
    if (cases.n > 1 && l->others.values.n)
        group_keys(l);
}

/* ---- Rules ---- */

static void lay_text(grammar_builder *b, span text, uint32_t from, uint32_t to)
{
    part_lay(b, &b->graph, grammar_literal(b, text), from, to);
}

/* The texts in which a parser would find the value's end. */
static const dfa *closed_texts(list_layout *l)
{
    grammar_builder *b = l->b;
    memo *m = MEMO(b, (uintptr_t)l->form);
    if (!m->pointer) {
        grammar_part at_once = GRAMMAR_SEQUENCE(b, part_new(b, PART_AT_START, 0),
                                                grammar_literal(b, span_of(l->form->empty_close)));
        grammar_part anywhere = grammar_literal(b, span_of(l->form->close));
        m->pointer = regex_anywhere(b, GRAMMAR_CHOICE(b, at_once, anywhere));
    }
    return m->pointer;
}

static const dfa *raw_texts(list_layout *l, const shape_case *c, const dfa *reading)
{
    return dfa_minus(l->b, dfa_minus(l->b, c->text.sure, closed_texts(l)), reading);
}

/* A shape's arrays and objects, if they are read as such. */
static shape containers_of(shape s, const dfa *reading)
{
    shape kept = shape_none();
    for (case_kind k = ARRAYS; k <= OBJECTS; k++)
        if (dfa_matches(reading, span_of(empty_containers[k])))
            kept.cases[k] = s.cases[k];
    return kept;
}

static void lay_strings(list_layout *l, const shape_case *c, const dfa *reading, rule r)
{
    attempt begun = algebra_attempt(l->e->a);
    const dfa *texts = raw_texts(l, c, reading);
    builder_call(l->b, r.start, raw_string_rule(l->b, texts, c->min, c->max, l->form->close),
                 r.end);
    if (c->min == 0 && dfa_matches(texts, span_of("")))
        builder_call(l->b, r.start, literal_rule(l->b, l->form->empty_close), r.end);
    emit_settle_count(l->e, begun, c);
}

/* A value and its close. */
static uint32_t value_rule(list_layout *l, term value, const dfa *reading)
{
    grammar_builder *b = l->b;
    memo *m = MEMO(b, (uintptr_t)l, value, (uintptr_t)reading);
    if (m->known)
        return m->number;
    rule r = builder_rule(b, FORM_UNLIMITED), json = builder_rule(b, FORM_UNLIMITED);
    *m = (memo){.number = r.id, .known = true};
    shape s = value_shape(l, value);
    attempt begun = algebra_attempt(l->e->a);
    for (size_t i = 0; i < s.cases[STRINGS].n && !builder_failed(b); i++)
        lay_strings(l, s.cases[STRINGS].at[i], reading, r);
    builder_call(b, json.start, dfa_rule(b, dfa_and(b, scalar_texts(l, s), reading)), json.end);
    emit_shape(l->e, containers_of(s, reading), json);
    uint32_t after_json = builder_state(b);
    builder_call(b, r.start, json.id, after_json);
    builder_call(b, after_json, literal_rule(b, l->form->close), r.end);
    algebra_settle(l->e->a, begun, (origin){term_schema(l->e->a, value), NULL});
    return r.id;
}

static bool can_write_name(const list_layout *l, span name)
{
    return !memmem(name.at, name.n, l->form->middle, strlen(l->form->middle));
}

/* A key that the model makes up has no control character, and nothing that could begin its end. */
static const dfa *odd_keys(list_layout *l)
{
    memo *m = MEMO(l->b, (uintptr_t)l->form);
    if (!m->pointer) {
        grammar_part control = part_new(l->b, PART_SET, builder_range(l->b, 0, ' ' - 1));
        grammar_part end = part_char(l->b, (uint32_t)*l->form->middle);
        m->pointer = regex_anywhere(l->b, GRAMMAR_CHOICE(l->b, control, end));
    }
    return m->pointer;
}

static void lay_others(list_layout *l, const dfa *keys, term value, const dfa *reading,
                       uint32_t from, uint32_t to)
{
    if (keys == &dfa_none)
        return;
    uint32_t after_key = builder_state(l->b);
    builder_call(l->b, from, raw_string_rule(l->b, keys, 0, GRAMMAR_UNBOUNDED, l->form->middle),
                 after_key);
    builder_call(l->b, after_key, value_rule(l, value, reading), to);
}

static uint32_t parameter_rule(void *context, span name, const dfa *keys, term value)
{
    list_layout *l = context;
    grammar_builder *b = l->b;
    memo *m = MEMO(b, (uintptr_t)l, (uintptr_t)name.at, (uintptr_t)keys, value);
    if (m->known)
        return m->number;
    rule r = builder_rule(b, FORM_UNLIMITED);
    *m = (memo){.number = r.id, .known = true};
    uint32_t closed = builder_state(b);
    if (keys) {
        keys = dfa_minus(b, keys, odd_keys(l));
        vec_foreach (const key_group, g, &l->groups) {
            lay_others(l, dfa_and(b, keys, g->keys), value, g->reading, r.start, closed);
            keys = dfa_minus(b, keys, g->keys);
        }
        lay_others(l, keys, value, l->others.reading, r.start, closed);
    } else if (can_write_name(l, name)) {
        uint32_t after_name = builder_state(b), after_key = builder_state(b);
        lay_text(b, name, r.start, after_name);
        lay_text(b, span_of(l->form->middle), after_name, after_key);
        builder_call(b, after_key, value_rule(l, value, use_of(l, name)->reading), closed);
    }
    lay_text(b, span_of(l->form->after), closed, r.end);
    return r.id;
}

static uint32_t open_rule(void *context, bool is_first)
{
    (void)is_first;
    const list_layout *l = context;
    return literal_rule(l->b, l->form->open);
}

static uint32_t end_rule(void *context)
{
    const list_layout *l = context;
    return literal_rule(l->b, l->form->end);
}

/* ---- What cannot be written ---- */

static bool can_write_value(list_layout *l, member m)
{
    const dfa *reading = use_of(l, m.name)->reading;
    shape s = value_shape(l, m.value), containers = containers_of(s, reading);
    for (size_t i = 0; i < s.cases[STRINGS].n; i++)
        if (raw_texts(l, s.cases[STRINGS].at[i], reading) != &dfa_none)
            return true;
    return !shape_is_empty(&containers) || dfa_and(l->b, scalar_texts(l, s), reading) != &dfa_none;
}

static const member *first_unwritable(list_layout *l, const shape_case *c)
{
    vec_foreach (const member, m, &c->members)
        if (m->required && !(can_write_name(l, m->name) && can_write_value(l, *m)))
            return m;
    return NULL;
}

/* Left to pruning, such a parameter would take its function away without a word. */
static void check_required(list_layout *l, const json_t *schema, case_list cases)
{
    const member *m = NULL;
    for (size_t i = 0; i < cases.n; i++)
        if (!(m = first_unwritable(l, cases.at[i])))
            return;
    if (!m)
        return;
    algebra *a = l->e->a;
    origin required = {schema, "required"}, value = {term_schema(a, m->value), NULL};
    if (!json_object_get(schema, "required") || algebra_waived(a, required) == WAIVED_WHOLLY)
        required.keyword = NULL;
    if (!can_write_name(l, m->name))
        algebra_refuse(a, required, "a required name cannot be written in this model's calls");
    else
        algebra_refuse(a, value.schema ? value : required,
                       "a required value cannot be written in this model's calls");
}

void emit_parameters(emitter *e, const json_t *schema, case_list cases, const parameter_list *list,
                     rule r)
{
    grammar_builder *b = e->b;
    list_layout *l = builder_alloc(b, sizeof *l); /* its address tells its memos from others' */
    *l = (list_layout){e, b, list->form, .places = json_object()};
    region_list *regions = builder_alloc(b, cases.n * sizeof *regions);
    for (size_t i = 0; i < cases.n && !builder_failed(b); i++)
        regions[i] = object_regions(e, cases.at[i]);
    find_readings(l, cases, regions, list);
    if (!builder_failed(b))
        check_required(l, schema, cases);
    object_style style = {0, open_rule, parameter_rule, end_rule, l};
    for (size_t i = 0; i < cases.n && !builder_failed(b); i++) {
        attempt begun = algebra_attempt(e->a);
        builder_call(b, r.start, emit_object_as(e, cases.at[i], regions[i], &style), r.end);
        emit_settle_count(e, begun, cases.at[i]);
    }
    json_decref(l->places);
}
