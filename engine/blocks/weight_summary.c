#include "engine/blocks/weight_summary.h"

#include <stdio.h>

#include "engine/blocks/weights.h"

typedef struct {
    char words[40];
    double weights;
} format_total;

typedef VEC(weight_format) format_list;

/* A narrow matrix has one group a row, where the wider ones in its format have several. */
static bool is_grouped(const format_list *grouped, const weight_format *f)
{
    vec_foreach (const weight_format, g, grouped)
        if (g->codes == f->codes && g->group == f->group)
            return true;
    return false;
}

static format_total total_of(const format_list *grouped, const tensor *t)
{
    static const char *const plain[] = {
        [DTYPE_BF16] = "bf16", [DTYPE_F16] = "f16", [DTYPE_F32] = "f32"};
    static const char *const codes[] = {
        [CODES_INT4] = "int4", [CODES_INT8] = "int8", [CODES_E2M1] = "fp4", [CODES_E4M3] = "fp8"};
    const weight_format *f = &t->format;
    const char *name = f->codes ? codes[f->codes] : plain[f->type];
    const char *maker = f->scales == SCALES_E8M0 ? "mx" : scales_have_factor(f->scales) ? "nv" : "";
    format_total s = {.weights = (double)t->rows * t->columns};
    if (!f->codes || *maker)
        snprintf(s.words, sizeof s.words, "%s%s", maker, name);
    else if (!is_grouped(grouped, f))
        snprintf(s.words, sizeof s.words, "%s per %s", name, f->banded ? "tensor" : "channel");
    else if (format_is_mapped(f))
        snprintf(s.words, sizeof s.words, "%s in reordered groups", name);
    else
        snprintf(s.words, sizeof s.words, "%s in %s of %d", name, f->banded ? "blocks" : "groups",
                 f->group);
    return s;
}

static int largest_first(const void *a, const void *b)
{
    const format_total *x = a, *y = b;
    return x->weights != y->weights ? (x->weights < y->weights ? 1 : -1)
                                    : strcmp(x->words, y->words);
}

/* A plain embedding or head goes unsaid, since nearly every quantised model has them. */
static void name_formats(const tensor_list *list, weight_summary *out)
{
    format_list grouped = {0};
    vec_foreach (const tensor, t, &list->tensors)
        if (t->format.groups > 1 && !is_grouped(&grouped, &t->format))
            vec_push(&grouped, t->format);
    VEC(format_total) totals = {0};
    vec_foreach (const tensor, t, &list->tensors) {
        if (t->kind != TENSOR_MATRIX || (t->block == NO_BLOCK && !t->format.codes))
            continue;
        format_total s = total_of(&grouped, t);
        size_t i = 0;
        while (i < totals.n && strcmp(totals.at[i].words, s.words) != 0)
            i++;
        if (i < totals.n)
            totals.at[i].weights += s.weights;
        else
            vec_push(&totals, s);
    }
    vec_free(&grouped);
    if (!totals.n)
        return;
    qsort(totals.at, totals.n, sizeof *totals.at, largest_first);
    if (totals.n == 1)
        snprintf(out->format, sizeof out->format, "%s", totals.at[0].words);
    else
        snprintf(out->format, sizeof out->format, "%s, with some %s%s", totals.at[0].words,
                 totals.at[1].words, totals.n > 2 ? " and others" : "");
    vec_free(&totals);
}

static double row_bytes(const matrix *m)
{
    const weight_format *f = &m->format;
    double scales = (double)f->groups * (double)(scale_size(f->scales) + f->zeros);
    return (double)value_row_bytes(f, m->inputs) + scales / (f->banded ? BAND_ROWS : 1);
}

status weights_summarise(const arch *a, const weight_source *source, const profile *p,
                         weight_summary *out, diag *err)
{
    *out = (weight_summary){0};
    model_weights *w = weights_declare(a);
    status s = weights_describe(w, source, p, err);
    if (s == OK) {
        name_formats(&w->list, out);
        vec_foreach (const tensor, t, &w->list.tensors) {
            if (t->kind != TENSOR_MATRIX || t->never_multiplied)
                continue;
            double bytes = t->rows * row_bytes(t->matrix);
            out->step_bytes += bytes;
            out->expert_bytes += t->matrix->count ? bytes : 0;
        }
    }
    weights_free(w);
    return s;
}
