#include "engine/blocks/head.h"

_Static_assert((int)ARCH_MAX_VOCAB <= (int)MAX_LOGITS, "the kernels have room for any row");

static void declare_table(tensor_list *list, matrix *out, int32_t hidden, projection rows)
{
    if (!rows.outputs)
        return;
    declare_matrix(list, out, hidden, false, false, &rows, 1);
    list->tensors.at[list->tensors.n - 1].never_multiplied = true;
}

void head_declare(const arch *a, head_weights *w, tensor_list *list)
{
    const head_spec *h = &a->head;
    declare_row_norm(list, &w->norm, "head.norm", a->hidden, h->norm);
    if (h->pooler)
        declare_matrix(list, &w->pooler, a->hidden, false, h->bias,
                       PROJECTIONS({"head.pooler", .outputs = a->hidden}));
    if (h->type == HEAD_SCORE)
        declare_matrix(list, &w->out, a->hidden, false, h->bias,
                       PROJECTIONS({"head.score", .outputs = 1}));
    if (h->type == HEAD_LOGITS)
        declare_matrix(list, &w->out, a->hidden, false, false,
                       PROJECTIONS(own_columns(list, h->tied ? "embedding" : "head", a->vocab)));
    if (!h->tied)
        declare_table(list, &w->embedding, a->hidden, own_columns(list, "embedding", a->vocab));
    declare_table(list, &w->parts, a->hidden,
                  (projection){"embedding.parts", .outputs = a->added.parts});
    declare_table(list, &w->positions, a->hidden,
                  (projection){"embedding.positions", .outputs = a->added.positions});
}

static void multiply(kernel_table *t, float *values, int32_t n_rows, int32_t width, float gain,
                     float cap)
{
    if (gain != 1 || cap != 0)
        t->scale(t, &(scale_args){n_rows, width, values, values, gain, .cap = cap});
}

void embedding_look_up(const arch *a, const head_weights *w, const pass *p,
                       const embedded_rows *rows)
{
    int32_t n = p->rows.n_rows;
    row_range held = share_of_columns(p->share, a->vocab);
    float *out = pass_gather_keyed(p, p->x, (keyed_rows){n, 1, rows->named, 1, 0, held.first});
    p->table->embed(p->table,
                    &(embed_args){a->head.tied ? &w->out : &w->embedding, n, rows->tokens,
                                  rows->previous, out, .held = held, .named = rows->named});
}

void embedding_finish(const arch *a, const head_weights *w, const pass *p,
                      const embedded_rows *rows)
{
    kernel_table *t = p->table;
    int32_t n = p->rows.n_rows;
    multiply(t, p->x, n, a->hidden, a->embedding_gain, 0);
    if (a->added.parts)
        t->embed(t, &(embed_args){&w->parts, n, rows->parts, .out = p->x, .accumulate = true});
    if (a->added.positions)
        t->embed(t, &(embed_args){&w->positions, n, rows->places, .out = p->x, .accumulate = true});
}

void head_logits(const arch *a, const head_weights *w, const pass *p, const int32_t *picks,
                 int32_t n, float *logits)
{
    kernel_table *t = p->table;
    float *out = pass_gather_values(p, logits, n, w->out.outputs);
    t->norm(t, &(norm_args){n, a->hidden, p->x, picks, w->norm.weight, a->head.norm.eps,
                            .out = p->normed});
    t->matmul(t, &(matmul_args){&w->out, n, p->normed, out, .accumulate = false});
}

void head_draw(const arch *a, const pass *p, const logit_args *slab, bool logprobs)
{
    kernel_table *t = p->table;
    multiply(t, (float *)slab->logits, slab->n_rows, a->vocab, a->head.gain, a->head.cap);
    t->hash_rows(t, slab);
    t->sample(t, slab);
    if (logprobs)
        t->logprobs(t, slab);
}

/* out = W f(vectors) */
static void project(const pass *p, const pooled_rows *rows, activation f, const matrix *w,
                    float *out)
{
    kernel_table *t = p->table;
    t->activate(t,
                &(activate_args){rows->n_prompts, p->hidden, f, rows->vectors, .out = p->normed});
    t->matmul(t, &(matmul_args){w, rows->n_prompts, p->normed, out, .accumulate = false});
}

void head_pool(const arch *a, const head_weights *w, const pass *p, const pooled_rows *rows)
{
    kernel_table *t = p->table;
    const head_spec *h = &a->head;
    bool mean = h->pooling == POOL_MEAN;
    t->norm(t,
            &(norm_args){rows->n_picks, a->hidden, p->x, rows->picks, w->norm.weight, h->norm.eps,
                         .bias = w->norm.bias, .plain = mean ? rows->picked : rows->vectors});
    if (mean)
        t->pool(
            t, &(pool_args){rows->n_prompts, a->hidden, rows->ranges, rows->picked, rows->vectors});
    if (h->pooler)
        project(p, rows, ACTIVATION_NONE, &w->pooler, rows->vectors);
    if (h->type == HEAD_SCORE)
        project(p, rows, h->pooler ? ACTIVATION_TANH : ACTIVATION_NONE, &w->out, rows->scores);
}
