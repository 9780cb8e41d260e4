/* The two clocks: one for durations, one for records. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <time.h>

/* Seconds from an arbitrary start; never goes back. */
double clock_seconds(void);

/* Milliseconds since 1970, UTC. */
int64_t clock_unix_ms(void);

/* The moment on `clock` that many seconds from now, for a timed wait. */
struct timespec clock_deadline(clockid_t clock, double seconds);

typedef struct {
    char text[40];
} time_text;

/* RFC 3339, in UTC with milliseconds: 2026-01-31T09:30:00.250Z. */
time_text time_format(int64_t unix_ms);

/* Reads RFC 3339, where the seconds and the zone (UTC) may be left out; or a date, as midnight. */
bool time_parse(const char *text, int64_t *unix_ms);
