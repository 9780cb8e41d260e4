/* The ends of the list of blocks: the embedding, and the head that turns rows into draws, or pools
 * them. Shares deal out the vocabulary, and the first one alone draws or pools. */
#pragma once

#include "engine/blocks/block.h"

typedef struct {
    norm_weights norm;
    matrix pooler, out;      /* `out` gives the logits or the score */
    matrix embedding;        /* only if the head is not tied */
    matrix parts, positions; /* the added tables */
} head_weights;

/* The head's tensors come first, and then those that only the embedding uses. */
void head_declare(const arch *a, head_weights *w, tensor_list *list);

/* For each row of a step, its row of each table. */
typedef struct {
    const int32_t *tokens, *parts, *places;
    const draw_result *previous; /* as in embed_args */
    int32_t *named;              /* likewise; only where there are shares */
} embedded_rows;

/* In two stages: x = gain * the tokens' rows of the embedding, and then the added tables' rows. */
void embedding_look_up(const arch *a, const head_weights *w, const pass *p,
                       const embedded_rows *rows);
void embedding_finish(const arch *a, const head_weights *w, const pass *p,
                      const embedded_rows *rows);

/* A stage, which makes the logits of the rows `picks`. Only the first share has room for them. */
void head_logits(const arch *a, const head_weights *w, const pass *p, const int32_t *picks,
                 int32_t n, float *logits);
/* Then that share makes the slab's draws. It changes the logits. */
void head_draw(const arch *a, const pass *p, const logit_args *slab, bool logprobs);

/* The prompts that end in one step. */
typedef struct {
    int32_t n_picks, n_prompts;
    const int32_t *picks;    /* the rows that are pooled; NULL for the first so many */
    const row_range *ranges; /* for a mean, each prompt's among the picks; else each has one */
    float *picked;           /* [n_picks][hidden], for a mean to work in */
    float *vectors;          /* [n_prompts][hidden] */
    float *scores;           /* [n_prompts], where the head gives those */
} pooled_rows;

void head_pool(const arch *a, const head_weights *w, const pass *p, const pooled_rows *rows);
