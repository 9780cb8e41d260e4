/* The filters that make numbers. */
#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "text/jinja/builtin.h"
#include "text/jinja/operators.h"
#include "text/jinja/unicode.h"

enum { MAX_ROUND_PLACES = 18 };

/* The text as strtod should see it, in s->scratch; NULL if Python would read no number there. */
static const char *numeral(jinja_state *s, span text)
{
    text = jinja_strip(s, text, SIDE_BOTH, NULL);
    buf_truncate(&s->scratch, 0);
    for (size_t at = 0; at < text.n; jinja_spend(s, 1)) {
        bool after_digit = at && isdigit((unsigned char)text.at[at - 1]);
        int32_t c = character_next(text, &at);
        if (c >= 0x80 && jinja_is_digit(c))
            jinja_refuse(s, "reading a number with the digit U+%04X", (unsigned)c);
        if (c == '_' && after_digit && at < text.n && isdigit((unsigned char)text.at[at]))
            continue;
        if (c <= 0 || c >= 0x80 || !strchr("0123456789+-.einfatyEINFATY", c))
            return NULL;
        buf_add_char(&s->scratch, (char)c);
    }
    return text.n ? s->scratch.at : NULL;
}

/* The number that `v` is or spells, or V_ABSENT. */
static value number_from(jinja_state *s, value v, bool prefer_whole)
{
    if (v.kind == V_UNDEFINED)
        jv_mismatch(s, "a number", v);
    if (jv_is_number(v))
        return v;
    const char *text = v.kind == V_STRING ? numeral(s, v.text) : NULL;
    if (!text)
        return (value){0};
    char *end;
    errno = 0;
    int64_t whole = strtoll(text, &end, 10);
    if (prefer_whole && !*end) {
        if (errno == ERANGE)
            jv_refuse_big_integer(s);
        return jv_int(whole);
    }
    double real = strtod(text, &end);
    return *end || (prefer_whole && isinf(real)) ? (value){0} : jv_float(real);
}

static value run_int(jinja_state *s, const arguments *a)
{
    if (jv_as_whole(s, jv_or(a->at[1], jv_int(10))) != 10)
        jinja_refuse(s, "the filter 'int' with a base other than 10");
    value number = number_from(s, a->self, true);
    if (number.kind == V_ABSENT || (number.kind == V_FLOAT && isnan(number.real)))
        return jv_or(a->at[0], jv_int(0));
    return number.kind == V_FLOAT ? jv_truncate(s, number.real) : jv_int(number.whole);
}

static value run_float(jinja_state *s, const arguments *a)
{
    value number = number_from(s, a->self, false);
    if (number.kind == V_ABSENT)
        return jv_or(a->at[0], jv_float(0));
    return jv_float(jv_as_real(s, number));
}

static value run_abs(jinja_state *s, const arguments *a)
{
    return jv_signed(s, a->self, signbit(jv_as_real(s, a->self)));
}

static value run_round(jinja_state *s, const arguments *a)
{
    double real = jv_as_real(s, a->self);
    int64_t places = jv_as_whole(s, jv_or(a->at[0], jv_int(0)));
    span method = jv_as_text(s, jv_or(a->at[1], jv_literal("common")));
    if (places < 0 || places > MAX_ROUND_PLACES)
        jinja_refuse(s, "rounding to a precision outside 0 to %d", MAX_ROUND_PLACES);
    if (span_is(method, "common")) {
        if (jv_is_whole(a->self))
            return jv_int(a->self.whole);
        buf_truncate(&s->scratch, 0);
        buf_printf(&s->scratch, "%.*f", (int)places, real);
        jinja_spend(s, 64 + s->scratch.n);
        return jv_float(strtod(s->scratch.at, NULL));
    }
    if (!span_is(method, "ceil") && !span_is(method, "floor"))
        jinja_fail(s, "round's method must be common, ceil or floor");
    value scale = jv_binary(s, OP_POWER, jv_int(10), jv_int(places));
    double scaled = real * (double)scale.whole;
    value rounded = jv_truncate(s, span_is(method, "ceil") ? ceil(scaled) : floor(scaled));
    return jv_binary(s, OP_DIVIDE, rounded, scale);
}

const builtin jinja_number_filters[] = {
    {"int", run_int, "default base", 0, 0},
    {"float", run_float, "default", 0, 0},
    {"abs", run_abs, "", 0, 0},
    {"round", run_round, "precision method", 0, 0},
    {0},
};
