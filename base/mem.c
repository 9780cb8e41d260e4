#include "base/mem.h"

#include <stdarg.h>
#include <stdio.h>

static void *or_abort(void *memory)
{
    if (!memory) {
        fputs("verbatim: out of memory\n", stderr);
        abort();
    }
    return memory;
}

void *mem_new(size_t count, size_t size)
{
    return or_abort(calloc(MAX(count, 1), MAX(size, 1)));
}

void *mem_resize(void *old, size_t count, size_t size)
{
    return or_abort(reallocarray(old, MAX(count, 1), MAX(size, 1)));
}

void *mem_copy(const void *bytes, size_t n)
{
    char *copy = or_abort(malloc(n + 1));
    if (n)
        memcpy(copy, bytes, n);
    copy[n] = '\0';
    return copy;
}

char *str_copy(const char *text)
{
    return text ? mem_copy(text, strlen(text)) : NULL;
}

char *str_format(const char *format, ...)
{
    char *text;
    va_list args;
    va_start(args, format);
    int n = vasprintf(&text, format, args);
    va_end(args);
    return or_abort(n < 0 ? NULL : text);
}

void *mem_grow(void *items, size_t *capacity, size_t wanted, size_t size)
{
    if (wanted <= *capacity)
        return items;
    *capacity = MAX(wanted, MAX(2 * *capacity, 8));
    return mem_resize(items, *capacity, size);
}
