/* An analysis, written out. Each function appends to `out`. */
#pragma once

#include "app/eval/ab/analysis.h"

void ab_write_text(buf *out, const ab_analysis *a); /* for a terminal */
void ab_write_json(buf *out, const ab_analysis *a);
void ab_write_csv(buf *out, const ab_analysis *a); /* one row an inference */
void ab_write_page(buf *out, const ab_analysis *a);
void ab_write_chart(buf *out, const ab_analysis *a); /* SVG */
