#include "base/json_write.h"
#include "base/mem.h"
#include "replay/golden/compare.h"

enum { MOST_FIELDS = 50 };

typedef struct {
    json_t *found;
    size_t choice_index;
    buf path; /* a JSON Pointer */
} search;

/* A lone JSON string keeps its quotes, or it would equal the same words as plain text. */
static json_t *parsed_or_text(json_t *text)
{
    json_t *value;
    diag ignored;
    if (json_parse(json_span(text), JSON_KEEP_LONG, &value, &ignored) != OK)
        return json_incref(text);
    if (json_is_string(value)) {
        buf quoted = {0};
        json_quote(&quoted, json_span(value));
        json_string_setn(value, quoted.at, quoted.n);
        buf_free(&quoted);
    }
    return value;
}

static json_t *value_of(const json_t *shown)
{
    json_t *value = parsed_or_text(json_member(shown, "text")), *call;
    if (!json_member(shown, "tool_calls"))
        return value;
    json_t *calls = json_array();
    size_t i;
    json_array_foreach (json_member(shown, "tool_calls"), i, call)
        json_array_append_new(calls, json_pack("{sO*, so*}", "name", json_member(call, "name"),
                                               "arguments",
                                               parsed_or_text(json_member(call, "arguments"))));
    return json_pack("{so, so}", "text", value, "tool_calls", calls);
}

static void compare(search *s, json_t *recorded, json_t *computed);

static void compare_member(search *s, const char *name, json_t *recorded, json_t *computed)
{
    size_t length = s->path.n;
    buf_add_char(&s->path, '/');
    for (const char *c = name; *c; c++) {
        if (*c == '~' || *c == '/')
            buf_add_text(&s->path, *c == '~' ? "~0" : "~1");
        else
            buf_add_char(&s->path, *c);
    }
    compare(s, json_object_get(recorded, name), json_object_get(computed, name));
    buf_truncate(&s->path, length);
}

static void compare_objects(search *s, json_t *recorded, json_t *computed)
{
    const char *name;
    json_t *value;
    json_object_foreach (recorded, name, value)
        compare_member(s, name, recorded, computed);
    json_object_foreach (computed, name, value)
        if (!json_object_get(recorded, name))
            compare_member(s, name, recorded, computed);
}

static void compare_arrays(search *s, json_t *recorded, json_t *computed)
{
    size_t length = s->path.n;
    for (size_t i = 0; i < MAX(json_array_size(recorded), json_array_size(computed)); i++) {
        buf_printf(&s->path, "/%zu", i);
        compare(s, json_array_get(recorded, i), json_array_get(computed, i));
        buf_truncate(&s->path, length);
    }
}

static bool same_scalar(const json_t *a, const json_t *b)
{
    int64_t x, y;
    return json_whole(a, &x) && json_whole(b, &y) ? x == y : json_equal(a, b);
}

static void compare(search *s, json_t *recorded, json_t *computed)
{
    if (json_is_object(recorded) && json_is_object(computed))
        compare_objects(s, recorded, computed);
    else if (json_is_array(recorded) && json_is_array(computed))
        compare_arrays(s, recorded, computed);
    else if (!same_scalar(recorded, computed) && json_array_size(s->found) < MOST_FIELDS)
        json_array_append_new(
            s->found, json_pack("{sI, ss, sO*, sO*}", "choice", (json_int_t)s->choice_index, "path",
                                buf_span(&s->path).at, "recorded", recorded, "computed", computed));
}

json_t *field_diff(const json_t *recorded, const json_t *computed)
{
    search s = {.found = json_array()};
    size_t n = MAX(json_array_size(recorded), json_array_size(computed));
    for (; s.choice_index < n; s.choice_index++) {
        json_t *want = value_of(json_array_get(recorded, s.choice_index));
        json_t *got = value_of(json_array_get(computed, s.choice_index));
        compare(&s, want, got);
        json_decref(want);
        json_decref(got);
    }
    buf_free(&s.path);
    return s.found;
}
