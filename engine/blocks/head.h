/* The ends of the list of blocks: the embedding, and the head that turns rows into draws. */
#pragma once

#include "engine/blocks/block.h"

typedef struct {
    float *norm;
    matrix logits, embedding; /* the second only if the head is not tied */
} head_weights;

void head_declare(const arch *a, head_weights *w, tensor_list *list);

/* x = gain * the tokens' rows of the embedding. `previous` is as in embed_args. */
void embedding_run(const arch *a, const head_weights *w, const pass *p, const int32_t *tokens,
                   const draw_result *previous);

/* Makes the draws of `slab`, one from each of the rows `picks`. It writes the slab's logits. */
void head_run(const arch *a, const head_weights *w, const pass *p, const int32_t *picks,
              const logit_args *slab, bool logprobs);
