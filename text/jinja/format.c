#include "text/jinja/format.h"

#include <inttypes.h>
#include <math.h>

#include "base/mem.h"
#include "base/number.h"
#include "text/jinja/print.h"
#include "text/jinja/unicode.h"

enum { MAX_PRECISION = 1000 };

typedef struct {
    span fill;
    char align;               /* or 0 */
    char sign;                /* of a number that is not negative: '+', ' ' or 0 */
    char type;                /* or 0 */
    int64_t width, precision; /* -1 if not given */
} field_format;

void jinja_add_padded(jinja_state *s, value *out, span text, int64_t width, char align, span fill)
{
    int64_t missing = width > 0 ? MAX(width - (int64_t)jinja_length(s, text), 0) : 0;
    int64_t before = align == '<'   ? 0
                     : align == '^' ? missing / 2
                     : align == 'c' ? missing / 2 + (missing & width & 1)
                                    : missing;
    size_t sign = align == '=' && text.n && (*text.at == '-' || *text.at == '+');
    jv_add_span(s, out, span_between(text, 0, sign));
    jv_add_repeated(s, out, fill, before);
    jv_add_span(s, out, span_between(text, sign, text.n));
    jv_add_repeated(s, out, fill, missing - before);
}

/* Takes the next byte if it is in `set`; otherwise returns 0. */
static char take(span *rest, const char *set)
{
    if (!rest->n || !char_in(*rest->at, set))
        return 0;
    rest->n--;
    return *rest->at++;
}

/* -1 if no digit comes next. */
static int64_t take_count(span *rest)
{
    int64_t count = -1;
    for (char digit; (digit = take(rest, "0123456789"));)
        count = MIN(10 * MAX(count, 0) + digit - '0', JINJA_MAX_TEXT + 1);
    return count;
}

/* Takes the text before the first byte that is in `stops`. */
static span take_until(span *rest, const char *stops)
{
    span taken = {rest->at, 0};
    while (taken.n < rest->n && !char_in(rest->at[taken.n], stops))
        taken.n++;
    *rest = span_between(*rest, taken.n, rest->n);
    return taken;
}

static void take_sizes(span *rest, field_format *f)
{
    f->width = take_count(rest);
    f->precision = -1;
    if (take(rest, ".")) {
        int64_t digits = take_count(rest);
        f->precision = MAX(digits, 0);
    }
}

static span number_text(jinja_state *s, value number, const field_format *f)
{
    if (f->precision > MAX_PRECISION)
        jinja_refuse(s, "a precision over %d", MAX_PRECISION);
    buf *text = &s->scratch;
    buf_truncate(text, 0);
    double real = jv_as_real(s, number);
    bool negative = signbit(real) && !isnan(real);
    if (negative || f->sign)
        buf_add_char(text, negative ? '-' : f->sign);
    if (char_in(f->type, "eEfgG")) {
        const char format[] = {'%', '.', '*', f->type, 0};
        buf_printf(text, format, f->precision < 0 ? 6 : (int)f->precision, fabs(real));
    } else {
        uint64_t bits = (uint64_t)jv_as_whole(s, number);
        const char format[] = {'%', '.', '*', 'j', char_in(f->type, "xXo") ? f->type : 'u', 0};
        buf_printf(text, format, (int)MAX(f->precision, 1), (uintmax_t)(negative ? -bits : bits));
    }
    jinja_spend(s, 64 + text->n);
    value result = jv_literal("");
    jv_add_voiced(s, &result, buf_span(text), VOICE_CONTROL);
    return result.text;
}

static span cut_to_precision(jinja_state *s, span text, const field_format *f)
{
    return f->precision < 0 ? text : span_between(text, 0, jinja_offset(s, text, f->precision));
}

static field_format take_percent_format(jinja_state *s, span *rest)
{
    field_format f = {.fill = span_of(" "), .align = '>'};
    bool zeros = false;
    for (char flag; (flag = take(rest, "-+0"));) {
        f.align = flag == '-' ? '<' : f.align;
        f.sign = flag == '+' ? '+' : f.sign;
        zeros |= flag == '0';
    }
    take_sizes(rest, &f);
    if (!(f.type = take(rest, "srdixXoeEfgG")))
        jinja_refuse(s, "the %% conversion at '%.*s'", JINJA_QUOTE(*rest));
    if (zeros && f.align == '>' && !char_in(f.type, "sr")) {
        f.fill = span_of("0");
        f.align = '=';
    }
    return f;
}

static void add_percent_field(jinja_state *s, value *out, value v, const field_format *f)
{
    span text;
    if (char_in(f->type, "sr"))
        text = cut_to_precision(s, (f->type == 's' ? jv_str(s, v) : jv_repr(s, v)).text, f);
    else if (char_in(f->type, "di") && v.kind == V_FLOAT)
        text = number_text(s, jv_truncate(s, v.real), f);
    else
        text = number_text(s, v, f);
    jinja_add_padded(s, out, text, f->width, f->align, f->fill);
}

static value required(jinja_state *s, const dict *named, span name)
{
    value found = jv_lookup(s, named, jv_string(name));
    if (found.kind == V_ABSENT)
        jinja_fail(s, "the format needs a value named '%.*s'", JINJA_QUOTE(name));
    return found;
}

static value required_at(jinja_state *s, const sequence *positional, uint64_t index)
{
    if (index >= positional->n)
        jinja_fail(s, "the format needs more values than it was given");
    return jv_at(positional, index);
}

value jinja_percent_format(jinja_state *s, span format, value operand)
{
    sequence values =
        operand.kind == V_TUPLE ? *operand.seq : (sequence){.items = &operand, .n = 1};
    value out = jv_literal("");
    size_t used = 0;
    jinja_spend(s, format.n);
    for (;;) {
        jv_add_span(s, &out, take_until(&format, "%"));
        if (!take(&format, "%"))
            break;
        if (take(&format, "%")) {
            jv_add_text(s, &out, "%");
            continue;
        }
        value v;
        if (take(&format, "(")) {
            v = required(s, operand.kind == V_DICT ? operand.dict : NULL, take_until(&format, ")"));
            take(&format, ")");
        } else {
            v = required_at(s, &values, used++);
        }
        field_format f = take_percent_format(s, &format);
        add_percent_field(s, &out, v, &f);
    }
    /* Python lets anything with items go unused, taking it for a mapping. */
    bool may_be_unused =
        operand.kind == V_DICT || operand.kind == V_LIST || operand.kind == V_UNDEFINED;
    if (used < values.n && !may_be_unused)
        jinja_fail(s, "the format was given more values than it needs");
    return out;
}

static field_format read_brace_format(jinja_state *s, span spec, bool for_number)
{
    field_format f = {0};
    span rest = spec;
    size_t first = jinja_offset(s, rest, 1);
    if (first < rest.n && char_in(rest.at[first], "<>^")) {
        f.fill = span_between(rest, 0, first);
        rest = span_between(rest, first, rest.n);
    }
    f.align = take(&rest, "<>^");
    f.sign = for_number ? take(&rest, "+") : 0;
    bool zeros = take(&rest, "0");
    take_sizes(&rest, &f);
    f.type = take(&rest, for_number ? "dxXoeEfgG" : "s");
    if (rest.n || (for_number && f.precision >= 0 && !char_in(f.type, "eEfgG")))
        jinja_refuse(s, "the format '%.*s'", JINJA_QUOTE(spec));
    if (!f.fill.n)
        f.fill = span_of(zeros ? "0" : " ");
    if (!f.align)
        f.align = !for_number ? '<' : zeros ? '=' : '>';
    return f;
}

static void add_brace_field(jinja_state *s, value *out, value v, span spec)
{
    if (!spec.n) {
        jv_add_span(s, out, jv_str(s, v).text);
        return;
    }
    field_format f = read_brace_format(s, spec, jv_is_number(v));
    if (v.kind == V_FLOAT && !f.type)
        jinja_refuse(s, "a float's format without a type, '%.*s',", JINJA_QUOTE(spec));
    span text = jv_is_number(v) ? number_text(s, v, &f) : cut_to_precision(s, jv_as_text(s, v), &f);
    jinja_add_padded(s, out, text, f.width, f.align, f.fill);
}

value jinja_brace_format(jinja_state *s, span format, const sequence *positional, const dict *named)
{
    value out = jv_literal("");
    uint64_t next = 0, index;
    jinja_spend(s, format.n);
    for (;;) {
        jv_add_span(s, &out, take_until(&format, "{}"));
        const char brace[] = {take(&format, "{}"), 0};
        if (!*brace)
            return out;
        if (take(&format, brace)) {
            jv_add_text(s, &out, brace);
            continue;
        }
        if (*brace == '}')
            jinja_fail(s, "a single '}' in a format");
        span field = format, name = take_until(&format, "!:{}.[");
        char conversion = take(&format, "!") ? take(&format, "sr") : 0;
        span spec = take(&format, ":") ? take_until(&format, "{}") : span_of("");
        if (!take(&format, "}"))
            jinja_refuse(s, "the format field '{%.*s'", JINJA_QUOTE(field));
        value v = !name.n                       ? required_at(s, positional, next++)
                  : decimal_parse(name, &index) ? required_at(s, positional, index)
                                                : required(s, named, name);
        if (conversion)
            v = conversion == 's' ? jv_str(s, v) : jv_repr(s, v);
        add_brace_field(s, &out, v, spec);
    }
}
