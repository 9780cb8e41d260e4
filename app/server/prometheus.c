#include "app/server/prometheus.h"

#include "base/mem.h"
#include "base/number.h"
#include "base/utf8.h"

typedef struct {
    char *labels; /* as they are written */
    double sum;
    double *buckets; /* a histogram's; the last is its count */
} series;

typedef VEC(series) series_list; /* in order of labels */

struct registry {
    const metric_family *families;
    size_t n;
    series_list *lists;
};

registry *registry_new(const metric_family *families, size_t n)
{
    registry *r = mem_new(1, sizeof *r);
    *r = (registry){families, n, mem_new(n, sizeof *r->lists)};
    return r;
}

void metric_clear(registry *r, size_t family)
{
    series_list *list = &r->lists[family];
    for (size_t i = 0; i < list->n; i++) {
        free(list->at[i].labels);
        free(list->at[i].buckets);
    }
    vec_free(list);
}

void registry_free(registry *r)
{
    if (!r)
        return;
    for (size_t i = 0; i < r->n; i++)
        metric_clear(r, i);
    free(r->lists);
    free(r);
}

static void add_label(buf *out, const char *name, const char *value)
{
    buf text = {0};
    utf8_add_lossy(&text, span_of(value), true);
    buf_printf(out, "%s%s=\"", out->n ? "," : "", name);
    for (size_t i = 0; i < text.n; i++) {
        if (strchr("\\\"\n", text.at[i]))
            buf_add_char(out, '\\');
        buf_add_char(out, text.at[i] == '\n' ? 'n' : text.at[i]);
    }
    buf_add_char(out, '"');
    buf_free(&text);
}

/* NULL if it would be new, and `may_add` is false. */
static series *find_series(series_list *list, const char *labels, bool may_add)
{
    size_t low = 0, high = list->n;
    while (low < high) {
        size_t middle = (low + high) / 2;
        int order = strcmp(labels, list->at[middle].labels);
        if (order == 0)
            return &list->at[middle];
        if (order < 0)
            high = middle;
        else
            low = middle + 1;
    }
    if (!may_add)
        return NULL;
    vec_reserve(list, list->n + 1);
    memmove(list->at + low + 1, list->at + low, (list->n++ - low) * sizeof *list->at);
    list->at[low] = (series){.labels = str_copy(labels)};
    return &list->at[low];
}

void metric_add(meter to, size_t family, const char *first, const char *second, double value)
{
    registry *r = to.registry;
    const metric_family *f = &r->families[family];
    series_list *list = &r->lists[family];
    buf labels = {0};
    add_label(&labels, "model_name", to.model_name ? to.model_name : "");
    if (f->labels[0])
        add_label(&labels, f->labels[0], first);
    if (f->labels[1])
        add_label(&labels, f->labels[1], second);
    series *s = find_series(list, labels.at, list->n < METRIC_MAX_SERIES);
    if (!s)
        s = find_series(list, "overflow=\"true\"", true);
    buf_free(&labels);

    s->sum += value;
    if (f->kind != METRIC_HISTOGRAM)
        return;
    if (!s->buckets)
        s->buckets = mem_new(METRIC_MAX_BUCKETS + 1, sizeof *s->buckets);
    for (size_t i = 0; f->bounds[i] > 0; i++)
        s->buckets[i] += value <= f->bounds[i];
    s->buckets[METRIC_MAX_BUCKETS]++;
}

static void end_sample(buf *out, double value)
{
    buf_add_text(out, "} ");
    number_format(out, value);
    buf_add_char(out, '\n');
}

static void write_histogram(const metric_family *f, const series *s, buf *out)
{
    double count = s->buckets[METRIC_MAX_BUCKETS];
    for (size_t i = 0; f->bounds[i] > 0; i++) {
        buf_printf(out, "%s_bucket{%s,le=\"", f->name, s->labels);
        number_format(out, f->bounds[i]);
        buf_add_char(out, '"');
        end_sample(out, s->buckets[i]);
    }
    buf_printf(out, "%s_bucket{%s,le=\"+Inf\"", f->name, s->labels);
    end_sample(out, count);
    buf_printf(out, "%s_count{%s", f->name, s->labels);
    end_sample(out, count);
}

void registry_write(const registry *r, buf *out)
{
    static const char *const kinds[] = {"counter", "gauge", "histogram"};
    for (size_t i = 0; i < r->n; i++) {
        const metric_family *f = &r->families[i];
        bool is_histogram = f->kind == METRIC_HISTOGRAM;
        buf_printf(out, "# HELP %s %s\n# TYPE %s %s\n", f->name, f->help, f->name, kinds[f->kind]);
        for (size_t j = 0; j < r->lists[i].n; j++) {
            const series *s = &r->lists[i].at[j];
            if (is_histogram)
                write_histogram(f, s, out);
            buf_printf(out, "%s%s{%s", f->name, is_histogram ? "_sum" : "", s->labels);
            end_sample(out, s->sum);
        }
    }
}
