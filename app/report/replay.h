/* What a replay found, for a reader who is no engineer: its counts in words, and a page whose
 * memory is bounded. */
#pragma once

#include "app/report/table.h"
#include "replay/replay_result.h"

/* Appends "12 matched, 0 mismatched, 1 skipped (1 erased)", and a clause on any events. */
void replay_counts_describe(buf *out, const replay_counts *counts);
void replay_events_describe(buf *out, size_t events); /* that clause alone */

typedef struct {
    table notes; /* the account of what was replayed, which the caller begins */
    table matched, skipped;
    buf mismatches; /* markup */
    buf runtime;    /* the last one that was noted */
} replay_page;

replay_page replay_page_begin(void);
size_t replay_page_memory(size_t results); /* the most that it takes with so many */
void replay_page_free(replay_page *page);  /* the contents */
void replay_page_add(replay_page *page, const replay_summary *so_far, const replay_result *r);
void replay_page_write(const replay_page *page, const replay_summary *s, buf *out);
