#include "base/number.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool decimal_parse(span text, uint64_t *out)
{
    uint64_t value = 0;
    for (size_t i = 0; i < text.n; i++) {
        unsigned digit = (unsigned)(text.at[i] - '0');
        if (digit > 9 || value > (UINT64_MAX - digit) / 10)
            return false;
        value = 10 * value + digit;
    }
    *out = value;
    return text.n > 0;
}

/* The value is the first digit, a point and the rest, times ten to the `exponent`. */
typedef struct {
    bool negative;
    char digits[24]; /* with zeros after the last */
    long n, exponent;
} decimal;

static void lay_out(buf *out, decimal d)
{
    size_t n = (size_t)d.n, whole = (size_t)d.exponent + 1;
    memset(d.digits + n, '0', sizeof d.digits - n);
    while (n > 1 && d.digits[n - 1] == '0')
        n--;

    if (d.negative)
        buf_add_char(out, '-');
    if (d.exponent < -4 || d.exponent >= 16) {
        buf_printf(out, "%c%s%.*se%+03ld", d.digits[0], n > 1 ? "." : "", (int)n - 1, d.digits + 1,
                   d.exponent);
    } else if (d.exponent < 0) {
        buf_add(out, "0.000", (size_t)(1 - d.exponent));
        buf_add(out, d.digits, n);
    } else {
        buf_add(out, d.digits, whole);
        buf_add_char(out, '.');
        buf_add(out, d.digits + whole, n > whole ? n - whole : 1);
    }
}

/* From printf's %e text. Taking only its digits leaves the locale's decimal point behind. */
static decimal decimal_of(const char *scientific)
{
    const char *mark = strchr(scientific, 'e');
    decimal d = {.negative = scientific[0] == '-', .exponent = strtol(mark + 1, NULL, 10)};
    for (const char *c = scientific; c < mark; c++)
        if (*c >= '0' && *c <= '9')
            d.digits[d.n++] = *c;
    return d;
}

void number_format(buf *out, double value)
{
    char text[40];
    for (int places = 14; places <= 16; places++) {
        snprintf(text, sizeof text, "%.*e", places, value);
        if (strtod(text, NULL) == value)
            break;
    }
    lay_out(out, decimal_of(text));
}

/* What the search with printf and strtod below gives, for the usual values. Powers of ten up to
 * 10^22 are exact, so a product is too near the true one to round otherwise unless it is all but a
 * tie, and a quotient is what strtod would read. */
static bool find_quickly(float value, decimal *out)
{
    double size = fabs((double)value), scale = 1;
    if (!(size >= 1e-13 && size < 1e5))
        return false;
    long places = 0;
    for (; size * scale < 1e5; places++)
        scale *= 10;
    for (int length = 6;; length++, places++) {
        double scaled = size * scale;
        uint32_t rounded = (uint32_t)(scaled + 0.5);
        if (fabs(scaled - rounded) > 0.4999)
            return false;
        if (length == 9 || (float)(rounded / scale) == (float)size) {
            *out = (decimal){.negative = value < 0};
            for (uint32_t rest = rounded; rest; rest /= 10)
                out->n++;
            for (long i = out->n; i--; rounded /= 10)
                out->digits[i] = (char)('0' + rounded % 10);
            out->exponent = out->n - 1 - places;
            return true;
        }
        scale *= 10;
    }
}

static decimal find_slowly(float value)
{
    char text[40];
    for (int places = 5; places <= 8; places++) {
        snprintf(text, sizeof text, "%.*e", places, (double)value);
        if ((float)strtod(text, NULL) == value)
            break;
    }
    return decimal_of(text);
}

void number_format_f32(buf *out, float value)
{
    decimal d;
    lay_out(out, find_quickly(value, &d) ? d : find_slowly(value));
}

double cosine_of(const float *a, const float *b, size_t n)
{
    double ab = 0, aa = 0, bb = 0;
    for (size_t i = 0; i < n; i++) {
        ab += (double)a[i] * b[i];
        aa += (double)a[i] * a[i];
        bb += (double)b[i] * b[i];
    }
    return aa > 0 && bb > 0 ? ab / sqrt(aa * bb) : 0;
}
