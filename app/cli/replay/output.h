/* Showing replay's results as they come: lines for a person or JSON on stdout, and an HTML page.
 * All of it stays in bounded memory. */
#pragma once

#include "app/report/table.h"
#include "replay/replay_result.h"

/* Set the first two members, and zero the rest. */
typedef struct {
    bool json;
    bool each; /* a line for every result, not only for those that need attention */

    buf last_excuse;
    str_list changes; /* differences in provenance, each once */
} replay_printer;

void replay_print_result(replay_printer *p, const replay_summary *so_far, const replay_result *r);
void replay_print_summary(replay_printer *p, const replay_summary *s);
void replay_printer_free(replay_printer *p); /* the contents */

/* Appends "12 matched, 0 mismatched, 1 skipped (1 erased)". */
void replay_counts_describe(buf *out, const replay_counts *counts);

/* Prints a report from shard_merge. */
void replay_print_merged(const json_t *report, bool as_json);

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
