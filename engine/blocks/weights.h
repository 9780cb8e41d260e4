/* A model's weights, as its blocks declare them and a source describes them. weight_part.h loads
 * them. */
#pragma once

#include "engine/blocks/formats.h"
#include "engine/blocks/head.h"

const block_kind *block_kind_of(const block_spec *b);

typedef struct {
    VEC(void *) blocks;        /* each one's own struct */
    VEC(size_t) first_tensors; /* each one's, in the list */
    head_weights head;
    tensor_list list;
} model_weights;

/* Needs no device, so the list can be held against a checkpoint first. */
model_weights *weights_declare(const arch *a);
/* Only the tensors that the share holds, for weight_shares.h to describe and to load. */
model_weights *weights_declare_share(const arch *a, model_share s);
/* Gives the tensors the source's formats, and the matrices theirs under `p`, which may be NULL. */
status weights_describe(model_weights *w, const weight_source *source, const profile *p, diag *err);
void weights_free(model_weights *w);

/* The formats that loading would give the matrices under `p`, which may be NULL. */
status weights_survey(const arch *a, const weight_source *source, const profile *p,
                      format_survey *out, diag *err);
