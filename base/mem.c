#include "base/mem.h"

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

char *str_vformat(const char *format, va_list args)
{
    char *text;
    return or_abort(vasprintf(&text, format, args) < 0 ? NULL : text);
}

char *str_format(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *text = str_vformat(format, args);
    va_end(args);
    return text;
}

void *mem_grow(void *items, size_t *capacity, size_t wanted, size_t size)
{
    if (wanted <= *capacity)
        return items;
    *capacity = MAX(wanted, MAX(2 * *capacity, 8));
    return mem_resize(items, *capacity, size);
}

size_t str_list_intern(str_list *list, char *text)
{
    size_t place = 0;
    while (place < list->n && strcmp(list->at[place], text) != 0)
        place++;
    if (place == list->n)
        vec_push(list, text);
    else
        free(text);
    return place;
}

void str_list_free(str_list *list)
{
    for (size_t i = 0; i < list->n; i++)
        free(list->at[i]);
    vec_free(list);
}

static int by_value(const void *a, const void *b)
{
    uint64_t x = *(const uint64_t *)a, y = *(const uint64_t *)b;
    return (x > y) - (x < y);
}

void sort_numbers(uint64_t *numbers, size_t n)
{
    if (n)
        qsort(numbers, n, sizeof *numbers, by_value);
}

size_t sort_distinct(uint64_t *numbers, size_t n)
{
    if (n == 0)
        return 0;
    sort_numbers(numbers, n);
    size_t kept = 1;
    for (size_t i = 1; i < n; i++)
        if (numbers[i] != numbers[kept - 1])
            numbers[kept++] = numbers[i];
    return kept;
}
