/* A verdict, written for a terminal or a printed page. Each appends to `out`. */
#pragma once

#include "app/report/table.h"
#include "audit/verify/verdict.h"

void verdict_write_text(const verdict *v, buf *out);

/* `inputs` is a table of two columns that says what was checked, and against what. `receipts` may
 * be empty. */
void verdict_write_html(const verdict *v, const table *inputs, const table *receipts, buf *out);
