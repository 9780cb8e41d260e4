#include "app/report/chart.h"

#include <math.h>

#include "app/report/html.h"
#include "base/utf8.h"

enum {
    PANEL_WIDTH = 420,
    LEFT = 56,
    PLOT_WIDTH = PANEL_WIDTH - LEFT - 24,
    TITLE_HEIGHT = 38,
    ROW_HEIGHT = 20, /* of a name */
    PLOT_HEIGHT = 160,
    STRIP_HEIGHT = 44,
    GAP = 11,
    X_AXIS_HEIGHT = 52,
    LETTER_WIDTH = 7, /* a little over the mean */
    MOST_STEPS = 6,
};

/* Okabe and Ito's colours, which most colour-blind readers can tell apart. Dashes and shrinking
 * markers keep series visible where they coincide. */
static const struct {
    const char *colour, *dashes;
    double radius;
} pens[] = {
    {"#1a85c7", "none", 3},      {"#d55e00", "6 3", 2},   {"#009e73", "2 3", 2},
    {"#cc79a7", "9 3 2 3", 1.8}, {"#e69f00", "4 4", 1.5}, {"#56b4e9", "12 4", 1.5},
    {"#8a949e", "1 3", 1.5},
};

/* :root matches only where the image is a file, so a light page keeps a light chart. */
static const char style[] = "<style>@media(prefers-color-scheme:dark){svg:root{color:#e6edf3}"
                            "svg:root>rect{fill:#0d1117}}</style>\n";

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

/* Where some series are drawn. */
typedef struct {
    axis x, y;
    int bottom, height;
} plot;

static chart_point place_in(const plot *p, chart_point value)
{
    return (chart_point){LEFT + value.x / p->x.step / p->x.steps * PLOT_WIDTH,
                         p->bottom - value.y / p->y.step / p->y.steps * p->height};
}

static bool is_drawn(chart_point p)
{
    return isfinite(p.x) && isfinite(p.y);
}

static plot plot_for(const chart *c)
{
    chart_point far = {MOST_STEPS - 1, 0};
    vec_foreach (const chart_series, s, &c->series)
        vec_foreach (const chart_point, p, &s->points)
            if (is_drawn(*p))
                far = (chart_point){fmax(far.x, p->x), fmax(far.y, p->y)};
    return (plot){axis_to(far.x), c->shares ? (axis){1, 1} : axis_to(far.y > 1e-9 ? far.y : 1),
                  .height = c->shares ? STRIP_HEIGHT : PLOT_HEIGHT};
}

/* ---- Marks ---- */

static void add_text(buf *out, double x, double y, const char *attributes, const char *text)
{
    buf_printf(out, "<text x=\"%.1f\" y=\"%.1f\" %s>", x, y, attributes);
    html_text(out, span_of(text));
    buf_add_text(out, "</text>\n");
}

static void add_number(buf *out, chart_point at, const char *anchor, double value, const char *unit)
{
    buf_printf(out, "<text x=\"%.1f\" y=\"%.1f\" text-anchor=\"%s\" opacity=\".7\">%g%s</text>\n",
               at.x, at.y, anchor, value, unit);
}

static void add_grid(buf *out, const plot *p, bool shares)
{
    for (int i = 0; i <= p->y.steps; i++) {
        double value = i * p->y.step, level = place_in(p, (chart_point){0, value}).y;
        buf_printf(out, "<path d=\"M%d %.1fh%d\" stroke=\"currentColor\" opacity=\"%s\"/>\n", LEFT,
                   level, PLOT_WIDTH, i ? ".14" : ".45");
        add_number(out, (chart_point){LEFT - 9, level + 4}, "end", shares ? 100 * value : value,
                   shares ? "%" : "");
    }
}

static void add_x_axis(buf *out, const plot *p, const char *label)
{
    for (int i = 0; i <= p->x.steps; i++) {
        chart_point at = place_in(p, (chart_point){i * p->x.step, 0});
        add_number(out, (chart_point){at.x, at.y + 19}, "middle", i * p->x.step, "");
    }
    add_text(out, LEFT + PLOT_WIDTH / 2.0, p->bottom + 36, "text-anchor=\"middle\" opacity=\".7\"",
             label);
}

static void add_points(buf *out, const chart_point *xy, size_t n)
{
    for (size_t i = 0; i < n; i++)
        buf_printf(out, "%.1f,%.1f ", xy[i].x, xy[i].y);
}

/* A line through xy[n], with a marker on each point. */
static void add_line(buf *out, size_t series, bool dashed, const chart_point *xy, size_t n)
{
    size_t pen = series % COUNT_OF(pens);
    buf_printf(out,
               "<g fill=\"%s\"><polyline fill=\"none\" stroke=\"%s\" stroke-width=\"1.8\" "
               "stroke-dasharray=\"%s\" points=\"",
               pens[pen].colour, pens[pen].colour, dashed ? pens[pen].dashes : "none");
    add_points(out, xy, n);
    buf_add_text(out, "\"/>");
    for (size_t i = 0; i < n; i++)
        buf_printf(out, "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"%g\"/>", xy[i].x, xy[i].y,
                   dashed ? pens[pen].radius : 2.2);
    buf_add_text(out, "</g>\n");
}

static void add_series(buf *out, const chart *c, size_t series, const plot *p)
{
    const chart_series *s = &c->series.at[series];
    VEC(chart_point) line = {0};
    for (size_t i = 0; i < s->points.n; i++)
        if (is_drawn(s->points.at[i]))
            vec_push(&line, place_in(p, s->points.at[i]));
    if (c->shares && line.n) {
        buf_printf(out, "<polygon fill=\"%s\" opacity=\".25\" points=\"",
                   pens[series % COUNT_OF(pens)].colour);
        add_points(out, line.at, line.n);
        add_points(out,
                   (chart_point[]){{line.at[line.n - 1].x, p->bottom}, {line.at->x, p->bottom}}, 2);
        buf_add_text(out, "\"/>");
    }
    add_line(out, series, !c->shares, line.at, line.n);
    vec_free(&line);
}

/* Cut to fit `room`. The caller frees it. */
static char *fitted(const char *name, int room)
{
    size_t most = (size_t)MAX(room / LETTER_WIDTH, 1);
    return strlen(name) <= most ? str_copy(name)
                                : str_format("%.*s…", (int)utf8_valid_prefix(name, most - 1), name);
}

/* ---- Panels ---- */

static void add_strips(buf *out, const chart *c, plot *p)
{
    for (size_t i = 0; i < c->series.n; i++) {
        const chart_series *s = &c->series.at[i];
        int top = i ? p->bottom + 2 * GAP : TITLE_HEIGHT;
        char *name = fitted(s->name, PLOT_WIDTH - GAP - LETTER_WIDTH * (int)strlen(s->note));
        add_text(out, LEFT, top + GAP, "font-weight=\"600\"", name);
        add_text(out, LEFT + PLOT_WIDTH, top + GAP, "text-anchor=\"end\"", s->note);
        free(name);
        p->bottom = top + ROW_HEIGHT + p->height;
        add_grid(out, p, true);
        add_series(out, c, i, p);
    }
}

/* Returns where it ends. */
static int add_legend(buf *out, const chart *c)
{
    enum { KEY = 20, KEY_ROOM = KEY + 8, MARGIN = 16 };
    int x = MARGIN, y = TITLE_HEIGHT + GAP / 2;
    for (size_t i = 0; i < c->series.n; i++) {
        char *name = fitted(c->series.at[i].name, PANEL_WIDTH - 2 * MARGIN - KEY_ROOM);
        int width = KEY_ROOM + LETTER_WIDTH * (int)strlen(name);
        if (x + width > PANEL_WIDTH - MARGIN) {
            x = MARGIN;
            y += ROW_HEIGHT;
        }
        add_line(out, i, true, (chart_point[]){{x, y}, {x + KEY, y}}, 2);
        add_text(out, x + KEY_ROOM, y + 4, "", name);
        x += width + MARGIN;
        free(name);
    }
    return y + ROW_HEIGHT;
}

/* Returns its height. */
static int add_panel(buf *out, const chart *c)
{
    plot p = plot_for(c);
    add_text(out, 14, 26, "font-weight=\"600\" font-size=\"15\"", c->title);
    if (c->shares) {
        add_strips(out, c, &p);
    } else {
        p.bottom = add_legend(out, c) + p.height;
        add_grid(out, &p, false);
        for (size_t i = 0; i < c->series.n; i++)
            add_series(out, c, i, &p);
    }
    add_x_axis(out, &p, c->x_label);
    return p.bottom + X_AXIS_HEIGHT;
}

void charts_write(buf *out, const chart *charts, size_t n)
{
    buf panels = {0};
    int width = (n > 1 ? 2 : 1) * PANEL_WIDTH, height = 0;
    for (int i = 0, top = 0; i < (int)n; i++) {
        top = i % 2 ? top : height;
        buf_printf(&panels, "<g transform=\"translate(%d %d)\">\n", i % 2 * PANEL_WIDTH, top);
        int bottom = top + add_panel(&panels, &charts[i]);
        height = MAX(height, bottom);
        buf_add_text(&panels, "</g>\n");
    }
    buf_printf(out,
               "<svg xmlns=\"http://www.w3.org/2000/svg\" role=\"img\" width=\"%d\" height=\"%d\" "
               "viewBox=\"0 0 %d %d\" font-family=\"system-ui,sans-serif\" font-size=\"12\" "
               "color=\"#1c2126\" fill=\"currentColor\">\n<title>",
               width, height, width, height);
    for (size_t i = 0; i < n; i++) {
        buf_add_text(out, i ? "; " : "");
        html_text(out, span_of(charts[i].title));
    }
    buf_printf(out, "</title>\n%s<rect width=\"100%%\" height=\"100%%\" rx=\"6\" fill=\"#fff\"/>\n",
               style);
    buf_add_span(out, buf_span(&panels));
    buf_add_text(out, "</svg>\n");
    buf_free(&panels);
}

void chart_free(chart *c)
{
    for (size_t i = 0; i < c->series.n; i++)
        vec_free(&c->series.at[i].points);
    vec_free(&c->series);
}
