#include "engine/sweep/strands.h"

enum { BUCKETS_PER_PAGE = 4 };

void strands_open(strand_set *set, int32_t most_pages)
{
    *set = (strand_set){.most_pages = most_pages};
    set->prefixes = prefix_cache_new(most_pages, (size_t)most_pages * BUCKETS_PER_PAGE);
}

void strands_close(strand_set *set)
{
    vec_foreach (strand, s, &set->strands)
        vec_free(&s->pages);
    vec_free(&set->strands);
    vec_free(&set->rows);
    vec_free(&set->pages);
    prefix_cache_free(set->prefixes);
    *set = (strand_set){0};
}

static page_place place_after(const strand *s, const strand_request *wanted)
{
    return (page_place){wanted->scope, s->pages.n ? s->pages.at[s->pages.n - 1] : -1,
                        (int32_t)s->pages.n * PAGE_TOKENS};
}

/* With only the pages that it shares. */
static strand begin_strand(const strand_set *set, const strand_request *wanted)
{
    strand s = {.end = wanted->n, .first_row = (int32_t)set->rows.n, .is_whole = wanted->is_whole};
    int32_t page;
    for (; s.start + PAGE_TOKENS <= s.end &&
           prefix_cache_find(set->prefixes, place_after(&s, wanted), wanted->tokens + s.start,
                             PAGE_TOKENS, &page) == PAGE_TOKENS;
         s.start += PAGE_TOKENS)
        vec_push(&s.pages, page);
    return s;
}

int32_t strands_new_rows(const strand_set *set, const strand_request *wanted)
{
    strand s = begin_strand(set, wanted);
    vec_free(&s.pages);
    return s.end - s.start;
}

int32_t strands_add(strand_set *set, const strand_request *wanted)
{
    strand s = begin_strand(set, wanted);
    if (s.start && s.start < s.end)
        set->pages.at[s.pages.at[s.pages.n - 1]].forks = true;
    for (int32_t position = s.start; position < s.end; position++) {
        int32_t page = (int32_t)set->pages.n;
        if (position % PAGE_TOKENS == 0) {
            if (position + PAGE_TOKENS <= s.end && !s.is_whole)
                prefix_cache_record(set->prefixes, page, place_after(&s, wanted),
                                    wanted->tokens + position, PAGE_TOKENS);
            vec_push(&s.pages, page);
            vec_push(&set->pages, (sweep_page){.first_row = (int32_t)set->rows.n});
        }
        vec_push(&set->rows, (sweep_row){wanted->tokens[position], position, wanted->adapter,
                                         .is_second = position >= s.end - wanted->n_second});
    }
    vec_push(&set->strands, s);
    int32_t number = (int32_t)set->strands.n - 1;
    for (int32_t i = 0; i < wanted->drawn.n; i++)
        set->rows.at[strands_row(set, number, wanted->drawn.first + i)].is_drawn = true;
    return number;
}

void strands_seal(strand_set *set)
{
    prefix_cache_free(set->prefixes);
    set->prefixes = NULL;
}

int32_t strands_row(const strand_set *set, int32_t number, int32_t position)
{
    int32_t page = set->strands.at[number].pages.at[position / PAGE_TOKENS];
    return set->pages.at[page].first_row + position % PAGE_TOKENS;
}

/* The last that starts at that row or before, and so the one whose own it is. */
static int32_t strand_with(const strand_set *set, int32_t row)
{
    int32_t found = 0;
    for (int32_t n = (int32_t)set->strands.n; n > 1; n -= n / 2)
        found += set->strands.at[found + n / 2].first_row <= row ? n / 2 : 0;
    return found;
}

/* Returns whether it ended at a fork. */
static bool add_span(const strand_set *set, int32_t row, int32_t most_rows, bool cells, step *s)
{
    int32_t number = strand_with(set, row);
    const strand *of = &set->strands.at[number];
    row_span rows = {s->n_rows, 0, of->start + row - of->first_row, s->n_pages};
    int32_t position = rows.first_position;
    bool forks = false;
    for (; position < of->end && (s->n_rows < most_rows || of->is_whole) && !forks;
         position++, s->n_rows++) {
        int32_t page = of->pages.at[position / PAGE_TOKENS];
        s->positions[s->n_rows] = position;
        s->slots[s->n_rows] = page * PAGE_TOKENS + position % PAGE_TOKENS;
        forks = cells && (position + 1) % PAGE_TOKENS == 0 && set->pages.at[page].forks;
    }
    rows.n_rows = position - rows.first_position;
    s->spans[s->n_spans++] = rows;
    for (int32_t i = 0; i < CEIL_DIV(position, PAGE_TOKENS); i++)
        s->pages[s->n_pages++] = of->pages.at[i];
    if (cells)
        s->runs[s->n_runs++] = (cell_run){rows.first_row, rows.n_rows,         rows.first_position,
                                          number,         rows.first_position, position};
    return forks;
}

void strands_fill_step(const strand_set *set, int32_t first, const step_limits *limits, bool cells,
                       step *s)
{
    int32_t most_rows = MIN(limits->rows, (int32_t)set->rows.n - first);
    while (s->n_rows < most_rows && s->n_spans < limits->sequences &&
           !add_span(set, first + s->n_rows, most_rows, cells, s))
        continue;
}

void strands_hand_on(const strand_set *set, const step *last, forward *f)
{
    const cell_run *run = &last->runs[last->n_runs - 1];
    int32_t index = (run->to - 1) / PAGE_TOKENS, page = set->strands.at[run->cell].pages.at[index];
    if (run->to % PAGE_TOKENS || !set->pages.at[page].forks)
        return;
    for (int32_t i = run->cell + 1; i < (int32_t)set->strands.n; i++)
        if (set->strands.at[i].start == run->to && set->strands.at[i].pages.at[index] == page)
            forward_copy_state(f, STATE_CELL, i, run->cell);
}
