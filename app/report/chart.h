/* Line charts as one SVG image, which can stand inside a page or be a file of its own. As a file,
 * it follows the reader's light or dark theme. */
#pragma once

#include "base/buf.h"
#include "base/mem.h"

typedef struct {
    double x, y; /* from 0 up; a point that is not finite is left out */
} chart_point;

typedef struct {
    const char *name;
    char note[64];           /* stands beside the name, in a chart of shares */
    VEC(chart_point) points; /* by rising x */
} chart_series;

/* Both axes start at 0. */
typedef struct {
    const char *title, *x_label;
    /* Each y is from 0 to 1. Shares often coincide at either end, so each series has a strip of
     * its own. */
    bool shares;
    VEC(chart_series) series;
} chart;

/* Appends the charts, two abreast. Every text is escaped. */
void charts_write(buf *out, const chart *charts, size_t n);

void chart_free(chart *c);
