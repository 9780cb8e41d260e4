/* Numbers lists of words: equal lists get the same id, and ids count up from 0. */
#pragma once

#include <stdint.h>

#include "base/mem.h"

typedef VEC(uint32_t) word_list;

typedef struct {
    const uint32_t *at;
    size_t n;
} word_span;

typedef struct {
    uint32_t first, n, hash;
} intern_entry;

/* All zeros is empty. */
typedef struct {
    word_list words;
    VEC(intern_entry) entries;
    uint32_t *slots; /* id + 1, or 0 */
    size_t n_slots;
} intern_table;

/* `words` must not lie in the table. The list is new if its id is the count before the call. */
uint32_t intern(intern_table *t, const uint32_t *words, size_t n);
#define INTERN(t, ...)                                                                             \
    intern(t, (const uint32_t[]){__VA_ARGS__},                                                     \
           sizeof((const uint32_t[]){__VA_ARGS__}) / sizeof(uint32_t))

/* Lasts until the next list is added. */
static inline word_span intern_get(const intern_table *t, uint32_t id)
{
    return (word_span){t->words.at + t->entries.at[id].first, t->entries.at[id].n};
}

static inline uint32_t intern_count(const intern_table *t)
{
    return (uint32_t)t->entries.n;
}

size_t intern_bytes(const intern_table *t);
/* Forgets all but the first `count` lists. */
void intern_truncate(intern_table *t, uint32_t count);
void intern_clear(intern_table *t);
void intern_free(intern_table *t); /* the contents */

/* Sorts records of `width` words by their words in turn, and drops repeats. */
void words_sort_unique(word_list *list, size_t width);
