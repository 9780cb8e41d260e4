#include "engine/blocks/head.h"

_Static_assert((int)ARCH_MAX_VOCAB <= (int)MAX_LOGITS, "the kernels have room for any row");

void head_declare(const arch *a, head_weights *w, tensor_list *list)
{
    declare_norm(list, &w->norm, "head.norm", a->hidden, a->head.norm.plus_one);
    declare_matrix(list, &w->logits, a->hidden, false, false,
                   PROJECTIONS({a->head.tied ? "embedding" : "head", a->vocab}));
    if (a->head.tied)
        return;
    declare_matrix(list, &w->embedding, a->hidden, false, false,
                   PROJECTIONS({"embedding", a->vocab}));
    list->tensors.at[list->tensors.n - 1].never_multiplied = true;
}

static void multiply(kernel_table *t, float *values, int32_t n_rows, int32_t width, float gain)
{
    if (gain != 1)
        t->scale(t, &(scale_args){n_rows, width, values, values, gain, .accumulate = false});
}

void embedding_run(const arch *a, const head_weights *w, const pass *p, const int32_t *tokens,
                   const draw_result *previous)
{
    kernel_table *t = p->table;
    const matrix *embedding = a->head.tied ? &w->logits : &w->embedding;
    t->embed(t, &(embed_args){embedding, p->rows.n_rows, tokens, previous, .out = p->x});
    multiply(t, p->x, p->rows.n_rows, a->hidden, a->embedding_gain);
}

void head_run(const arch *a, const head_weights *w, const pass *p, const int32_t *picks,
              const logit_args *slab, bool logprobs)
{
    kernel_table *t = p->table;
    int32_t n = slab->n_rows;
    float *logits = (float *)slab->logits;
    t->norm(t,
            &(norm_args){n, a->hidden, p->x, picks, w->norm, a->head.norm.eps, .out = p->normed});
    t->matmul(t, &(matmul_args){&w->logits, n, p->normed, logits, .accumulate = false});
    multiply(t, logits, n, a->vocab, a->head.gain);
    t->hash_rows(t, slab);
    t->sample(t, slab);
    if (logprobs)
        t->logprobs(t, slab);
}
