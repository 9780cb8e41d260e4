/* A report for stdout, piece by piece: lines for a person, JSON or CSV. Each call appends. */
#pragma once

#include "base/json_read.h"
#include "base/mem.h"

typedef enum { PRINT_LINES, PRINT_JSON, PRINT_CSV } print_form;

/* Set the first three, and zero the rest. */
typedef struct {
    print_form form;
    const str_list *keys; /* to tally by, each of which gets a column of CSV */
    bool keeps_texts;     /* JSON keeps what a page needs, for the shards' merging */

    size_t rows;
    bool has_lines;
} whatif_printer;

void whatif_print_row(whatif_printer *p, const json_t *row, buf *out);
void whatif_print_summary(const whatif_printer *p, const json_t *summary, buf *out);
