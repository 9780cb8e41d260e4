/* A compiled pattern: pattern_read.c writes it, and pattern_find.c runs it.
 *
 * It is a list of instructions, each followed by the next unless it says otherwise. Only one
 * character can be repeated, so every jump goes forward. */
#pragma once

#include "base/mem.h"
#include "base/unicode/properties.h"
#include "text/tokenizer/pattern.h"

#define PATTERN_UNBOUNDED UINT32_MAX

typedef struct {
    int32_t low, high;
} character_range;

/* The characters that have any of these; or if `inverted`, all the others. */
typedef struct {
    uint32_t categories, flags;
    VEC(character_range) ranges;
    bool inverted;
} character_set;

static inline bool character_set_has(const character_set *set, int32_t c)
{
    unicode_properties known = unicode_properties_of(c);
    bool listed = (set->categories >> known.category & 1) || set->flags & known.flags;
    for (size_t i = 0; !listed && i < set->ranges.n; i++)
        listed = set->ranges.at[i].low <= c && c <= set->ranges.at[i].high;
    return listed != set->inverted;
}

typedef enum {
    OP_TAKE,      /* from `least` to `most` characters of `set` */
    OP_FORK,      /* if what follows fails, goes to `target` */
    OP_JUMP,      /* goes to `target` */
    OP_AHEAD,     /* if what follows matches, goes to `target`, having taken nothing */
    OP_NOT_AHEAD, /* the same, if it does not match */
    OP_MATCH,     /* ends the pattern, or a lookahead */
} pattern_op;

typedef enum { TAKE_GREEDY, TAKE_LAZY, TAKE_POSSESSIVE } take_manner;

typedef struct {
    pattern_op op;
    size_t target;
    character_set set;
    uint32_t least, most;
    take_manner manner;
    /* The rest follows from the above, and is there for speed. */
    bool takes_ascii[128];
    bool may_begin[256]; /* false if no match from here on can begin at this byte */
    bool may_be_empty;   /* false if no match from here on can be empty */
} instruction;

struct pattern {
    VEC(instruction) code;
};
