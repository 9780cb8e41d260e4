/* What a model's generation settings ask for, and no request field can say. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* A key that changes transformers' answer, and has no counterpart in a job. */
typedef struct {
    const char *key;
    const char *field; /* a setting that takes its place where one is given; or NULL */
    bool only_sampled; /* it does nothing at temperature 0 */
    double off;        /* the number that turns it off; NAN if none does */
} unhonoured_key;

enum { N_UNHONOURED_KEYS = 25 };
extern const unhonoured_key unhonoured_keys[N_UNHONOURED_KEYS];

/* A plain value. All zeros asks for nothing. */
typedef struct {
    const char *file;                   /* a literal: where the settings were read */
    int32_t max_length;                 /* of prompt and output, unless max_tokens is set; or 0 */
    bool unhonoured[N_UNHONOURED_KEYS]; /* which of those keys are on */
} generation_limits;
