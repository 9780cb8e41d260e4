/* A backtracking matcher. It recurses at most once for each instruction. */
#include "base/unicode/characters.h"
#include "text/tokenizer/pattern_code.h"

/* The work allowed at one place. Published patterns pass over a run of text about five times. */
enum { STEPS_AT_LEAST = 1 << 16, STEPS_PER_BYTE = 16 };

#define NO_MATCH SIZE_MAX

typedef struct {
    const instruction *code;
    span text;
    int64_t steps_left;
} attempt;

static inline bool may_match(const attempt *a, const instruction *in, size_t at)
{
    return at < a->text.n ? in->may_begin[(uint8_t)a->text.at[at]] : in->may_be_empty;
}

/* Moves *at past as many of the set's characters as it can, up to `most`, and counts them. */
static inline size_t take(attempt *a, const instruction *in, size_t most, size_t *at)
{
    span text = a->text;
    size_t count = 0, end = *at;
    for (; count < most && end < text.n; count++) {
        uint8_t byte = (uint8_t)text.at[end];
        size_t next = end;
        if (byte < 0x80 ? !in->takes_ascii[text.at[next++] & 0x7f]
                        : !character_set_has(&in->set, character_next(text, &next)))
            break;
        end = next;
    }
    a->steps_left -= (int64_t)count;
    *at = end;
    return count;
}

static size_t run(attempt *a, const instruction *in, size_t at);

static inline size_t try_from(attempt *a, const instruction *in, size_t at)
{
    return may_match(a, in, at) ? run(a, in, at) : NO_MATCH;
}

static size_t take_then_run(attempt *a, const instruction *in, size_t at)
{
    bool lazy = in->manner == TAKE_LAZY;
    size_t count = take(a, in, lazy ? in->least : in->most, &at);
    if (count < in->least)
        return NO_MATCH;
    for (;;) {
        size_t end = try_from(a, in + 1, at);
        if (end != NO_MATCH || a->steps_left < 0 || in->manner == TAKE_POSSESSIVE)
            return end;
        if (lazy ? count++ == in->most || !take(a, in, 1, &at) : count-- == in->least)
            return NO_MATCH;
        if (!lazy)
            character_previous(a->text, &at);
    }
}

/* Where the match from this instruction and this byte ends. */
static size_t run(attempt *a, const instruction *in, size_t at)
{
    for (; a->steps_left-- > 0; in = &a->code[in->target]) {
        if (in->op == OP_MATCH)
            return at;
        if (in->op == OP_TAKE)
            return take_then_run(a, in, at);
        if (in->op == OP_JUMP)
            continue;
        size_t end = try_from(a, in + 1, at);
        if (in->op == OP_FORK && end != NO_MATCH)
            return end;
        if (in->op != OP_FORK && (end != NO_MATCH) != (in->op == OP_AHEAD))
            return NO_MATCH;
    }
    return NO_MATCH;
}

status pattern_find(const pattern *p, span text, size_t from, text_range *out, diag *err)
{
    attempt a = {.code = p->code.at, .text = text};
    for (size_t at = from; at < text.n; character_next(text, &at)) {
        a.steps_left = STEPS_AT_LEAST + STEPS_PER_BYTE * (int64_t)(text.n - at);
        size_t end = try_from(&a, a.code, at);
        if (a.steps_left < 0)
            return diag_set(err, ERR_BAD_MODEL,
                            "the regex in tokenizer.json backtracks too much on this text");
        if (end != NO_MATCH) {
            *out = (text_range){at, end};
            return OK;
        }
    }
    *out = (text_range){text.n, text.n};
    return OK;
}
