/* The values that a template computes with, which behave as Python's do.
 *
 * A value is copied freely. What it points to lives in a state's arena, or in the input, and never
 * changes, except for a namespace, a loop and an iterator. */
#pragma once

#include <jansson.h>

#include "text/jinja/state.h"

typedef enum {
    V_ABSENT, /* an argument that was not given, or a failed look-up; templates never see it */
    V_UNDEFINED,
    V_NONE,
    V_BOOL,
    V_INT,
    V_FLOAT,
    V_STRING,
    V_LIST,
    V_TUPLE,
    V_RANGE,
    V_VIEW,     /* what a dict's keys(), values() and items() return */
    V_ITERATOR, /* what map and select return: always true, without a length, read once */
    V_DICT,
    V_NAMESPACE,
    V_LOOP,
    V_MACRO,
    V_BUILTIN,
} value_kind;

typedef struct value value;
typedef struct dict dict;

/* Item i is items[i * stride], or in a range first + i * stride. So slices copy nothing. */
typedef struct {
    const value *items;
    int64_t first, stride;
    size_t n;
    jinja_room *room;
    const char *view_name;
} sequence;

struct value {
    value_kind kind;
    bool markup; /* a string marked safe, which escapes what is added to it */
    union {
        int64_t whole; /* also a bool's 0 or 1 */
        struct {
            double real;
            const char *digits; /* of an input's long number, which prints as it came; or NULL */
        };
        struct {
            span text; /* well-formed UTF-8; for an undefined value, the name that was missing */
            jinja_room *room;
        };
        sequence *seq;
        dict *dict; /* also a namespace's */
        struct jinja_loop *loop;
        const struct jinja_closure *macro;
        struct {
            const struct builtin *builtin;
            const value *self; /* of a method, or NULL */
        };
    };
};

typedef struct {
    value key, item;
} dict_entry;

/* Keeps the order of insertion. All zeros is empty. */
struct dict {
    dict_entry *entries;
    size_t n, capacity;
    uint32_t *slots; /* 2 * capacity entry numbers, from 1; NULL while the dict is small */
};

static inline value jv_none(void)
{
    return (value){.kind = V_NONE};
}

static inline value jv_undefined(span name)
{
    return (value){.kind = V_UNDEFINED, .text = name};
}

static inline value jv_bool(bool truth)
{
    return (value){.kind = V_BOOL, .whole = truth};
}

static inline value jv_int(int64_t whole)
{
    return (value){.kind = V_INT, .whole = whole};
}

static inline value jv_float(double real)
{
    return (value){.kind = V_FLOAT, .real = real, .digits = NULL};
}

static inline value jv_string(span text)
{
    return (value){.kind = V_STRING, .text = text};
}

static inline value jv_literal(const char *text)
{
    return jv_string(span_of(text));
}

static inline bool jv_is_whole(value v)
{
    return v.kind == V_INT || v.kind == V_BOOL;
}

static inline bool jv_is_number(value v)
{
    return jv_is_whole(v) || v.kind == V_FLOAT;
}

/* Holds any integer and any double exactly. */
static inline long double jv_exactly(value number)
{
    return number.kind == V_FLOAT ? (long double)number.real : (long double)number.whole;
}

static inline bool jv_is_list(value v)
{
    return v.kind == V_LIST || v.kind == V_TUPLE;
}

static inline bool jv_is_indexed(value v)
{
    return jv_is_list(v) || v.kind == V_RANGE;
}

/* Whether v.seq is in use. */
static inline bool jv_has_seq(value v)
{
    return v.kind >= V_LIST && v.kind <= V_ITERATOR;
}

/* Whether an optional argument was given as something other than none. */
static inline bool jv_is_given(value v)
{
    return v.kind != V_ABSENT && v.kind != V_NONE;
}

static inline value jv_or(value v, value if_absent)
{
    return v.kind == V_ABSENT ? if_absent : v;
}

static inline value jv_at(const sequence *q, size_t i)
{
    int64_t offset = (int64_t)i * q->stride;
    return q->items ? q->items[offset] : jv_int(q->first + offset);
}

/* `q` without its first `count` items. */
static inline sequence jv_skip(sequence q, size_t count)
{
    if (count >= q.n)
        return (sequence){.stride = 1};
    if (q.items)
        q.items += (int64_t)count * q.stride;
    else
        q.first += (int64_t)count * q.stride;
    q.n -= count;
    return q;
}

bool jv_truth(value v);
const char *jv_type_name(value v);

/* Fails with "expected `wanted`, got ...", or by naming what is undefined. */
_Noreturn void jv_mismatch(jinja_state *s, const char *wanted, value got);
/* Each fails on a value of another type. */
int64_t jv_as_whole(jinja_state *s, value v);
double jv_as_real(jinja_state *s, value v);
span jv_as_text(jinja_state *s, value v);

/* The integer part. */
value jv_truncate(jinja_state *s, double real);
_Noreturn void jv_refuse_big_integer(jinja_state *s);

/* Lengthen a string. What is added keeps its voices. */
void jv_add_span(jinja_state *s, value *string, span more);
void jv_add_text(jinja_state *s, value *string, const char *more);
void jv_add_repeated(jinja_state *s, value *string, span more, int64_t times);
void jv_add_voiced(jinja_state *s, value *string, span more, voice v);
/* Gives a voice to what has just been added, from the byte `from` on. */
void jv_revoice(jinja_state *s, value string, size_t from, voice v);

/* A value of any kind that has a sequence, with the items of `q`, or with none. */
value jv_sequence(jinja_state *s, value_kind kind, sequence q);
value jv_empty(jinja_state *s, value_kind kind);
/* Only for a list that the caller is still building. */
void jv_push(jinja_state *s, value list, value item);
/* What a for loop would visit. Uses up an iterator. */
sequence jv_iterate(jinja_state *s, value v);

bool jv_equal(jinja_state *s, value a, value b);
/* How many leading items are equal. */
size_t jv_common_prefix(jinja_state *s, const sequence *a, const sequence *b);

/* An empty V_DICT or V_NAMESPACE. */
value jv_mapping(jinja_state *s, value_kind kind);
/* V_ABSENT if the key is missing, or if `d` is NULL. */
value jv_lookup(jinja_state *s, const dict *d, value key);
void jv_store(jinja_state *s, dict *d, value key, value item);
/* The (key, item) tuples. */
sequence jv_entries(jinja_state *s, const dict *d);

/* Borrows the strings in `json`, which may be voiced. NULL gives none. */
value jv_from_json(jinja_state *s, const json_t *json);
