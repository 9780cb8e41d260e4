#include "text/jinja/state.h"

#include <locale.h>
#include <search.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/mem.h"

enum { CHUNK_BYTES = 32 << 10, ALIGNMENT = 8, LEAST_ROOM = 32 };

typedef struct {
    span bytes;      /* they follow this header */
    uint8_t *voices; /* one for each byte; NULL while all are VOICE_TEXT */
} chunk;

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

static void free_chunk(void *c)
{
    free(((chunk *)c)->voices);
    free(c);
}

void jinja_state_free(jinja_state *s)
{
    tdestroy(s->chunks, free_chunk);
    s->chunks = NULL;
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

/* Chunks that overlap are equal. */
static int compare_chunks(const void *first, const void *second)
{
    span a = ((const chunk *)first)->bytes, b = ((const chunk *)second)->bytes;
    return ((uintptr_t)a.at >= (uintptr_t)b.at + b.n) - ((uintptr_t)b.at >= (uintptr_t)a.at + a.n);
}

static _Noreturn void out_of_memory(jinja_state *s)
{
    diag_set(s->err, ERR_UNAVAILABLE, "chat template: out of memory");
    jinja_leave(s);
}

static char *new_chunk(jinja_state *s, size_t n)
{
    if (n > JINJA_MAX_MEMORY - s->memory)
        jinja_fail(s, "it passed the limit of %d MiB of memory", JINJA_MAX_MEMORY >> 20);
    chunk *c = malloc(sizeof *c + n);
    if (c)
        *c = (chunk){.bytes = {(char *)(c + 1), n}};
    if (!c || !tsearch(c, &s->chunks, compare_chunks)) {
        free(c);
        out_of_memory(s);
    }
    s->memory += n;
    return (char *)(c + 1);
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

/* ---- Voices ---- */

static chunk *chunk_at(const jinja_state *s, const char *byte)
{
    chunk **found = s ? tfind(&(chunk){.bytes = {byte, 1}}, &s->chunks, compare_chunks) : NULL;
    return found ? *found : NULL;
}

/* The voices from `byte` on; or NULL, if they are all *same. */
static const uint8_t *voices_at(const jinja_state *s, const char *byte, voice *same)
{
    const chunk *c = chunk_at(s, byte);
    *same = !c && chunk_at(s->parsed, byte) ? VOICE_CONTROL : VOICE_TEXT;
    return c && c->voices ? c->voices + (byte - c->bytes.at) : NULL;
}

static uint8_t *voices_to_write(jinja_state *s, const char *byte)
{
    chunk *c = chunk_at(s, byte);
    if (!c->voices && !(c->voices = calloc(c->bytes.n, 1)))
        out_of_memory(s);
    return c->voices + (byte - c->bytes.at);
}

void jinja_set_voice(jinja_state *s, span bytes, voice v)
{
    voice same;
    if (bytes.n && (v != VOICE_TEXT || voices_at(s, bytes.at, &same)))
        memset(voices_to_write(s, bytes.at), (int)v, bytes.n);
}

void jinja_copy_voices(jinja_state *s, const char *to, span from)
{
    voice same = VOICE_TEXT;
    const uint8_t *voices = from.n ? voices_at(s, from.at, &same) : NULL;
    if (voices)
        memcpy(voices_to_write(s, to), voices, from.n);
    else
        jinja_set_voice(s, (span){to, from.n}, same);
}

voice jinja_least_voice(const jinja_state *s, span text)
{
    voice same;
    const uint8_t *voices = voices_at(s, text.at, &same);
    if (!voices)
        return same;
    uint8_t least = VOICE_CONTROL;
    for (size_t i = 0; i < text.n; i++)
        least = MIN(least, voices[i]);
    return least;
}

void jinja_list_voices(const jinja_state *s, span text, voice_runs *out)
{
    voice same;
    const uint8_t *voices = voices_at(s, text.at, &same);
    for (size_t end = 1; voices && end <= text.n; end++)
        if (end == text.n || voices[end] != voices[end - 1])
            vec_push(out, (voice_run){end, voices[end - 1]});
    if (!voices && text.n)
        vec_push(out, (voice_run){text.n, same});
}
