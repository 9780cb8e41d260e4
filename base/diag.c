#include "base/diag.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/unicode/characters.h"

/* Messages quote users' bytes and may be cut mid-character, yet they travel in JSON. */
static void mend_utf8(char *text)
{
    span rest = span_of(text);
    for (size_t at = 0, n; at < rest.n; at += n ? n : 1)
        if (!(n = character_read(span_between(rest, at, rest.n), &(int32_t){0})))
            text[at] = '?';
}

/* The message becomes the formatted text, then ": " and `tail` if there is one. */
__attribute__((format(printf, 3, 0))) static void compose(diag *err, const char *tail,
                                                          const char *format, va_list args)
{
    char text[2 * sizeof err->message];
    vsnprintf(text, sizeof err->message, format, args);
    size_t used = strlen(text);
    if (tail)
        snprintf(text + used, sizeof text - used, ": %s", tail);
    text[sizeof err->message - 1] = '\0';
    mend_utf8(text);
    memcpy(err->message, text, strlen(text) + 1);
}

status diag_set(diag *err, status code, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    compose(err, NULL, format, args);
    va_end(args);
    err->param[0] = '\0';
    err->reason = REASON_NONE;
    return err->code = code;
}

status diag_field(diag *err, const char *param, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    compose(err, NULL, format, args);
    va_end(args);
    snprintf(err->param, sizeof err->param, "%s", param);
    mend_utf8(err->param);
    err->reason = REASON_NONE;
    return err->code = ERR_BAD_INPUT;
}

status diag_errno(diag *err, status code, const char *format, ...)
{
    const char *cause = strerror(errno);
    va_list args;
    va_start(args, format);
    compose(err, cause, format, args);
    va_end(args);
    err->param[0] = '\0';
    err->reason = REASON_NONE;
    return err->code = code;
}

status diag_because(diag *err, diag_reason reason)
{
    err->reason = reason;
    return err->code;
}

status diag_prefix(diag *err, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    compose(err, err->message, format, args);
    va_end(args);
    return err->code;
}

int status_exit_code(status code)
{
    static const int exit_codes[] = {[OK] = 0,
                                     [ERR_CHECK_FAILED] = 1,
                                     [ERR_BAD_INPUT] = 2,
                                     [ERR_BAD_MODEL] = 2,
                                     [ERR_UNAVAILABLE] = 3};
    return exit_codes[code];
}
