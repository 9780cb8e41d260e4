/* Finding stop strings in a stream of bytes, at a cost that does not grow with their number
 * (Aho-Corasick). A matcher is immutable, and each stream keeps its own state, 0 at first. */
#pragma once

#include <stdint.h>

#include "base/buf.h"

typedef struct stop_matcher stop_matcher;

/* No string may be empty. */
stop_matcher *stop_matcher_new(const buf *strings, size_t n);
void stop_matcher_free(stop_matcher *m);

int32_t stop_advance(const stop_matcher *m, int32_t state, uint8_t byte);
/* The index of the longest string that has just ended (the first, of equal ones), or -1. */
int32_t stop_found(const stop_matcher *m, int32_t state);
/* How many of the last bytes could begin a stop string. */
size_t stop_pending(const stop_matcher *m, int32_t state);
