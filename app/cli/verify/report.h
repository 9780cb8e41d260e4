/* A report, written for a terminal or a printed page. Each appends to `out`. */
#pragma once

#include "app/report/table.h"
#include "audit/verify/audit_report.h"

void audit_report_write_text(const audit_report *v, buf *out);

/* `inputs` is a table of two columns that says what was checked, and against what. `receipts` may
 * be empty. */
void audit_report_write_html(const audit_report *v, const table *inputs, const table *receipts,
                             buf *out);
