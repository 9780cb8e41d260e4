#include "engine/blocks/weights.h"

const block_kind *block_kind_of(const block_spec *b)
{
    static const block_kind *const kinds[BLOCK_TYPES] = {[BLOCK_ATTENTION] = &attention_block,
                                                         [BLOCK_MLP] = &mlp_block,
                                                         [BLOCK_DELTA_NET] = &delta_net_block,
                                                         [BLOCK_EXPERTS] = &experts_block};
    return kinds[b->type];
}

/* Of the list from `start`, where the whole model's has `left_out` more before that. Returns how
 * many more it has afterwards. */
static size_t keep_own(tensor_list *list, size_t start, size_t left_out)
{
    size_t end = list->tensors.n;
    list->tensors.n = start;
    for (size_t i = start; i < end; i++) {
        list->tensors.at[i].origin = i + left_out;
        if (!tensor_is_others(&list->tensors.at[i]))
            list->tensors.at[list->tensors.n++] = list->tensors.at[i];
    }
    return left_out + end - list->tensors.n;
}

model_weights *weights_declare_share(const arch *a, model_share s)
{
    model_weights *w = mem_new(1, sizeof *w);
    size_t left_out = 0;
    w->list.share = s;
    for (size_t i = 0; i < a->blocks.n; i++) {
        const block_kind *kind = block_kind_of(arch_block(a, i));
        vec_push(&w->blocks, mem_new(1, kind->weights_size));
        vec_push(&w->first_tensors, w->list.tensors.n);
        w->list.block = (int32_t)i;
        kind->declare(arch_block(a, i), a->hidden, w->blocks.at[i], &w->list);
        left_out = keep_own(&w->list, w->first_tensors.at[i], left_out);
    }
    size_t start = w->list.tensors.n;
    w->list.block = NO_BLOCK;
    head_declare(a, &w->head, &w->list);
    keep_own(&w->list, start, left_out);
    return w;
}

model_weights *weights_declare(const arch *a)
{
    return weights_declare_share(a, WHOLE_MODEL);
}

status weights_describe(model_weights *w, const weight_source *source, const profile *p, diag *err)
{
    TRY(source->describe(source->self, &w->list, err));
    formats_choose(&w->list, p);
    return OK;
}

void weights_free(model_weights *w)
{
    if (!w)
        return;
    vec_foreach (void *, weights, &w->blocks)
        free(*weights);
    vec_free(&w->blocks);
    vec_free(&w->first_tensors);
    vec_free(&w->list.tensors);
    free(w);
}

status weights_survey(const arch *a, const weight_source *source, const profile *p,
                      format_survey *out, diag *err)
{
    model_weights *w = weights_declare(a);
    status s = weights_describe(w, source, p, err);
    if (s == OK)
        *out = formats_survey(&w->list);
    weights_free(w);
    return s;
}
