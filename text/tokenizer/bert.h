/* BERT's normalizer. */
#pragma once

#include "text/tokenizer/piece.h"

/* Applied in this order. */
typedef struct {
    bool cleans;         /* drops control characters, and makes all white space plain */
    bool spaces_han;     /* puts a space on each side of a Chinese character */
    bool strips_accents; /* decomposes, and drops non-spacing marks */
    bool lowercases;
} bert_options;

/* Makes `p`, normalized, in `out`. It can grow to three times its length. */
void bert_normalize(rewriting *out, piece p, const bert_options *options);
