/* The two clocks: one for durations, one for records. */
#pragma once

#include <stdint.h>

/* Seconds from an arbitrary start; never goes back. */
double clock_seconds(void);

/* Milliseconds since 1970, UTC. */
int64_t clock_unix_ms(void);

typedef struct {
    char text[40];
} time_text;

/* RFC 3339, in UTC with milliseconds: 2026-01-31T09:30:00.250Z. */
time_text time_format(int64_t unix_ms);
