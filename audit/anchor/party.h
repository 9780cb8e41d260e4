/* What timestamp authorities and witnesses have in common. */
#pragma once

#include "base/http/client.h"

enum { PARTY_PATIENCE_SECONDS = 20, PARTY_MAX_REPLY_BYTES = 64 << 10 };

/* The time of something that was never shown to exist. Proved times are in milliseconds since 1970,
 * rounded up. */
#define NEVER_MS INT64_MAX

/* A party signed between these two, by its own account of its clock. */
typedef struct {
    int64_t from_ms, by_ms;
} signing_time;

/* Free `out` whatever this returns. */
status party_post(const char *url, const char *content_type, span body,
                  const atomic_bool *cancelled, http_response *out, diag *err);
