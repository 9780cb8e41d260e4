#include "text/grammar/readings.h"

#include "base/unicode/characters.h"

enum { ALL_STRINGS, NO_STRINGS, FIRST_COPY }; /* numbers of readings */
enum { OTHERS, NAMED };                       /* places in a function's list */
enum { ENTRY_BYTES = 160 };                   /* of a member of a JSON object, beside its key */

struct parameter_readings {
    VEC(dfa) copies;
    json_t *functions; /* by name: [the number for other keys, {key: number}] */
    size_t bytes;
};

parameter_readings *parameter_readings_new(void)
{
    parameter_readings *r = mem_new(1, sizeof *r);
    r->functions = json_object();
    return r;
}

void parameter_readings_free(parameter_readings *r)
{
    if (!r)
        return;
    vec_foreach (dfa, d, &r->copies) {
        free((void *)d->states);
        free((void *)d->arcs);
    }
    vec_free(&r->copies);
    json_decref(r->functions);
    free(r);
}

size_t parameter_readings_bytes(const parameter_readings *r)
{
    return r ? r->bytes : 0;
}

static void *keep(parameter_readings *r, const void *items, size_t n, size_t size)
{
    r->bytes += n * size;
    return memcpy(mem_new(n + 1, size), items, n * size);
}

static json_t *number_of(grammar_builder *b, parameter_readings *r, const dfa *d)
{
    if (d == &dfa_none || d == &dfa_all)
        return json_integer(d == &dfa_none ? ALL_STRINGS : NO_STRINGS);
    memo *m = MEMO(b, (uintptr_t)r, (uintptr_t)d);
    if (!m->known) {
        dfa_state last = d->states[d->n - 1];
        *m = (memo){.number = FIRST_COPY + (uint32_t)r->copies.n, .known = true};
        vec_push(&r->copies, (dfa){keep(r, d->states, d->n, sizeof *d->states),
                                   keep(r, d->arcs, last.first + last.n, sizeof *d->arcs), d->n});
    }
    return json_integer(m->number);
}

void readings_add_function(grammar_builder *b, const parameter_list *list, const dfa *reading)
{
    parameter_readings *r = list->readings;
    json_object_set_new(r->functions, list->function, json_pack("[o{}]", number_of(b, r, reading)));
    r->bytes += 3 * (size_t)ENTRY_BYTES + strlen(list->function);
}

void readings_add_key(grammar_builder *b, const parameter_list *list, span key, const dfa *reading)
{
    parameter_readings *r = list->readings;
    json_t *named = json_array_get(json_object_get(r->functions, list->function), NAMED);
    json_object_setn_new_nocheck(named, key.at, key.n, number_of(b, r, reading));
    r->bytes += ENTRY_BYTES + key.n;
}

value_reader value_reader_for(const parameter_readings *r, span function, span key)
{
    const json_t *list = json_object_getn(r->functions, function.at, function.n);
    const json_t *own = json_object_getn(json_array_get(list, NAMED), key.at, key.n);
    json_int_t number = json_integer_value(own ? own : json_array_get(list, OTHERS));
    if (number < FIRST_COPY)
        return (value_reader){.kind = number == ALL_STRINGS ? VALUE_STRING : VALUE_JSON};
    return (value_reader){.reading = &r->copies.at[number - FIRST_COPY]};
}

value_kind value_read(value_reader *v, span text, bool whole)
{
    while (v->kind == VALUE_UNDECIDED && v->at < text.n) {
        uint32_t c = (uint32_t)character_next(text, &v->at), last = c;
        v->state = dfa_next(v->reading, v->state, c, &last);
        if (v->state == DFA_DEAD)
            v->kind = VALUE_STRING;
        else if (v->reading->states[v->state].accepts && char_in(*text.at, "[{"))
            v->kind = VALUE_JSON;
    }
    if (v->kind == VALUE_UNDECIDED && whole)
        v->kind = v->reading->states[v->state].accepts ? VALUE_JSON : VALUE_STRING;
    return v->kind;
}
