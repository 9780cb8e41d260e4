/* What a job takes of a sweep's memory, reckoned on the caller's thread before it is submitted. */
#pragma once

#include "engine/schedule/engine.h"
#include "engine/sweep/cargo.h"

/* The rows of its longest choice. */
int32_t boarding_longest(const submission *s);

/* What the caller and the scheduler keep for it, beside its rows. */
size_t boarding_bytes(const submission *s);

/* What a caller adds for parsing a request, whose tree can be eighty times its text. It is 0 unless
 * that is more than the budget's slack. */
size_t boarding_parse_bytes(span body);

/* The jobs of the next sweep. Set the cargo's budget and `shares_prefixes`, and zero the rest. */
typedef struct {
    cargo cargo;
    bool shares_prefixes;
    bool is_open, is_full;
    sweep_load load;
    VEC(digest) grammars;
    size_t kept, held_over; /* for those that had room, and for one that had none */
} boarding;

/* As engine_board. */
bool boarding_add(boarding *b, const submission *s);
void boarding_clear(boarding *b);
