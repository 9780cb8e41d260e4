/* A receipt as a row of a table. */
#pragma once

#include "app/report/table.h"
#include "audit/verify/reader.h"

/* For people: what fits on a line. */
extern const column brief_columns[];
void add_brief_row(table *t, const audit_listing *receipt);
