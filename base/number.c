#include "base/number.h"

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

/* Lays out printf's %e text. Taking only its digits leaves the locale's decimal point behind. */
static void lay_out(buf *out, const char *scientific)
{
    const char *mark = strchr(scientific, 'e');
    long exponent = strtol(mark + 1, NULL, 10), n = 0;
    char digits[24];
    memset(digits, '0', sizeof digits);
    for (const char *c = scientific; c < mark; c++)
        if (*c >= '0' && *c <= '9')
            digits[n++] = *c;
    while (n > 1 && digits[n - 1] == '0')
        n--;

    if (scientific[0] == '-')
        buf_add_char(out, '-');
    if (exponent < -4 || exponent >= 16)
        buf_printf(out, "%c%s%.*s%s", digits[0], n > 1 ? "." : "", (int)n - 1, digits + 1, mark);
    else if (exponent < 0)
        buf_printf(out, "0.%.*s%.*s", (int)-exponent - 1, "000", (int)n, digits);
    else
        buf_printf(out, "%.*s.%.*s", (int)exponent + 1, digits,
                   n > exponent + 1 ? (int)(n - exponent - 1) : 1, digits + exponent + 1);
}

void number_format(buf *out, double value)
{
    char text[40];
    for (int places = 14; places <= 16; places++) {
        snprintf(text, sizeof text, "%.*e", places, value);
        if (strtod(text, NULL) == value)
            break;
    }
    lay_out(out, text);
}

void number_format_f32(buf *out, float value)
{
    char text[40];
    for (int places = 5; places <= 8; places++) {
        snprintf(text, sizeof text, "%.*e", places, (double)value);
        if ((float)strtod(text, NULL) == value)
            break;
    }
    lay_out(out, text);
}
