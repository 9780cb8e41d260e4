#include <math.h>

#include "app/eval/golden/answer.h"
#include "app/eval/golden/compare.h"
#include "base/json_write.h"
#include "base/number.h"

#define NOWHERE SIZE_MAX

static json_t *side_at(const json_t *bits, size_t position)
{
    json_t *token = json_array_get(json_member(bits, "tokens"), position);
    return token ? json_pack("{sO, sn}", "token", token, "text") : json_null();
}

static json_t *found(const char *kind, size_t index, size_t position, const json_t *recorded,
                     const json_t *computed)
{
    return json_pack(
        "{ss, sI, so, so, so, sn}", "kind", kind, "choice", (json_int_t)index, "position",
        position == NOWHERE ? json_null() : json_integer((json_int_t)position), "recorded",
        side_at(recorded, position), "computed", side_at(computed, position), "margin");
}

static json_t *among_tokens(size_t index, const json_t *recorded, const json_t *computed)
{
    const json_t *want = json_member(recorded, "tokens"), *got = json_member(computed, "tokens");
    if (json_equal(want, got))
        return NULL;
    size_t same = 0;
    while (json_equal(json_array_get(want, same), json_array_get(got, same)))
        same++;
    bool both_go_on = same < json_array_size(want) && same < json_array_size(got);
    return found(both_go_on ? "token" : "end", index, same, recorded, computed);
}

static size_t first_other_row(span want, span got)
{
    for (size_t i = 0; i < MIN(want.n, got.n); i++)
        if (want.at[i] != got.at[i])
            return i / ANSWER_ROW_DIGITS;
    return NOWHERE;
}

static json_t *among_bits(size_t index, const json_t *recorded, const json_t *computed)
{
    if (answers_differ(recorded, computed, "fingerprint"))
        return found("logits", index,
                     first_other_row(json_span(json_member(recorded, "rows")),
                                     json_span(json_member(computed, "rows"))),
                     recorded, computed);
    if (answers_differ(recorded, computed, "prompt_fingerprint"))
        return found("prompt", index, NOWHERE, recorded, computed);
    if (answers_differ(recorded, computed, "logprobs"))
        return found("logprobs", index, NOWHERE, recorded, computed);
    return NULL;
}

json_t *first_diff_find(const json_t *recorded, const json_t *computed)
{
    const json_t *want = json_member(recorded, "choices"), *got = json_member(computed, "choices");
    size_t n = recorded ? MAX(json_array_size(want), json_array_size(got)) : 0;
    json_t *first = NULL;
    for (size_t i = 0; i < n && !first; i++)
        first = among_tokens(i, json_array_get(want, i), json_array_get(got, i));
    for (size_t i = 0; i < n && !first; i++)
        first = among_bits(i, json_array_get(want, i), json_array_get(got, i));
    return first;
}

static bool is_kind(const json_t *first_diff, const char *kind)
{
    return span_is(json_span(json_member(first_diff, "kind")), kind);
}

bool first_diff_is_in_tokens(const json_t *first_diff)
{
    return is_kind(first_diff, "token") || is_kind(first_diff, "end");
}

bool first_diff_place(const json_t *first_diff, size_t *choice_index, size_t *position)
{
    *choice_index = (size_t)json_integer_value(json_member(first_diff, "choice"));
    *position = (size_t)json_integer_value(json_member(first_diff, "position"));
    return json_member(first_diff, "position") != NULL;
}

void first_diff_set_margin(json_t *first_diff, float margin)
{
    if (!isfinite(margin))
        return;
    buf shortest = {0}; /* widening the float itself would print 17 digits */
    number_format_f32(&shortest, margin);
    json_object_set_new(first_diff, "margin", json_loads(shortest.at, JSON_DECODE_ANY, NULL));
    buf_free(&shortest);
}

static void describe_side(buf *out, const json_t *side)
{
    if (!side) {
        buf_add_text(out, "the end");
        return;
    }
    if (json_member(side, "text")) {
        json_quote(out, json_span(json_member(side, "text")));
        buf_add_char(out, ' ');
    }
    buf_printf(out, "(id %lld)", json_integer_value(json_member(side, "token")));
}

void first_diff_describe(buf *out, const json_t *first_diff)
{
    size_t index, position;
    bool placed = first_diff_place(first_diff, &index, &position);
    if (first_diff_is_in_tokens(first_diff)) {
        buf_printf(out, "token %zu of choice %zu was ", position, index);
        describe_side(out, json_member(first_diff, "recorded"));
        buf_add_text(out, " and is now ");
        describe_side(out, json_member(first_diff, "computed"));
    } else {
        buf_printf(out, "choice %zu has the same tokens, but other %s", index,
                   is_kind(first_diff, "logits")   ? "logits"
                   : is_kind(first_diff, "prompt") ? "logits for its scored prompt"
                                                   : "logprobs");
        if (placed)
            buf_printf(out, ", from token %zu on", position);
    }
    if (json_member(first_diff, "margin"))
        buf_printf(out, "; the margin between the two best logits there is %.4g",
                   json_number_value(json_member(first_diff, "margin")));
}
