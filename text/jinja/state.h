/* One parse or one rendering: its memory, its limits, and its way out when it fails.
 *
 * Everything that the interpreter makes comes from the state's arena, so failing is a longjmp
 * back to jinja_guard that leaks nothing. One thread uses a state. */
#pragma once

#include <setjmp.h>
#include <stdint.h>

#include "base/buf.h"
#include "base/diag.h"
#include "text/voice.h"

enum {
    JINJA_MAX_SOURCE = 1 << 20,   /* bytes of a template */
    JINJA_MAX_TEXT = 64 << 20,    /* bytes of the output, or of any other string */
    JINJA_MAX_MEMORY = 512 << 20, /* bytes allocated, garbage included */
    JINJA_MAX_STEPS = 100000000,  /* syntax nodes run, items visited, and runs of bytes read */
    JINJA_BYTES_PER_STEP = 8,
    JINJA_MAX_DEPTH = 1000,   /* of syntax, macro calls and values, all together */
    JINJA_MAX_RANGE = 100000, /* as in Jinja2's sandbox */
};

/* Starts as all zeros. */
typedef struct jinja_state {
    void *chunks;                     /* a tsearch tree, by address */
    const struct jinja_state *parsed; /* in a rendering, the state that holds the template */
    char *unused;
    size_t n_unused, memory;
    uint64_t steps;
    int depth;
    int line;    /* of the template, for messages; 0 outside it */
    buf scratch; /* for base's writers; holds nothing between calls */
    int64_t clock_unix_ms;
    diag *err;
    jmp_buf way_out;
} jinja_state;

/* Runs `task` in the C locale. All that takes a state must run inside this. */
status jinja_guard(jinja_state *s, void (*task)(jinja_state *s, void *context), void *context,
                   diag *err);
/* Releases all that was allocated from the state. */
void jinja_state_free(jinja_state *s);

/* The template is wrong, or wrong for this input, as it would be in Jinja2: ERR_BAD_INPUT. */
_Noreturn void jinja_fail(jinja_state *s, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
/* The template uses the thing described, which this interpreter lacks: ERR_BAD_MODEL. */
_Noreturn void jinja_refuse(jinja_state *s, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
/* Leaves with the error that is already in s->err. */
_Noreturn void jinja_leave(jinja_state *s);

/* The arguments of "%.*s" for a span in a message. */
#define JINJA_QUOTE(text) (int)((text).n < 80 ? (text).n : 80), (text).n ? (text).at : ""

void *jinja_new(jinja_state *s, size_t count, size_t size); /* zeroed */

/* Every byte has a voice, which is found from its address, so a string keeps its voices however it
 * is cut. What `parsed` holds is VOICE_CONTROL, what this arena holds is as it was last set, and
 * all else is VOICE_TEXT. A string that is made anew is therefore text until it is given more. */

/* These two set the voices of bytes in this arena. */
void jinja_set_voice(jinja_state *s, span bytes, voice v);
void jinja_copy_voices(jinja_state *s, const char *to, span from);

voice jinja_least_voice(const jinja_state *s, span text);
void jinja_list_voices(const jinja_state *s, span text, voice_runs *out);

/* The free space after some bytes in the arena. */
typedef struct {
    char *end, *limit;
} jinja_room;

/* Returns left[n] followed by right[m], without their voices. When `left` ends where *room begins,
 * it grows in place; other holders of `left` keep their own length and see no change. So a template
 * that builds a string or list by `x = x + y` takes linear time. *room may be NULL, and is updated.
 */
const void *jinja_append(jinja_state *s, jinja_room **room, const void *left, size_t n,
                         const void *right, size_t m);

static inline void jinja_spend(jinja_state *s, uint64_t steps)
{
    s->steps += steps;
    if (s->steps > JINJA_MAX_STEPS)
        jinja_fail(s, "it passed the limit of %d steps", JINJA_MAX_STEPS);
}

static inline void jinja_spend_bytes(jinja_state *s, size_t n)
{
    jinja_spend(s, 1 + n / JINJA_BYTES_PER_STEP);
}

/* These two bracket every recursion. */
static inline void jinja_descend(jinja_state *s)
{
    jinja_spend(s, 1);
    if (++s->depth > JINJA_MAX_DEPTH)
        jinja_fail(s, "it nests past the limit of %d levels", JINJA_MAX_DEPTH);
}

static inline void jinja_ascend(jinja_state *s)
{
    s->depth--;
}
