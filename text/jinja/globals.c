/* The functions that every template can call: Jinja's, and the two that transformers adds. */
#include <inttypes.h>
#include <stdio.h>
#include <time.h>

#include "base/mem.h"
#include "text/jinja/builtin.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"

static value run_range(jinja_state *s, const arguments *a)
{
    bool has_start = a->at[1].kind != V_ABSENT;
    value start = jv_int(has_start ? jv_as_whole(s, a->at[0]) : 0);
    value stop = jv_int(jv_as_whole(s, a->at[has_start]));
    int64_t step = jv_as_whole(s, jv_or(a->at[2], jv_int(1)));
    if (step == 0)
        jinja_fail(s, "a range's step cannot be zero");
    /* Flooring the negated distance rounds the count up. */
    value back = jv_binary(s, OP_SUBTRACT, start, stop);
    int64_t n = jv_signed(s, jv_binary(s, OP_FLOOR_DIVIDE, back, jv_int(step)), true).whole;
    if (n > JINJA_MAX_RANGE)
        jinja_fail(s, "a range passed the limit of %d items", JINJA_MAX_RANGE);
    return jv_sequence(s, V_RANGE,
                       (sequence){.first = start.whole, .stride = step, .n = (size_t)MAX(n, 0)});
}

static void store_pairs(jinja_state *s, dict *d, sequence pairs)
{
    for (size_t i = 0; i < pairs.n; i++) {
        sequence pair = jv_iterate(s, jv_at(&pairs, i));
        if (pair.n != 2)
            jinja_fail(s, "a dict is made from pairs");
        jv_store(s, d, jv_at(&pair, 0), jv_at(&pair, 1));
    }
}

static value run_mapping(jinja_state *s, const arguments *a)
{
    value result = jv_mapping(s, a->callee->variant);
    if (a->n > 1)
        jinja_fail(s, "%s takes at most one positional argument", a->callee->name);
    if (a->n) {
        value source = a->at[0];
        if (source.kind == V_UNDEFINED)
            jv_mismatch(s, "a dict", source);
        store_pairs(s, result.dict,
                    source.kind == V_DICT ? jv_entries(s, source.dict) : jv_iterate(s, source));
    }
    if (a->named)
        store_pairs(s, result.dict, jv_entries(s, a->named));
    return result;
}

static value run_raise_exception(jinja_state *s, const arguments *a)
{
    span words = jv_str(s, a->at[0]).text;
    diag_set(s->err, ERR_BAD_INPUT, "the chat template refused the conversation: %.*s",
             (int)MIN(words.n, sizeof s->err->message), words.at);
    jinja_leave(s);
}

/* `directive` is such as "%d" or "%-d". */
static void add_time_field(jinja_state *s, value *out, span directive)
{
    int64_t ms = (s->clock_unix_ms % 1000 + 1000) % 1000;
    time_t seconds = s->clock_unix_ms / 1000 - (s->clock_unix_ms % 1000 < 0);
    char format[4] = {0}, text[64] = "", letter = directive.at[directive.n - 1];
    struct tm fields;
    memcpy(format, directive.at, directive.n);
    jinja_spend(s, 16);
    if (letter == 'f')
        snprintf(text, sizeof text, "%06" PRId64, 1000 * ms);
    else if (letter == 's') /* strftime would bring in the time zone */
        snprintf(text, sizeof text, "%" PRId64, (int64_t)seconds);
    else if (!letter || !strchr("aAbBcCdDeFgGhHIjklmMnpPrRStTuUVwWxXyYzZ%", letter))
        jinja_refuse(s, "the time format '%s'", format);
    else if (letter != 'z' && letter != 'Z' && gmtime_r(&seconds, &fields))
        strftime(text, sizeof text, format, &fields); /* Python's now() has no zone to print */
    jv_add_text(s, out, text);
}

static value run_strftime_now(jinja_state *s, const arguments *a)
{
    span format = jv_as_text(s, a->at[0]);
    value out = jv_literal("");
    for (size_t at = 0, n; at < format.n; at += n) {
        const char *next = format.at + at;
        size_t left = format.n - at;
        n = *next != '%' || left < 2 ? 1 : left > 2 && next[1] && strchr("-_0^", next[1]) ? 3 : 2;
        if (n == 1)
            jv_add_span(s, &out, (span){next, 1});
        else
            add_time_field(s, &out, (span){next, n});
    }
    return out;
}

const builtin jinja_globals[] = {
    {"range", run_range, "start stop step", 1, 0},
    {"dict", run_mapping, NULL, 0, V_DICT},
    {"namespace", run_mapping, NULL, 0, V_NAMESPACE},
    {"raise_exception", run_raise_exception, "message", 1, 0},
    {"strftime_now", run_strftime_now, "format", 1, 0},
    {.name = "cycler"},
    {.name = "joiner"},
    {.name = "lipsum"},
    {0},
};
