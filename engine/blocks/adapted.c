#include "engine/blocks/adapted.h"

int32_t adapted_place_of(const adapted_matrix *m, const char *name)
{
    int32_t p = 0;
    while (p < m->with.n_projections && strcmp(m->names[p], name) != 0)
        p++;
    return p;
}

static const adapted_matrix *find(const pass_adapters *p, const matrix *declared)
{
    for (size_t i = 0; i < p->n_matrices; i++)
        if (p->matrices[i].declared == declared)
            return &p->matrices[i];
    return NULL;
}

/* What the matmul would end with, a gate or a sum, follows the adapters as an entry of its own.
 * That has the same bits, so a row without an adapter cannot tell. */
void adapted_matmul(kernel_table *t, const pass_adapters *p, int32_t first_row, matmul_args a)
{
    const matrix *w = a.weights;
    const adapted_matrix *m = find(p, w);
    if (!m || (!p->of_rows && !w->gated)) {
        t->matmul(t, &a);
        return;
    }
    float *y = w->gated || a.accumulate ? p->products : a.out;
    t->matmul(t,
              &(matmul_args){w->gated ? &m->stacked : w, a.n_rows, a.in, y, .accumulate = false});
    if (p->of_rows)
        t->adapt(t, &(adapt_args){&m->with, a.n_rows, p->of_rows + first_row, a.in, y, p->work});
    if (w->gated)
        t->activate(t, &(activate_args){a.n_rows, w->outputs, ACTIVATION_GATE, y, a.out, w->rule});
    else if (a.accumulate)
        t->scale(t, &(scale_args){a.n_rows, w->outputs, y, a.out, .gain = 1, .accumulate = true});
}
