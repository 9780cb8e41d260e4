/* Numeric keywords, as automata over decimal spellings.
 *
 * A validator may compare the decimal as written, or round it to a double first. Rounding keeps
 * order, so an inclusive bound that holds for the decimal holds both ways; and an exclusive one is
 * replaced by the inclusive bound at the next double. Whoever writes a bound past 64 bits reads
 * integers exactly, so those may come right up to it. */
#include <math.h>

#include "base/hash.h"
#include "base/json_read.h"
#include "base/number.h"
#include "text/grammar/regex.h"
#include "text/grammar/schema/language.h"

#define INTEGER "-?(0|[1-9]\\d*)"
#define DECIMAL INTEGER "(\\.\\d+)?"
#define EXACT_IN_A_DOUBLE "(?=-?(\\d\\.?){1,15}$)" DECIMAL
#define SMALL_PLAIN "0\\.0{1,38}[1-9]\\d*"
#define SMALL_SCALED "[1-9](\\.\\d+)?[eE]-(0?[2-9]|[1-3]\\d)"
#define EXPONENT "[eE][+-]?([0-2]?\\d?\\d|30[0-7])"

/* In place of the least double, whose 324 digits nobody writes. */
static const double NEAREST_TO_ZERO = 1e-40;

/* Digits without leading zeros before the point, or trailing zeros after it. */
typedef struct {
    bool negative;
    span whole, fraction;
} decimal;

/* From JSON's spelling of a number. */
static decimal decimal_of_text(grammar_builder *b, const char *text)
{
    bool negative = *text == '-';
    text += negative;
    size_t length = strcspn(text, "eE");
    long exponent = text[length] ? strtol(text + length + 1, NULL, 10) : 0;
    if (length > SCHEMA_MAX_DIGITS || exponent > SCHEMA_MAX_DIGITS ||
        exponent < -SCHEMA_MAX_DIGITS) {
        builder_fail(b, "a number has more than the limit of %d digits", SCHEMA_MAX_DIGITS);
        return (decimal){false, span_of(""), span_of("")};
    }
    long point = (long)strcspn(text, ".eE") + exponent;
    buf digits = {0};
    for (; point < 0; point++)
        buf_add_char(&digits, '0');
    for (size_t i = 0; i < length; i++)
        if (text[i] != '.')
            buf_add_char(&digits, text[i]);
    while (digits.n < (size_t)point)
        buf_add_char(&digits, '0');
    const char *kept = builder_copy(b, digits.at, digits.n);
    decimal d = {negative, {kept, (size_t)point}, {kept + point, digits.n - (size_t)point}};
    buf_free(&digits);
    while (d.whole.n && *d.whole.at == '0')
        d.whole = (span){d.whole.at + 1, d.whole.n - 1};
    while (d.fraction.n && d.fraction.at[d.fraction.n - 1] == '0')
        d.fraction.n--;
    d.negative &= d.whole.n + d.fraction.n > 0;
    return d;
}

static decimal decimal_of_double(grammar_builder *b, double value)
{
    buf text = {0};
    builder_spend(b, 200);
    if (fabs(value) >= 0x1p53) /* integers are compared with its exact value */
        buf_printf(&text, "%.0f", value);
    else
        number_format(&text, value);
    decimal d = decimal_of_text(b, text.at);
    buf_free(&text);
    return d;
}

static decimal decimal_of(grammar_builder *b, const json_t *number)
{
    span digits;
    if (json_long_number(number, &digits))
        return decimal_of_text(b, digits.at);
    if (json_is_real(number))
        return decimal_of_double(b, json_real_value(number));
    char *text = str_format("%" JSON_INTEGER_FORMAT, json_integer_value(number));
    decimal d = decimal_of_text(b, text);
    free(text);
    return d;
}

/* The automata below read any run of these characters, and are then cut down to DECIMAL. */
static const char number_chars[] = "-.0123456789";

static const dfa *decimals_of(grammar_builder *b, word_span start, dfa_visitor *visit,
                              void *context)
{
    const dfa *loose = dfa_explore(b, start, visit, context);
    return dfa_minimal(b, dfa_and(b, loose, regex_constant(b, DECIMAL)));
}

/* Bounds. */

typedef enum { BELOW, EQUAL, ABOVE } order;

typedef struct {
    decimal bound;
    bound_kind kind;
} comparison;

/* How the digits so far compare with the bound's, sign apart. */
typedef struct {
    uint32_t negative, after_point, digits, order, nonzero;
} reading;

static reading read_point(const decimal *bound, reading r)
{
    if (r.digits != bound->whole.n)
        r.order = r.digits < bound->whole.n ? BELOW : ABOVE;
    r.after_point = true;
    r.digits = 0;
    return r;
}

static reading read_digit(const decimal *bound, reading r, char digit)
{
    span digits = r.after_point ? bound->fraction : bound->whole;
    r.nonzero |= digit != '0';
    if (!r.after_point && !r.nonzero)
        return r;
    char other = r.digits < digits.n ? digits.at[r.digits] : '0';
    if (r.order == EQUAL && digit != other)
        r.order = digit < other ? BELOW : ABOVE;
    r.digits = r.after_point && r.order != EQUAL ? 0 : MIN(r.digits + 1, (uint32_t)digits.n + 1);
    return r;
}

static order final_order(const decimal *bound, reading r)
{
    if (!r.after_point)
        r = read_point(bound, r);
    if (r.order == EQUAL && r.digits < bound->fraction.n)
        r.order = BELOW;
    bool negative = r.negative && r.nonzero;
    if (negative != bound->negative)
        return negative ? BELOW : ABOVE;
    return negative ? ABOVE - r.order : r.order;
}

static bool visit_comparison(void *context, dfa_explorer *explorer, word_span key)
{
    const comparison *c = context;
    reading r = {key.at[0], key.at[1], key.at[2], key.at[3], key.at[4]};
    for (const char *next = number_chars; *next; next++) {
        reading n = r;
        if (*next == '-')
            n.negative = true;
        else
            n = *next == '.' ? read_point(&c->bound, r) : read_digit(&c->bound, r, *next);
        dfa_add_arc(explorer, (uint32_t)*next, (uint32_t)*next,
                    WORDS(n.negative, n.after_point, n.digits, n.order, n.nonzero));
    }
    order o = final_order(&c->bound, r);
    return o == EQUAL ? !c->kind.exclusive : (o == BELOW) == c->kind.upper;
}

static const dfa *compared(grammar_builder *b, decimal bound, bound_kind kind)
{
    return decimals_of(b, WORDS(false, false, 0, EQUAL, false), visit_comparison,
                       &(comparison){bound, kind});
}

static memo *bound_memo(grammar_builder *b, const json_t *bound, bound_kind kind)
{
    span digits;
    uint64_t key[3] = {(uint64_t)json_integer_value(bound), json_is_real(bound)};
    double value = json_real_value(bound);
    if (json_is_real(bound))
        memcpy(key, &value, sizeof value);
    if (json_long_number(bound, &digits) && builder_spend(b, 32 + digits.n / 16)) {
        digest d = sha256(digits);
        memcpy(key, d.bytes, sizeof key);
    }
    return MEMO(b, key[0], key[1], key[2], (uintptr_t)(2 * kind.upper + kind.exclusive));
}

language numbers_bounded(grammar_builder *b, const json_t *bound, bound_kind kind)
{
    memo *m = bound_memo(b, bound, kind);
    if (m->pointer)
        return *(const language *)m->pointer;
    double value = json_nearest_double(bound), inward = kind.upper ? -1 : 1;
    language numbers = language_exact(compared(b, decimal_of(b, bound), kind));
    if (kind.exclusive) {
        double next = value == 0 ? inward * NEAREST_TO_ZERO : nextafter(value, inward * INFINITY);
        numbers.sure = isinf(next) ? &dfa_none
                                   : compared(b, decimal_of_double(b, next),
                                              (bound_kind){.upper = kind.upper});
        if (json_long_number(bound, NULL))
            numbers.sure =
                dfa_or(b, numbers.sure, dfa_and(b, numbers.maybe, regex_constant(b, INTEGER)));
    }
    m->pointer = builder_copy(b, &numbers, sizeof numbers);
    return numbers;
}

/* Multiples: the number times 10^scale is whole and divisible by `divisor`. */

typedef struct {
    uint32_t divisor, scale;
} multiple;

/* The key is the remainder so far, and 0 before the point or else 1 + the digits after it. */
static bool visit_multiple(void *context, dfa_explorer *explorer, word_span key)
{
    const multiple *m = context;
    uint32_t remainder = key.at[0], place = key.at[1];
    if (place == 0) {
        dfa_add_arc(explorer, '-', '-', key);
        dfa_add_arc(explorer, '.', '.', WORDS(remainder, 1));
    }
    if (place > m->scale)
        dfa_add_arc(explorer, '0', '0', key);
    for (uint32_t digit = 0; digit < 10 && place <= m->scale; digit++)
        dfa_add_arc(explorer, '0' + digit, '0' + digit,
                    WORDS((remainder * 10 + digit) % m->divisor, place + (place > 0)));
    for (place = MAX(place, 1); place <= m->scale; place++)
        remainder = remainder * 10 % m->divisor;
    return remainder == 0;
}

language numbers_multiple_of(grammar_builder *b, const json_t *divisor)
{
    decimal d = decimal_of(b, divisor);
    uint64_t digits = 0;
    for (size_t i = 0; i < d.whole.n + d.fraction.n && digits <= UINT32_MAX; i++)
        digits = digits * 10 +
                 (uint64_t)((i < d.whole.n ? d.whole.at[i] : d.fraction.at[i - d.whole.n]) - '0');
    if (d.negative || digits == 0)
        builder_fail(b, "it must be a number above 0");
    if (digits > SCHEMA_MAX_DIVISOR)
        builder_fail(b, "its digits make a number above the limit of %d", SCHEMA_MAX_DIVISOR);
    if (builder_failed(b))
        return language_none;
    multiple m = {(uint32_t)digits, (uint32_t)d.fraction.n};
    memo *known = MEMO(b, m.divisor, m.scale);
    if (!known->pointer)
        known->pointer = decimals_of(b, WORDS(0, 0), visit_multiple, &m);
    return language_exact(known->pointer);
}

/* Lists and sets. */

language numbers_whole(grammar_builder *b)
{
    return (language){regex_constant(b, INTEGER), regex_constant(b, INTEGER "(\\.0+)?")};
}

/* Adds the shortest spelling, and those with up to `zeros` more zeros after the point. */
static void add_spellings(grammar_builder *b, decimal d, size_t zeros, span_list *out)
{
    buf text = {0};
    buf_printf(&text, "%s%.*s.%.*s", d.negative ? "-" : "", (int)MAX(d.whole.n, 1),
               d.whole.n ? d.whole.at : "0", (int)d.fraction.n, d.fraction.at);
    size_t shortest = text.n;
    memset(buf_extend(&text, zeros), '0', zeros);
    const char *kept = builder_copy(b, text.at, text.n);
    list_push(b, out, (span){kept, shortest - (d.fraction.n == 0)});
    for (size_t n = shortest + 1; n <= text.n; n++)
        list_push(b, out, (span){kept, n});
    buf_free(&text);
}

language numbers_among(grammar_builder *b, const json_t *const *values, size_t n)
{
    enum { PADDING = 14 }; /* up to 15 digits */
    span_list sure = {0}, maybe = {0};
    for (size_t i = 0; i < n && !builder_failed(b); i++) {
        if (!json_is_any_number(values[i]))
            continue;
        decimal d = decimal_of(b, values[i]);
        add_spellings(b, d, json_is_real(values[i]) && d.fraction.n == 0, &sure);
        add_spellings(b, d, PADDING, &maybe);
        d.negative = true;
        if (d.whole.n + d.fraction.n == 0)
            add_spellings(b, d, PADDING, &maybe);
    }
    return (language){dfa_of_texts(b, &sure), dfa_of_texts(b, &maybe)};
}

language numbers_minus(grammar_builder *b, language x, language y)
{
    if (dfa_and(b, x.maybe, y.maybe) == &dfa_none)
        return x;
    if (y.sure == &dfa_all)
        return language_none;
    language known = {regex_constant(b, EXACT_IN_A_DOUBLE), regex_constant(b, DECIMAL)};
    return language_and(b, language_and(b, x, known), language_not(b, y));
}

const dfa *numbers_spellings(grammar_builder *b, language numbers)
{
    /* Small numbers may have an exponent wherever all of them are allowed without one. */
    static const char *const small[][2] = {{SMALL_PLAIN, SMALL_SCALED},
                                           {"-" SMALL_PLAIN, "-" SMALL_SCALED}};
    if (numbers.sure == &dfa_all)
        return regex_constant(b, DECIMAL "(" EXPONENT ")?");
    const dfa *spellings = numbers.sure;
    for (size_t i = 0; i < COUNT_OF(small); i++)
        if (dfa_matches(spellings, span_of(i ? "-0.01" : "0.01")) &&
            dfa_minus(b, regex_constant(b, small[i][0]), numbers.sure) == &dfa_none)
            spellings = dfa_or(b, spellings, regex_constant(b, small[i][1]));
    return spellings;
}
