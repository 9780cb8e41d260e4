#include "text/jinja/value.h"

#include <math.h>
#include <xxhash.h>

#include "base/json_read.h"
#include "base/mem.h"
#include "base/unicode/characters.h"
#include "text/jinja/voiced.h"

enum { SMALL_DICT = 8 }; /* up to this many entries are searched in order */

bool jv_truth(value v)
{
    switch (v.kind) {
    case V_ABSENT:
    case V_UNDEFINED:
    case V_NONE:
        return false;
    case V_BOOL:
    case V_INT:
        return v.whole != 0;
    case V_FLOAT:
        return v.real != 0;
    case V_STRING:
        return v.text.n != 0;
    case V_LIST:
    case V_TUPLE:
    case V_RANGE:
    case V_VIEW:
        return v.seq->n != 0;
    case V_DICT:
        return v.dict->n != 0;
    default:
        return true;
    }
}

const char *jv_type_name(value v)
{
    static const char *const names[] = {
        [V_ABSENT] = "nothing",     [V_UNDEFINED] = "an undefined value",
        [V_NONE] = "none",          [V_BOOL] = "a boolean",
        [V_INT] = "an integer",     [V_FLOAT] = "a float",
        [V_STRING] = "a string",    [V_LIST] = "a list",
        [V_TUPLE] = "a tuple",      [V_RANGE] = "a range",
        [V_VIEW] = "a dict view",   [V_ITERATOR] = "a generator",
        [V_DICT] = "a dict",        [V_NAMESPACE] = "a namespace",
        [V_LOOP] = "a loop",        [V_MACRO] = "a macro",
        [V_BUILTIN] = "a function",
    };
    return names[v.kind];
}

void jv_mismatch(jinja_state *s, const char *wanted, value got)
{
    if (got.kind == V_UNDEFINED)
        jinja_fail(s, "'%.*s' is undefined", JINJA_QUOTE(got.text));
    jinja_fail(s, "expected %s, got %s", wanted, jv_type_name(got));
}

int64_t jv_as_whole(jinja_state *s, value v)
{
    if (!jv_is_whole(v))
        jv_mismatch(s, "an integer", v);
    return v.whole;
}

double jv_as_real(jinja_state *s, value v)
{
    if (!jv_is_number(v))
        jv_mismatch(s, "a number", v);
    return v.kind == V_FLOAT ? v.real : (double)v.whole;
}

span jv_as_text(jinja_state *s, value v)
{
    if (v.kind != V_STRING)
        jv_mismatch(s, "a string", v);
    return v.text;
}

void jv_refuse_big_integer(jinja_state *s)
{
    jinja_refuse(s, "an integer past 64 bits");
}

value jv_truncate(jinja_state *s, double real)
{
    if (!isfinite(real))
        jinja_fail(s, "cannot make an integer of an infinite float or NaN");
    if (real < -0x1p63 || real >= 0x1p63)
        jv_refuse_big_integer(s);
    return jv_int((int64_t)real);
}

static void check_text_size(jinja_state *s, size_t n)
{
    if (n > JINJA_MAX_TEXT)
        jinja_fail(s, "it passed the limit of %d MiB of text", JINJA_MAX_TEXT >> 20);
}

void jv_add_span(jinja_state *s, value *string, span more)
{
    span *text = &string->text;
    check_text_size(s, text->n + more.n);
    jinja_spend(s, 1);
    const char *start = jinja_append(s, &string->room, text->at, text->n, more.at, more.n);
    if (start != text->at)
        jinja_copy_voices(s, start, *text);
    if (more.n)
        jinja_copy_voices(s, start + text->n, more);
    *text = (span){start, text->n + more.n};
}

void jv_revoice(jinja_state *s, value string, size_t from, voice v)
{
    jinja_set_voice(s, (span){string.text.at + from, string.text.n - from}, v);
}

void jv_add_voiced(jinja_state *s, value *string, span more, voice v)
{
    jv_add_span(s, string, more);
    jv_revoice(s, *string, string->text.n - more.n, v);
}

void jv_add_text(jinja_state *s, value *string, const char *more)
{
    jv_add_span(s, string, span_of(more));
}

void jv_add_repeated(jinja_state *s, value *string, span more, int64_t times)
{
    if (times <= 0 || more.n == 0)
        return;
    check_text_size(s, (size_t)MIN(times, JINJA_MAX_TEXT + 1) * more.n);
    /* Doubles what it has added so far, to take few steps. */
    size_t start = string->text.n, total = (size_t)times * more.n;
    jv_add_span(s, string, more);
    for (size_t done = more.n; done < total; done *= 2)
        jv_add_span(s, string, (span){string->text.at + start, MIN(done, total - done)});
}

value jv_sequence(jinja_state *s, value_kind kind, sequence q)
{
    sequence *copy = jinja_new(s, 1, sizeof *copy);
    *copy = q;
    return (value){.kind = kind, .seq = copy};
}

value jv_empty(jinja_state *s, value_kind kind)
{
    return jv_sequence(s, kind, (sequence){.stride = 1});
}

void jv_push(jinja_state *s, value list, value item)
{
    sequence *q = list.seq;
    jinja_spend(s, 1);
    q->items = jinja_append(s, &q->room, q->items, q->n * sizeof item, &item, sizeof item);
    q->n++;
}

static sequence characters_of(jinja_state *s, span text)
{
    value list = jv_empty(s, V_LIST);
    for (size_t at = 0; at < text.n;) {
        size_t start = at;
        character_next(text, &at);
        jv_push(s, list, jv_string((span){text.at + start, at - start}));
    }
    return *list.seq;
}

sequence jv_iterate(jinja_state *s, value v)
{
    if (jv_has_seq(v)) {
        sequence q = *v.seq;
        if (v.kind == V_ITERATOR)
            v.seq->n = 0;
        return q;
    }
    if (v.kind == V_DICT && v.dict->n) /* every other value in the entries is a key */
        return (sequence){.items = &v.dict->entries->key, .stride = 2, .n = v.dict->n};
    if (v.kind == V_STRING)
        return characters_of(s, v.text);
    if (v.kind != V_UNDEFINED && v.kind != V_DICT)
        jv_mismatch(s, "something to iterate over", v);
    return (sequence){.stride = 1};
}

value jv_mapping(jinja_state *s, value_kind kind)
{
    return (value){.kind = kind, .dict = jinja_new(s, 1, sizeof(dict))};
}

size_t jv_common_prefix(jinja_state *s, const sequence *a, const sequence *b)
{
    size_t i = 0;
    jinja_descend(s);
    while (i < a->n && i < b->n && jv_equal(s, jv_at(a, i), jv_at(b, i)))
        i++;
    jinja_ascend(s);
    return i;
}

static bool dicts_equal(jinja_state *s, const dict *a, const dict *b)
{
    bool equal = a->n == b->n;
    jinja_descend(s);
    for (size_t i = 0; equal && i < a->n; i++)
        equal = jv_equal(s, a->entries[i].item, jv_lookup(s, b, a->entries[i].key));
    jinja_ascend(s);
    return equal;
}

bool jv_equal(jinja_state *s, value a, value b)
{
    jinja_spend(s, 1);
    if (a.kind != b.kind)
        return jv_is_number(a) && jv_is_number(b) && jv_exactly(a) == jv_exactly(b);
    switch (a.kind) {
    case V_ABSENT:
    case V_UNDEFINED:
    case V_NONE:
        return true;
    case V_BOOL:
    case V_INT:
        return a.whole == b.whole;
    case V_FLOAT:
        return a.real == b.real;
    case V_STRING:
        if (a.text.n != b.text.n)
            return false;
        jinja_spend(s, a.text.n / JINJA_BYTES_PER_STEP);
        return span_equal(a.text, b.text);
    case V_LIST:
    case V_TUPLE:
    case V_RANGE:
        return a.seq->n == b.seq->n && jv_common_prefix(s, a.seq, b.seq) == a.seq->n;
    case V_DICT:
        return a.dict == b.dict || dicts_equal(s, a.dict, b.dict);
    case V_NAMESPACE:
        return a.dict == b.dict;
    default:
        jinja_refuse(s, "comparing %s with another", jv_type_name(a));
    }
}

/* Equal keys hash alike: 1, 1.0 and true are one key. */
static uint64_t hash_of(jinja_state *s, value key)
{
    if (key.kind == V_STRING) {
        jinja_spend_bytes(s, key.text.n);
        return XXH3_64bits(key.text.at, key.text.n);
    }
    if (jv_is_number(key)) {
        double real = jv_as_real(s, key) + 0.0; /* without the sign of -0 */
        return XXH3_64bits(&real, sizeof real);
    }
    if (key.kind == V_LIST || key.kind == V_DICT)
        jv_mismatch(s, "a key that can be hashed", key);
    uint64_t hash = key.kind;
    jinja_descend(s);
    for (size_t i = 0; key.kind == V_TUPLE && i < key.seq->n; i++)
        hash = 31 * hash + hash_of(s, jv_at(key.seq, i));
    jinja_ascend(s);
    return hash;
}

/* The slot that holds `key`, or the empty one where it belongs. */
static uint32_t *slot_of(jinja_state *s, const dict *d, value key)
{
    size_t mask = 2 * d->capacity - 1, i = hash_of(s, key) & mask;
    while (d->slots[i] && !jv_equal(s, d->entries[d->slots[i] - 1].key, key))
        i = (i + 1) & mask;
    return &d->slots[i];
}

static dict_entry *find_entry(jinja_state *s, const dict *d, value key)
{
    if (d->slots) {
        uint32_t number = *slot_of(s, d, key);
        return number ? &d->entries[number - 1] : NULL;
    }
    bool is_text = key.kind == V_STRING;
    if (!is_text)
        hash_of(s, key); /* for its check */
    for (dict_entry *e = d->entries; d->n && e < d->entries + d->n; e++) {
        if (is_text && (e->key.kind != V_STRING || e->key.text.n != key.text.n))
            continue;
        if (jv_equal(s, e->key, key))
            return e;
    }
    return NULL;
}

value jv_lookup(jinja_state *s, const dict *d, value key)
{
    const dict_entry *found = d ? find_entry(s, d, key) : NULL;
    return found ? found->item : (value){0};
}

static void index_entries(jinja_state *s, dict *d)
{
    d->slots = jinja_new(s, 2 * d->capacity, sizeof *d->slots);
    for (size_t i = 0; i < d->n; i++)
        *slot_of(s, d, d->entries[i].key) = (uint32_t)i + 1;
}

void jv_store(jinja_state *s, dict *d, value key, value item)
{
    dict_entry *found = find_entry(s, d, key);
    if (found) {
        found->item = item;
        return;
    }
    if (d->n == d->capacity) {
        d->capacity = MAX(2 * d->capacity, 2);
        dict_entry *entries = jinja_new(s, d->capacity, sizeof *entries);
        if (d->n)
            memcpy(entries, d->entries, d->n * sizeof *entries);
        d->entries = entries;
        d->slots = NULL;
    }
    d->entries[d->n++] = (dict_entry){key, item};
    if (d->slots)
        *slot_of(s, d, key) = (uint32_t)d->n;
    else if (d->n > SMALL_DICT)
        index_entries(s, d);
}

static value pair_of(jinja_state *s, value first, value second)
{
    value *items = jinja_new(s, 2, sizeof *items);
    items[0] = first;
    items[1] = second;
    return jv_sequence(s, V_TUPLE, (sequence){.items = items, .stride = 1, .n = 2});
}

sequence jv_entries(jinja_state *s, const dict *d)
{
    value list = jv_empty(s, V_LIST);
    for (size_t i = 0; i < d->n; i++)
        jv_push(s, list, pair_of(s, d->entries[i].key, d->entries[i].item));
    return *list.seq;
}

static value list_from_json(jinja_state *s, const json_t *array)
{
    size_t n = json_array_size(array);
    value *items = jinja_new(s, n, sizeof *items);
    for (size_t i = 0; i < n; i++)
        items[i] = jv_from_json(s, json_array_get(array, i));
    return jv_sequence(s, V_LIST, (sequence){.items = items, .stride = 1, .n = n});
}

static value dict_from_json(jinja_state *s, json_t *object)
{
    value result = jv_mapping(s, V_DICT);
    const char *key;
    size_t key_length;
    json_t *member;
    json_object_keylen_foreach (object, key, key_length, member)
        jv_store(s, result.dict, jv_string((span){key, key_length}), jv_from_json(s, member));
    return result;
}

static value string_from_json(jinja_state *s, span text)
{
    if (!is_voiced(text))
        return jv_string(text);
    value result = jv_literal("");
    for (voice v; text.n;) {
        span run = voiced_next(&text, &v);
        jv_add_voiced(s, &result, run, v);
    }
    return result;
}

value jv_from_json(jinja_state *s, const json_t *json)
{
    value result = jv_none();
    span digits;
    jinja_descend(s);
    if (json_is_object(json))
        result = dict_from_json(s, (json_t *)json); /* jansson's iterators are not const */
    else if (json_is_array(json))
        result = list_from_json(s, json);
    else if (json_is_string(json))
        result = string_from_json(s, json_span(json));
    else if (json_long_number(json, &digits))
        result = (value){.kind = V_FLOAT, .real = json_nearest_double(json), .digits = digits.at};
    else if (json_is_integer(json))
        result = jv_int(json_integer_value(json));
    else if (json_is_real(json))
        result = jv_float(json_real_value(json));
    else if (json_is_boolean(json))
        result = jv_bool(json_is_true(json));
    jinja_ascend(s);
    return result;
}
