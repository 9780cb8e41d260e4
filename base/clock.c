#include "base/clock.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

double clock_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

int64_t clock_unix_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

struct timespec clock_deadline(clockid_t clock, double seconds)
{
    struct timespec now;
    clock_gettime(clock, &now);
    long nanoseconds = now.tv_nsec + (seconds > 0 ? (long)(seconds * 1e9) : 0);
    return (struct timespec){now.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
}

time_text time_format(int64_t unix_ms)
{
    time_text out;
    struct tm parts = {0};
    time_t seconds = (time_t)(unix_ms / 1000);
    gmtime_r(&seconds, &parts);
    size_t n = strftime(out.text, sizeof out.text, "%Y-%m-%dT%H:%M:%S", &parts);
    snprintf(out.text + n, sizeof out.text - n, ".%03dZ", (int)(unix_ms % 1000));
    return out;
}

/* Reads what follows a date: nothing, or a time of day with an optional zone. */
static bool read_time_of_day(const char *text, int64_t *ms)
{
    struct tm parts = {0};
    *ms = 0;
    if (!*text)
        return true;
    if (!strchr("Tt ", *text) || !(text = strptime(text + 1, "%H:%M", &parts)))
        return false;
    if (*text == ':' && !(text = strptime(text + 1, "%S", &parts)))
        return false;
    if (*text == '.')
        for (int scale = 100; isdigit((unsigned char)*++text); scale /= 10)
            *ms += (*text - '0') * scale;
    if (*text && !(text = strptime(text, "%z", &parts)))
        return false;
    *ms += 1000 * (parts.tm_hour * 3600 + parts.tm_min * 60 + parts.tm_sec - parts.tm_gmtoff);
    return !*text;
}

bool time_parse(const char *text, int64_t *unix_ms)
{
    struct tm parts = {0};
    const char *rest = strptime(text, "%Y-%m-%d", &parts);
    if (!rest || !read_time_of_day(rest, unix_ms))
        return false;
    int day = parts.tm_mday;
    *unix_ms += 1000 * (int64_t)timegm(&parts);
    return parts.tm_mday == day; /* timegm turns 30 February into March */
}
