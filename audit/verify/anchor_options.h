/* Whose anchors an auditor accepts. */
#pragma once

#include <stdint.h>

/* The strings are borrowed, and may be NULL. */
typedef struct {
    const char *timestamp_ca, *witnesses; /* files */
    int64_t max_delay_ms; /* from a record's time to its anchor's; 0 for the default */
    int64_t since_ms;     /* when anchoring began; 0 for always */
} anchor_options;
