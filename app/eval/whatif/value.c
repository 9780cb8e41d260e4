#include "app/eval/whatif/value.h"

#include <math.h>

#include "base/json_pointer.h"
#include "base/json_write.h"
#include "base/utf8.h"

enum { LONGEST_TALLIED = 80 }; /* characters */

/* ---- Making one ---- */

/* A copy in which 1.0 is 1. */
static json_t *plain_numbers(const json_t *value)
{
    int64_t whole;
    if (json_whole(value, &whole))
        return json_integer(whole);
    json_t *copy = json_copy((json_t *)value), *part;
    const char *key;
    size_t i;
    json_object_foreach ((json_t *)value, key, part)
        json_object_set_new(copy, key, plain_numbers(part));
    json_array_foreach (value, i, part)
        json_array_set_new(copy, i, plain_numbers(part));
    return copy;
}

static json_t *arguments_of(const spoken_call *call)
{
    json_t *parsed;
    diag cut_off;
    if (json_parse(buf_span(&call->arguments), JSON_AS_SENT, &parsed, &cut_off) != OK)
        return json_string_lossy(buf_span(&call->arguments));
    json_t *plain = plain_numbers(parsed);
    json_decref(parsed);
    return plain;
}

/* A call's id follows from the prompt, so it is left out. */
static json_t *whole_answer(const utterance *answer)
{
    json_t *text = json_string_lossy(buf_span(&answer->content));
    if (!answer->calls.n)
        return text;
    json_t *calls = json_array();
    vec_foreach (const spoken_call, call, &answer->calls)
        json_array_append_new(calls, json_pack("{so, so}", "name",
                                               json_string_lossy(buf_span(&call->name)),
                                               "arguments", arguments_of(call)));
    return json_pack("{so, so}", "text", text, "tool_calls", calls);
}

/* NULL if it has none. */
static json_t *field_of(const utterance *answer, const json_t *whole, const char *pointer)
{
    json_t *own = answer_field(answer, pointer);
    const json_t *part = own || !answer->calls.n ? own : json_pointed(whole, span_of(pointer));
    json_t *plain = part ? plain_numbers(part) : NULL;
    json_decref(own);
    return plain;
}

static void add_choice(compared_value *v, const utterance *answer, const whatif_change *change)
{
    json_t *whole = whole_answer(answer);
    json_t *exact = change->fields.n ? json_object() : json_incref(whole);
    json_t *shown = change->fields.n ? json_object() : json_incref(whole);
    vec_foreach (const char *const, pointer, &change->fields) {
        json_t *field = field_of(answer, whole, *pointer);
        v->has_any |= field != NULL;
        json_object_set(shown, *pointer, field ? field : json_null());
        if (field)
            json_object_set_new(exact, *pointer, field);
    }
    json_array_append_new(v->exact, exact);
    json_array_append(v->shown,
                      change->fields.n == 1 ? json_object_get(shown, change->fields.at[0]) : shown);
    json_decref(shown);
    json_decref(whole);
}

static json_t *column_of(const json_t *rows, const char *key)
{
    json_t *values = json_array();
    for (size_t i = 0; i < json_array_size(rows); i++)
        json_array_append(values, json_member(json_array_get(rows, i), key));
    return values;
}

/* The chosen fields that a ranking's output has, in the shape of an answer's; NULL for none. */
static json_t *fields_of_ranking(const json_t *output, const whatif_change *change)
{
    json_t *found = json_object();
    vec_foreach (const char *const, pointer, &change->fields)
        json_object_set(found, *pointer, (json_t *)json_pointed(output, span_of(*pointer)));
    json_t *fields = !json_object_size(found) ? NULL
                     : change->fields.n == 1  ? json_object_get(found, change->fields.at[0])
                                              : found;
    json_incref(fields);
    json_decref(found);
    return fields;
}

compared_value value_of(const json_t *output, const utterance_list *answers,
                        const whatif_change *change)
{
    const json_t *ranking = json_member(output, "results"), *vectors = json_member(output, "data");
    if (ranking || vectors) {
        json_t *values = ranking ? fields_of_ranking(output, change) : NULL;
        if (!values)
            values = ranking ? column_of(ranking, "index") : column_of(vectors, "embedding");
        return (compared_value){values, json_incref(values), true};
    }
    compared_value v = {json_array(), json_array(), !change->fields.n};
    vec_foreach (const utterance, answer, answers)
        add_choice(&v, answer, change);
    if (answers->n == 1) {
        json_t *only = json_incref(json_array_get(v.shown, 0));
        json_decref(v.shown);
        v.shown = only;
    }
    return v;
}

void value_free(compared_value *v)
{
    json_decref(v->exact);
    json_decref(v->shown);
}

float ranking_margin(const json_t *before, const json_t *after)
{
    const json_t *then = json_member(before, "results"), *now = json_member(after, "results");
    for (size_t i = 0; i + 1 < json_array_size(now); i++) {
        const json_t *here = json_array_get(now, i), *next = json_array_get(now, i + 1);
        if (!json_equal(json_member(here, "index"), json_member(json_array_get(then, i), "index")))
            return (float)(json_number_value(json_member(here, "relevance_score")) -
                           json_number_value(json_member(next, "relevance_score")));
    }
    return NAN;
}

/* ---- Showing one ---- */

static const json_t *calls_in(const json_t *value)
{
    const json_t *calls = json_member(value, "tool_calls");
    return json_object_size(value) == 2 && json_member(value, "text") && json_array_size(calls)
               ? calls
               : NULL;
}

/* With `in_place`, that stands for each call's arguments. */
static void show_calls(buf *out, const json_t *calls, const char *in_place)
{
    const json_t *call;
    size_t i;
    json_array_foreach (calls, i, call) {
        buf_printf(out, "%s%s(", i ? " " : "", json_span(json_member(call, "name")).at);
        if (in_place)
            buf_add_text(out, in_place);
        else if (json_member(call, "arguments"))
            json_add_plain(out, json_member(call, "arguments"));
        buf_add_char(out, ')');
    }
}

static void show_fields(buf *out, const json_t *fields)
{
    const char *pointer, *gap = "";
    json_t *field;
    json_object_foreach ((json_t *)fields, pointer, field) {
        buf_printf(out, "%s%s: ", gap, pointer + (*pointer == '/'));
        value_show(out, field);
        gap = ", ";
    }
}

void value_show(buf *out, const json_t *value)
{
    const char *first_key = json_object_iter_key(json_object_iter((json_t *)value));
    if (!value || json_is_null(value)) {
        buf_add_text(out, "(none)");
    } else if (calls_in(value)) {
        span text = json_span(json_member(value, "text"));
        buf_add_span(out, text);
        buf_add_text(out, text.n ? " " : "");
        show_calls(out, calls_in(value), NULL);
    } else if (first_key && *first_key == '/') {
        show_fields(out, value);
    } else if (json_is_string(value) && !json_span(value).n) {
        buf_add_text(out, "(empty)");
    } else {
        json_add_plain(out, value);
    }
}

static bool is_short(const buf *text)
{
    return utf8_length(buf_span(text)) <= LONGEST_TALLIED;
}

/* `other` is for the second of two that would read alike. */
static json_t *in_brief(const json_t *value, bool is_vectors, bool other)
{
    if (is_vectors)
        return json_string(other ? "(other vectors)" : "(vectors)");
    buf text = {0};
    value_show(&text, value);
    json_t *brief = is_short(&text) ? json_deep_copy(value ? value : json_null()) : NULL;
    buf_truncate(&text, 0);
    show_calls(&text, calls_in(value), other ? "… changed" : "…");
    if (!brief && text.n && is_short(&text))
        brief = json_string_lossy(buf_span(&text));
    buf_free(&text);
    return brief ? brief : json_string(other ? "(another long answer)" : "(a long answer)");
}

json_t *transition_of(const json_t *row)
{
    bool is_vectors = json_member_is(row, "kind", model_kind_names[HEAD_VECTOR]);
    const json_t *after = json_member(row, "after");
    json_t *from = in_brief(json_member(row, "before"), is_vectors, false);
    json_t *to = in_brief(after, is_vectors, false);
    if (json_equal(from, to)) {
        json_decref(to);
        to = in_brief(after, is_vectors, true);
    }
    return json_pack("[oo]", from, to);
}

void transition_show(buf *out, const json_t *from, const json_t *to)
{
    value_show(out, from);
    buf_add_text(out, " → ");
    value_show(out, to);
}
