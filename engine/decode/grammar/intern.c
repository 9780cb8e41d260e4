#include "engine/decode/grammar/intern.h"

enum { FEWEST_SLOTS = 64 };

static uint32_t hash_words(const uint32_t *words, size_t n)
{
    uint64_t hash = n;
    for (size_t i = 0; i < n; i++) {
        hash = (hash + words[i]) * 0x9e3779b97f4a7c15;
        hash ^= hash >> 29;
    }
    return (uint32_t)hash;
}

static void double_slots(intern_table *t)
{
    free(t->slots);
    t->n_slots = MAX(2 * t->n_slots, FEWEST_SLOTS);
    t->slots = mem_new(t->n_slots, sizeof *t->slots);
    for (uint32_t id = 0; id < t->entries.n; id++) {
        size_t slot = t->entries.at[id].hash;
        while (t->slots[slot &= t->n_slots - 1])
            slot++;
        t->slots[slot] = id + 1;
    }
}

uint32_t intern(intern_table *t, const uint32_t *words, size_t n)
{
    if (2 * t->entries.n >= t->n_slots) {
        double_slots(t);
        vec_reserve(&t->words, 1); /* so that even an empty list has an address */
    }
    uint32_t hash = hash_words(words, n);
    size_t slot = hash;
    for (; t->slots[slot &= t->n_slots - 1]; slot++) {
        const intern_entry *e = &t->entries.at[t->slots[slot] - 1];
        if (e->hash == hash && e->n == n &&
            (n == 0 || memcmp(t->words.at + e->first, words, n * sizeof *words) == 0))
            return t->slots[slot] - 1;
    }
    vec_push(&t->entries, (intern_entry){(uint32_t)t->words.n, (uint32_t)n, hash});
    vec_append(&t->words, words, n);
    t->slots[slot] = intern_count(t);
    return t->slots[slot] - 1;
}

size_t intern_bytes(const intern_table *t)
{
    return (t->words.n + t->n_slots) * sizeof(uint32_t) + t->entries.n * sizeof(intern_entry);
}

/* Slots are filled in the order of ids, so no earlier list's search passes the last one's slot. */
void intern_truncate(intern_table *t, uint32_t count)
{
    for (; t->entries.n > count; t->entries.n--) {
        const intern_entry *last = &t->entries.at[t->entries.n - 1];
        size_t slot = last->hash;
        while (t->slots[slot &= t->n_slots - 1] != t->entries.n)
            slot++;
        t->slots[slot] = 0;
        t->words.n = last->first;
    }
}

void intern_clear(intern_table *t)
{
    t->words.n = t->entries.n = 0;
    if (t->n_slots == FEWEST_SLOTS) {
        memset(t->slots, 0, t->n_slots * sizeof *t->slots);
    } else {
        t->n_slots = 0;
        double_slots(t);
    }
}

void intern_free(intern_table *t)
{
    vec_free(&t->words);
    vec_free(&t->entries);
    free(t->slots);
    *t = (intern_table){0};
}

static int compare_records(const void *left, const void *right, void *width)
{
    const uint32_t *a = left, *b = right;
    for (size_t i = 0; i < *(size_t *)width; i++)
        if (a[i] != b[i])
            return a[i] < b[i] ? -1 : 1;
    return 0;
}

void words_sort_unique(word_list *list, size_t width)
{
    if (list->n <= width)
        return;
    qsort_r(list->at, list->n / width, width * sizeof *list->at, compare_records, &width);
    size_t kept = width;
    for (size_t i = width; i < list->n; i += width) {
        if (compare_records(list->at + kept - width, list->at + i, &width) == 0)
            continue;
        memmove(list->at + kept, list->at + i, width * sizeof *list->at);
        kept += width;
    }
    list->n = kept;
}
