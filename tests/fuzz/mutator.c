#include "tests/fuzz/mutator.h"

#include "base/json_write.h"
#include "base/random.h"
#include "tests/fuzz/fuzz.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);

static json_t *words, *edge_values;
static rng dice;

void mutator_read_words(const char *path)
{
    static const char edges[] =
        "[null, true, false, [], {}, [[]], [{}], [null], \"\", \"\\u0000\", \"a\\u0000b\", \"é😀\","
        " \"\\r\\n\", \"../x\", \"%s%n\", \"<&\\\"'>\", \"0\", \"-1\", \"18446744073709551615\","
        " 0, 1, 2, 3, -1, -2, 127, 128, 255, 256, 1000, 65535, 65536, 1048576, 2147483647,"
        " 2147483648, -2147483648, 4294967295, 4294967296, 9007199254740993, 9223372036854775807,"
        " -9223372036854775808, 0.5, -0.0, 1.0, 1e-7, 1e-45, 5e-324, 1e19, 3e38, 1e308, -1e308]";
    require_ok(json_parse(span_of(edges), 0, &edge_values, &err));
    require_ok(json_parse_file(path, 1 << 20, 0, &words, &err));
}

static size_t below(size_t n)
{
    return n ? rng_next(&dice) % n : 0;
}

static json_t *any_of(const json_t *array)
{
    return json_array_get(array, below(json_array_size(array)));
}

/* ---- Bytes ---- */

static void replace(buf *text, size_t from, size_t n, span with)
{
    buf result = {0};
    buf_add(&result, buf_span(text).at, from);
    buf_add_span(&result, with);
    buf_add(&result, buf_span(text).at + from + n, text->n - from - n);
    buf_free(text);
    *text = result;
}

/* Depth and length are where limits get forgotten, and coverage does not lead to either. */
static void repeat_a_piece(buf *text)
{
    size_t from = below(text->n), n = 1 + below(MIN(text->n - from, 24));
    buf copies = {0};
    for (size_t times = (size_t)2 << below(13); times; times--)
        buf_add(&copies, text->at + from, n);
    replace(text, from, 0, buf_span(&copies));
    buf_free(&copies);
}

static void mutate_bytes(buf *text)
{
    enum { ROOM = 128 };
    size_t n = text->n;
    if (n && below(64) == 0) {
        repeat_a_piece(text);
        return;
    }
    memset(buf_extend(text, ROOM), 0, ROOM);
    buf_truncate(text, LLVMFuzzerMutate((uint8_t *)text->at, MAX(n, 1), text->n));
}

/* ---- JSON ---- */

/* A value, and where it hangs: under `key` in an object, or else at `index` in an array. */
typedef struct {
    json_t *parent, *value;
    const char *key;
    size_t index;
} place;

/* A random walk down from the array `holder`, so that a long list does not crowd out the rest. */
static place any_place(json_t *holder)
{
    place p = {.parent = holder, .value = json_array_get(holder, 0)};
    while (json_array_size(p.value) + json_object_size(p.value) && below(6)) {
        p = (place){p.value, .index = below(json_array_size(p.value) + json_object_size(p.value))};
        void *member = json_object_iter(p.parent);
        for (size_t i = 0; member && i < p.index; i++)
            member = json_object_iter_next(p.parent, member);
        p.key = json_object_iter_key(member);
        p.value = member ? json_object_iter_value(member) : json_array_get(p.parent, p.index);
    }
    return p;
}

static json_t *mutated_text(span text)
{
    buf bytes = {0};
    buf_add_span(&bytes, text);
    mutate_bytes(&bytes);
    json_t *value = json_stringn_nocheck(bytes.at, bytes.n); /* it is mended when it is written */
    buf_free(&bytes);
    return value;
}

static json_t *fresh_value(json_t *holder)
{
    switch (below(4)) {
    case 0:
        return json_copy(any_of(words));
    case 1:
        return json_deep_copy(any_place(holder).value);
    default:
        return json_deep_copy(any_of(edge_values));
    }
}

static json_t *nearby_value(const json_t *value, json_t *holder)
{
    uint64_t whole = (uint64_t)json_integer_value(value);
    if (json_is_integer(value))
        return json_integer((json_int_t)(below(2) ? whole + below(9) - 4 : whole << below(20)));
    if (json_is_real(value))
        return json_real(json_real_value(value) * rng_signed(&dice));
    if (json_is_boolean(value))
        return json_boolean(json_is_false(value));
    return json_is_string(value) ? mutated_text(json_span(value)) : fresh_value(holder);
}

/* Takes `value` over. */
static void put(place p, json_t *value)
{
    if (p.key)
        json_object_set_new(p.parent, p.key, value);
    else
        json_array_set_new(p.parent, p.index, value);
}

/* Adds to the value at `p`, or else beside it. Takes `value` over. */
static void add(place p, const char *key, json_t *value)
{
    json_t *to = json_is_object(p.value) || json_is_array(p.value) ? p.value : p.parent;
    if (json_is_object(to))
        json_object_set_new(to, key ? key : json_string_value(any_of(words)), value);
    else
        json_array_insert_new(to, below(json_array_size(to) + 1), value);
}

static void mutate_json(json_t *holder)
{
    place p = any_place(holder);
    switch (below(12)) {
    case 0:
        p.key ? json_object_del(p.parent, p.key) : json_array_remove(p.parent, p.index);
        break;
    case 1:
        put(p, below(2) ? json_pack("[O]", p.value)
                        : json_pack("{sO}", json_string_value(any_of(words)), p.value));
        break;
    case 2:
        add((place){.parent = p.parent}, NULL, json_deep_copy(p.value));
        break;
    case 3:
    case 4:
        add(p, NULL, fresh_value(holder));
        break;
    case 5:
    case 6:
    case 7:
        put(p, fresh_value(holder));
        break;
    default:
        put(p, nearby_value(p.value, holder));
    }
}

/* ---- Inputs ---- */

static bool is_end(char c, bool of_line)
{
    return c == PART_END || (of_line && c == '\n');
}

/* The line, or the part, that holds the byte at `middle`. */
static span around(span input, size_t middle, bool line)
{
    size_t from = middle, to = middle;
    while (from && !is_end(input.at[from - 1], line))
        from--;
    while (to < input.n && !is_end(input.at[to], line))
        to++;
    return (span){input.at + from, to - from};
}

/* An array that holds the JSON object with which `line` ends, or NULL. Narrows `line` to it. */
static json_t *json_in(span *line)
{
    const char *start = memchr(line->at, '{', line->n);
    json_t *value;
    diag ignored;
    if (!start)
        return NULL;
    *line = (span){start, line->n - (size_t)(start - line->at)};
    return json_parse(*line, 0, &value, &ignored) == OK ? json_pack("[o]", value) : NULL;
}

/* Writes `input` to `out`, with `with` in place of `piece`. Returns 0 if that does not fit. */
static size_t write_changed(span input, span piece, buf *with, uint8_t *out, size_t room)
{
    buf result = {0};
    buf_add_span(&result, input);
    replace(&result, (size_t)(piece.at - input.at), piece.n, buf_span(with));
    size_t n = result.n <= room ? result.n : 0;
    memcpy(out, buf_span(&result).at, n);
    buf_free(&result);
    buf_free(with);
    return n;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed)
{
    dice = (rng){seed};
    span input = {(const char *)data, size};
    size_t middle = below(size);
    span piece = around(input, middle, true);
    json_t *holder = below(8) ? json_in(&piece) : NULL;
    buf changed = {0};
    if (holder) {
        mutate_json(holder);
        jw_value(&changed, NULL, json_array_get(holder, 0));
    } else {
        piece = below(16) ? around(input, middle, false) : input;
        buf_add_span(&changed, piece);
        mutate_bytes(&changed);
    }
    json_decref(holder);
    return write_changed(input, piece, &changed, data, max_size);
}

/* Grafts a JSON member, or else a run of bytes, from the second input onto the first. */
size_t LLVMFuzzerCustomCrossOver(const uint8_t *data, size_t size, const uint8_t *other_data,
                                 size_t other_size, uint8_t *out, size_t max_size, unsigned seed)
{
    dice = (rng){seed};
    span input = {(const char *)data, size}, other = {(const char *)other_data, other_size};
    size_t to = below(size), from = below(other_size);
    span piece = around(input, to, true), graft = around(other, from, true);
    json_t *holder = json_in(&piece), *donor = json_in(&graft);
    buf changed = {0};
    if (holder && donor) {
        place given = any_place(donor);
        add(any_place(holder), given.key, json_deep_copy(given.value));
        jw_value(&changed, NULL, json_array_get(holder, 0));
    } else {
        piece = (span){input.at + to, below(2) * below(MIN(size - to, 32))};
        buf_add(&changed, other.at + from, below(MIN(other_size - from, 64)));
    }
    json_decref(holder);
    json_decref(donor);
    return write_changed(input, piece, &changed, out, max_size);
}
