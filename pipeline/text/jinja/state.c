#include "pipeline/text/jinja/state.h"

#include <locale.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/mem.h"

enum { CHUNK_BYTES = 32 << 10, ALIGNMENT = 8, LEAST_ROOM = 32 };

struct jinja_chunk {
    jinja_chunk *next;
    char bytes[];
};

static status run_task(jinja_state *s, void (*task)(jinja_state *, void *), void *context)
{
    if (setjmp(s->way_out))
        return s->err->code;
    task(s, context);
    return OK;
}

status jinja_guard(jinja_state *s, void (*task)(jinja_state *s, void *context), void *context,
                   diag *err)
{
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        return diag_errno(err, ERR_UNAVAILABLE, "cannot load the C locale");
    locale_t previous = uselocale(plain);
    s->err = err;
    status result = run_task(s, task, context);
    s->err = NULL;
    uselocale(previous);
    freelocale(plain);
    return result;
}

void jinja_state_free(jinja_state *s)
{
    while (s->chunks) {
        jinja_chunk *next = s->chunks->next;
        free(s->chunks);
        s->chunks = next;
    }
    buf_free(&s->scratch);
}

void jinja_leave(jinja_state *s)
{
    longjmp(s->way_out, 1);
}

static void describe(jinja_state *s, status code, const char *ending, const char *format,
                     va_list args)
{
    char cause[sizeof s->err->message];
    vsnprintf(cause, sizeof cause, format, args);
    diag_set(s->err, code, "%s%s", cause, ending);
    if (s->line)
        diag_prefix(s->err, "chat template, line %d", s->line);
    else
        diag_prefix(s->err, "chat template");
}

void jinja_fail(jinja_state *s, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    describe(s, ERR_BAD_INPUT, "", format, args);
    va_end(args);
    jinja_leave(s);
}

void jinja_refuse(jinja_state *s, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    describe(s, ERR_BAD_MODEL, " is not supported", format, args);
    va_end(args);
    jinja_leave(s);
}

static char *new_chunk(jinja_state *s, size_t n)
{
    if (n > JINJA_MAX_MEMORY - s->memory)
        jinja_fail(s, "it passed the limit of %d MiB of memory", JINJA_MAX_MEMORY >> 20);
    jinja_chunk *chunk = malloc(sizeof *chunk + n);
    if (!chunk) {
        diag_set(s->err, ERR_UNAVAILABLE, "chat template: out of memory");
        jinja_leave(s);
    }
    s->memory += n;
    chunk->next = s->chunks;
    s->chunks = chunk;
    return chunk->bytes;
}

static void *allocate(jinja_state *s, size_t n)
{
    n = ROUND_UP(MAX(n, 1), ALIGNMENT);
    if (n > CHUNK_BYTES / 8)
        return new_chunk(s, n);
    if (n > s->n_unused) {
        s->unused = new_chunk(s, CHUNK_BYTES);
        s->n_unused = CHUNK_BYTES;
    }
    s->unused += n;
    s->n_unused -= n;
    return s->unused - n;
}

void *jinja_new(jinja_state *s, size_t count, size_t size)
{
    size_t n = MIN(count, (size_t)JINJA_MAX_MEMORY + 1) * size;
    return memset(allocate(s, n), 0, n);
}

const void *jinja_append(jinja_state *s, jinja_room **room, const void *left, size_t n,
                         const void *right, size_t m)
{
    if (m == 0)
        return left;
    jinja_room *r = *room;
    if (!r || r->end != (const char *)left + n || (size_t)(r->limit - r->end) < m) {
        size_t capacity = 2 * n + m + LEAST_ROOM;
        *room = r = allocate(s, sizeof *r + capacity);
        char *start = (char *)(r + 1);
        if (n)
            memcpy(start, left, n);
        *r = (jinja_room){start + n, start + capacity};
    }
    memcpy(r->end, right, m);
    r->end += m;
    return r->end - m - n;
}
