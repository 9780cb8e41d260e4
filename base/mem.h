/* Memory for bookkeeping, and growable arrays.
 *
 * These never return NULL: they abort when the heap is exhausted. So use them only for sizes that
 * a stated limit bounds. Weights, the KV cache and whole files come from calls that can fail with
 * a message (a device's alloc, file_read). Release everything here with free(). */
#pragma once

#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#ifndef MIN
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#endif
#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))
#define ROUND_UP(a, b) (CEIL_DIV(a, b) * (b))

void *mem_new(size_t count, size_t size); /* zeroed */
void *mem_resize(void *old, size_t count, size_t size);
void *mem_copy(const void *bytes, size_t n); /* with a NUL after the n bytes */
char *str_copy(const char *text);            /* NULL gives NULL */
char *str_format(const char *format, ...) __attribute__((format(printf, 1, 2)));
char *str_vformat(const char *format, va_list args) __attribute__((format(printf, 1, 0)));

/* Returns `items`, moved if need be so that it holds `wanted` items. */
void *mem_grow(void *items, size_t *capacity, size_t wanted, size_t size);

/* A growable array. All zeros is empty. Pointers into it last until it grows. */
#define VEC(type)                                                                                  \
    struct {                                                                                       \
        type *at; /* NOLINT(bugprone-macro-parentheses) */                                         \
        size_t n, capacity;                                                                        \
    }
#define vec_reserve(v, wanted)                                                                     \
    ((v)->at = mem_grow((v)->at, &(v)->capacity, (wanted), sizeof *(v)->at))
#define vec_push(v, ...)                                                                           \
    do {                                                                                           \
        __typeof__(*(v)->at) vec_item = (__VA_ARGS__);                                             \
        if ((v)->n == (v)->capacity)                                                               \
            vec_reserve(v, (v)->n + 1);                                                            \
        (v)->at[(v)->n++] = vec_item;                                                              \
    } while (0)
#define vec_append(v, items, count)                                                                \
    do {                                                                                           \
        size_t vec_count = (count);                                                                \
        vec_reserve(v, (v)->n + vec_count);                                                        \
        if (vec_count)                                                                             \
            memcpy((v)->at + (v)->n, (items), vec_count * sizeof *(v)->at);                        \
        (v)->n += vec_count;                                                                       \
    } while (0)
/* An empty array may have no address, and C allows no arithmetic on NULL. */
#define vec_foreach(type, item, v) /* NOLINTNEXTLINE(bugprone-macro-parentheses) */                \
    for (type *item = (v)->at; (item) && (item) < (v)->at + (v)->n; (item)++)
#define vec_free(v) (free((v)->at), (v)->at = NULL, (v)->n = (v)->capacity = 0)

void sort_numbers(uint64_t *numbers, size_t n); /* the least first */
/* That, and then drops repeats. Returns how many are left. */
size_t sort_distinct(uint64_t *numbers, size_t n);

/* Owns its strings. */
typedef VEC(char *) str_list;

/* Takes `text` over, adds it unless the list has its like, and returns its place. */
size_t str_list_intern(str_list *list, char *text);
void str_list_free(str_list *list); /* the contents */
