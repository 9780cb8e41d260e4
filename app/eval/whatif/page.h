/* A report as one page to read and print: the tallies as charts, and each changed case with its two
 * answers side by side. Its memory is bounded, whatever the number of rows. */
#pragma once

#include "app/report/table.h"
#include "base/json_read.h"

enum { WHATIF_MAX_PAGE_CASES = 1000 };

/* All zeros is empty. */
typedef struct {
    buf cases; /* markup */
    size_t n_cases;
    table refused;
} whatif_page;

void whatif_page_add(whatif_page *p, const json_t *row);
void whatif_page_write(const whatif_page *p, const json_t *summary, buf *out);
void whatif_page_free(whatif_page *p); /* the contents */
