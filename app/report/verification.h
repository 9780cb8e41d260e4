/* What a verification found, for people. Each appends to `out`. */
#pragma once

#include "app/report/table.h"
#include "audit/verify/audit_report.h"

void verification_write_text(const audit_report *v, buf *out);

/* `inputs` has pairs that say what was checked. `receipts` lists the first of them, or is empty. */
void verification_write_page(const audit_report *v, const table *inputs, const table *receipts,
                             buf *out);
