#include "text/jinja/operators.h"

#include <math.h>

#include "base/mem.h"
#include "text/jinja/format.h"
#include "text/jinja/print.h"
#include "text/jinja/unicode.h"

/* Returns whether it overflowed. */
static bool whole_power(int64_t base, int64_t exponent, int64_t *result)
{
    for (*result = 1; exponent; exponent >>= 1) {
        if ((exponent & 1) && __builtin_mul_overflow(*result, base, result))
            return true;
        if (exponent > 1 && __builtin_mul_overflow(base, base, &base))
            return true;
    }
    return false;
}

static value whole_arithmetic(jinja_state *s, binary_operator op, int64_t a, int64_t b)
{
    int64_t result = 0;
    bool overflow = false;
    if (op == OP_ADD) {
        overflow = __builtin_add_overflow(a, b, &result);
    } else if (op == OP_SUBTRACT) {
        overflow = __builtin_sub_overflow(a, b, &result);
    } else if (op == OP_MULTIPLY) {
        overflow = __builtin_mul_overflow(a, b, &result);
    } else if (op == OP_POWER) {
        overflow = whole_power(a, b, &result);
    } else if (b == -1) { /* in C, INT64_MIN / -1 traps */
        overflow = op == OP_FLOOR_DIVIDE && __builtin_mul_overflow(a, b, &result);
    } else {
        bool round_down = a % b != 0 && (a < 0) != (b < 0);
        result = op == OP_MODULO ? a % b + (round_down ? b : 0) : a / b - round_down;
    }
    if (overflow)
        jv_refuse_big_integer(s);
    return jv_int(result);
}

/* libm's pow may differ between machines, so only powers that need no rounding are taken. */
static double exact_power(jinja_state *s, double base, double exponent)
{
    if (exponent == 0.5 && base > 0)
        return sqrt(base);
    bool exact = exponent == floor(exponent) && fabs(exponent) <= 64;
    double result = 1;
    for (int i = 0; exact && i < fabs(exponent); i++) {
        double product = result * base;
        exact = fma(result, base, -product) == 0;
        result = product;
    }
    if (!exact)
        jinja_refuse(s, "a power of floats that is not exact");
    if (exponent < 0 && result == 0)
        jinja_fail(s, "division by zero");
    return exponent < 0 ? 1 / result : result;
}

static double real_arithmetic(jinja_state *s, binary_operator op, double a, double b)
{
    switch (op) {
    case OP_ADD:
        return a + b;
    case OP_SUBTRACT:
        return a - b;
    case OP_MULTIPLY:
        return a * b;
    case OP_DIVIDE:
        return a / b;
    case OP_POWER:
        return exact_power(s, a, b);
    default:
        break;
    }
    double rest = fmod(a, b), quotient = round((a - rest) / b);
    if (rest != 0 && (rest < 0) != (b < 0)) {
        rest += b;
        quotient -= 1;
    }
    if (op == OP_MODULO)
        return rest != 0 ? rest : copysign(0, b);
    return quotient != 0 ? quotient : copysign(0, a / b);
}

static value arithmetic(jinja_state *s, binary_operator op, value a, value b)
{
    if ((op == OP_DIVIDE || op == OP_FLOOR_DIVIDE || op == OP_MODULO) && !jv_truth(b))
        jinja_fail(s, "division by zero");
    if (jv_is_whole(a) && jv_is_whole(b) && op != OP_DIVIDE && (op != OP_POWER || b.whole >= 0))
        return whole_arithmetic(s, op, a.whole, b.whole);
    return jv_float(real_arithmetic(s, op, jv_as_real(s, a), jv_as_real(s, b)));
}

static value join_strings(jinja_state *s, value a, value b, bool markup)
{
    value result = a.text.n ? a : b;
    if (a.text.n)
        jv_add_span(s, &result, b.text);
    result.markup = markup;
    return result;
}

static void push_all(jinja_state *s, value list, const sequence *items)
{
    for (size_t i = 0; i < items->n; i++)
        jv_push(s, list, jv_at(items, i));
}

static value join_lists(jinja_state *s, value a, value b)
{
    value result = jv_empty(s, a.kind);
    if (a.seq->items && a.seq->stride == 1)
        *result.seq = *a.seq;
    else
        push_all(s, result, a.seq);
    push_all(s, result, b.seq);
    return result;
}

static value repeat(jinja_state *s, value v, int64_t times)
{
    if (v.kind == V_STRING) {
        value result = jv_literal("");
        jv_add_repeated(s, &result, v.text, times);
        result.markup = v.markup;
        return result;
    }
    value result = jv_empty(s, v.kind);
    for (int64_t i = 0; v.seq->n && i < times; i++)
        push_all(s, result, v.seq);
    return result;
}

static bool can_repeat(value v, value times)
{
    return (v.kind == V_STRING || jv_is_list(v)) && jv_is_whole(times);
}

value jv_binary(jinja_state *s, binary_operator op, value a, value b)
{
    static const char *const signs[] = {"+", "-", "*", "/", "//", "%", "**"};
    if (op == OP_CONCATENATE)
        return join_strings(s, jv_str(s, a), jv_str(s, b), false);
    if (jv_is_number(a) && jv_is_number(b))
        return arithmetic(s, op, a, b);
    if (op == OP_ADD && a.kind == V_STRING && b.kind == V_STRING)
        return a.markup || b.markup ? join_strings(s, jv_escape(s, a), jv_escape(s, b), true)
                                    : join_strings(s, a, b, false);
    if (op == OP_ADD && jv_is_list(a) && a.kind == b.kind)
        return join_lists(s, a, b);
    if (op == OP_MULTIPLY && (can_repeat(a, b) || can_repeat(b, a)))
        return jv_is_whole(b) ? repeat(s, a, b.whole) : repeat(s, b, a.whole);
    if (op == OP_MODULO && a.markup)
        jinja_refuse(s, "%% on text marked safe");
    if (op == OP_MODULO && a.kind == V_STRING)
        return jinja_percent_format(s, a.text, b);
    if (a.kind == V_UNDEFINED || b.kind == V_UNDEFINED)
        jv_mismatch(s, "a value", a.kind == V_UNDEFINED ? a : b);
    jinja_fail(s, "cannot apply %s to %s and %s", signs[op], jv_type_name(a), jv_type_name(b));
}

value jv_signed(jinja_state *s, value v, bool negate)
{
    if (!jv_is_number(v))
        jv_mismatch(s, "a number", v);
    return arithmetic(s, OP_MULTIPLY, v, jv_int(negate ? -1 : 1));
}

value jv_join(jinja_state *s, const sequence *items, span separator)
{
    value out = jv_literal("");
    for (size_t i = 0; i < items->n; i++) {
        if (i)
            jv_add_span(s, &out, separator);
        jv_add_span(s, &out, jv_str(s, jv_at(items, i)).text);
    }
    return out;
}

static value substring(value string, size_t start, size_t end)
{
    string.text = span_between(string.text, start, end);
    return string;
}

static int64_t slice_bound(jinja_state *s, value bound, int64_t n, bool backwards, int64_t unset)
{
    if (!jv_is_given(bound))
        return unset;
    int64_t index = jv_as_whole(s, bound);
    return index < 0 ? MAX(index + n, -(int64_t)backwards) : MIN(index, n - backwards);
}

static sequence slice_items(jinja_state *s, sequence q, value start, value stop, int64_t step)
{
    int64_t n = (int64_t)q.n;
    bool backwards = step < 0;
    int64_t first = slice_bound(s, start, n, backwards, backwards ? n - 1 : 0);
    int64_t end = slice_bound(s, stop, n, backwards, backwards ? -1 : n);
    int64_t distance = backwards ? first - end : end - first;
    if (distance <= 0)
        return (sequence){.stride = 1};
    q = jv_skip(q, (size_t)first);
    q.n = 1 + (size_t)llabs((distance - 1) / step);
    if (q.n > 1)
        q.stride *= step;
    return q;
}

static size_t text_bound(jinja_state *s, span text, value bound, size_t unset)
{
    return jv_is_given(bound) ? jinja_offset(s, text, jv_as_whole(s, bound)) : unset;
}

value jv_slice(jinja_state *s, value v, value start, value stop, value step)
{
    int64_t stride = jv_is_given(step) ? jv_as_whole(s, step) : 1;
    if (stride == 0)
        jinja_fail(s, "a slice's step cannot be zero");
    if (jv_is_indexed(v))
        return jv_sequence(s, v.kind, slice_items(s, *v.seq, start, stop, stride));
    if (v.kind != V_STRING)
        jv_mismatch(s, "a list or string to slice", v);
    if (stride == 1)
        return substring(v, text_bound(s, v.text, start, 0), text_bound(s, v.text, stop, v.text.n));
    sequence characters = slice_items(s, jv_iterate(s, v), start, stop, stride);
    value result = jv_join(s, &characters, span_of(""));
    result.markup = v.markup;
    return result;
}
