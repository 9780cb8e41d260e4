#include "app/report/chart.h"

#include <math.h>

#include "app/report/html.h"

enum {
    PANEL_WIDTH = 480,
    PANEL_HEIGHT = 280,
    LEFT = 58,
    TOP = 38,
    PLOT_WIDTH = PANEL_WIDTH - LEFT - 24,
    PLOT_HEIGHT = PANEL_HEIGHT - TOP - 52,
    LEGEND_ROW = 22,
    MOST_STEPS = 6,
};

/* Okabe and Ito's colours, which most colour-blind readers can tell apart. Dashes and shrinking
 * markers keep series visible where they coincide, as lines of zeros do. */
static const struct {
    const char *colour, *dashes;
    double radius;
} pens[] = {
    {"#0072b2", "none", 4},    {"#d55e00", "7 4", 2.8}, {"#009e73", "2 4", 1.8},
    {"#cc79a7", "9 3 2 3", 2}, {"#e69f00", "4 4", 1.5}, {"#56b4e9", "12 4", 1.5},
    {"#000000", "1 3", 1.2},
};

typedef struct {
    double step;
    int steps;
} axis;

/* The finest step of 1, 2 or 5 times a power of ten that reaches `top` in few enough. */
static axis axis_to(double top)
{
    static const double multiples[] = {1, 2, 5, 10};
    double power = pow(10, floor(log10(top / MOST_STEPS)));
    size_t i = 0;
    while (i + 1 < COUNT_OF(multiples) && multiples[i] * power * MOST_STEPS < top)
        i++;
    return (axis){multiples[i] * power, (int)ceil(top / (multiples[i] * power))};
}

static double x_at(axis a, double value)
{
    return LEFT + value / a.step / a.steps * PLOT_WIDTH;
}

static double y_at(axis a, double value)
{
    return TOP + PLOT_HEIGHT - value / a.step / a.steps * PLOT_HEIGHT;
}

static bool is_drawn(const chart_point *p)
{
    return isfinite(p->x) && isfinite(p->y);
}

static void add_text(buf *out, double x, double y, const char *attributes, const char *text)
{
    buf_printf(out, "<text x=\"%.1f\" y=\"%.1f\" %s>", x, y, attributes);
    html_text(out, span_of(text));
    buf_add_text(out, "</text>\n");
}

static void add_number(buf *out, double x, double y, const char *anchor, double value)
{
    buf_printf(out, "<text x=\"%.1f\" y=\"%.1f\" text-anchor=\"%s\" fill=\"#59636d\">%g</text>\n",
               x, y, anchor, value);
}

static void add_axes(buf *out, const chart *c, axis x, axis y)
{
    add_text(out, 12, 20, "font-weight=\"600\" font-size=\"14\"", c->title);
    for (int i = 0; i <= y.steps; i++) {
        double level = y_at(y, i * y.step);
        buf_printf(out, "<path d=\"M%d %.1fh%d\" stroke=\"%s\"/>\n", LEFT, level, PLOT_WIDTH,
                   i ? "#e3e7eb" : "#8a949e");
        add_number(out, LEFT - 9, level + 4, "end", i * y.step);
    }
    for (int i = 0; i <= x.steps; i++)
        add_number(out, x_at(x, i * x.step), TOP + PLOT_HEIGHT + 19, "middle", i * x.step);
    add_text(out, LEFT + PLOT_WIDTH / 2.0, TOP + PLOT_HEIGHT + 37,
             "text-anchor=\"middle\" fill=\"#59636d\"", c->x_label);
}

/* Draws a line through xy[n], with a marker on each point. */
static void add_line(buf *out, size_t series, const chart_point *xy, size_t n)
{
    size_t pen = series % COUNT_OF(pens);
    buf_printf(out,
               "<g fill=\"%s\"><polyline fill=\"none\" stroke=\"%s\" stroke-width=\"1.8\" "
               "stroke-dasharray=\"%s\" points=\"",
               pens[pen].colour, pens[pen].colour, pens[pen].dashes);
    for (size_t i = 0; i < n; i++)
        buf_printf(out, "%.1f,%.1f ", xy[i].x, xy[i].y);
    buf_add_text(out, "\"/>");
    for (size_t i = 0; i < n; i++)
        buf_printf(out, "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"%g\"/>", xy[i].x, xy[i].y,
                   pens[pen].radius);
    buf_add_text(out, "</g>\n");
}

static void add_panel(buf *out, const chart *c, size_t n_series)
{
    const chart_point *end = c->points.at + c->points.n;
    double right = MOST_STEPS - 1, top = c->least_top;
    for (const chart_point *p = c->points.at; p < end; p++)
        if (is_drawn(p)) {
            right = fmax(right, p->x);
            top = fmax(top, p->y);
        }
    axis x = axis_to(right), y = axis_to(top > 1e-9 ? top : 1);
    add_axes(out, c, x, y);
    for (size_t series = 0; series < n_series; series++) {
        VEC(chart_point) line = {0};
        for (const chart_point *p = c->points.at; p < end; p++)
            if (p->series == series && is_drawn(p))
                vec_push(&line, (chart_point){series, x_at(x, p->x), y_at(y, p->y)});
        add_line(out, series, line.at, line.n);
        vec_free(&line);
    }
}

void charts_write(buf *out, const chart *charts, size_t n_charts, const char *const *names,
                  size_t n_series)
{
    size_t legend = 12 + CEIL_DIV(n_series, 2) * LEGEND_ROW;
    size_t height = legend + CEIL_DIV(n_charts, 2) * PANEL_HEIGHT;
    buf_printf(out,
               "<svg xmlns=\"http://www.w3.org/2000/svg\" role=\"img\" width=\"%d\" height=\"%zu\" "
               "viewBox=\"0 0 %d %zu\" font-family=\"system-ui,sans-serif\" font-size=\"12\" "
               "fill=\"#1c2126\">\n<title>",
               2 * PANEL_WIDTH, height, 2 * PANEL_WIDTH, height);
    for (size_t i = 0; i < n_charts; i++) {
        buf_add_text(out, i ? "; " : "");
        html_text(out, span_of(charts[i].title));
    }
    buf_add_text(out, "</title>\n<rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n");
    for (size_t i = 0; i < n_series; i++) {
        size_t row = i / 2;
        double x = 18 + (double)(i % 2 * PANEL_WIDTH), y = 18 + (double)(row * LEGEND_ROW);
        add_line(out, i, (chart_point[]){{i, x, y}, {i, x + 36, y}}, 2);
        add_text(out, x + 48, y + 4.5, "font-size=\"14\"", names[i]);
    }
    for (size_t i = 0; i < n_charts; i++) {
        buf_printf(out, "<g transform=\"translate(%zu %zu)\">\n", i % 2 * PANEL_WIDTH,
                   legend + i / 2 * PANEL_HEIGHT);
        add_panel(out, &charts[i], n_series);
        buf_add_text(out, "</g>\n");
    }
    buf_add_text(out, "</svg>\n");
}
