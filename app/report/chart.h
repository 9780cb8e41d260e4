/* Line charts as one SVG image, which can stand inside a page or be a file of its own. */
#pragma once

#include "base/buf.h"
#include "base/mem.h"

typedef struct {
    size_t series; /* an index into the names */
    double x, y;   /* from 0 up; a point that is not finite is left out */
} chart_point;

/* Both axes start at 0. */
typedef struct {
    const char *title, *x_label;
    double least_top;        /* the y axis reaches at least this */
    VEC(chart_point) points; /* each series' by rising x */
} chart;

/* Appends the charts, two abreast, under one legend. Every text is escaped. */
void charts_write(buf *out, const chart *charts, size_t n_charts, const char *const *names,
                  size_t n_series);
