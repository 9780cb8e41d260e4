/* Where a checkpoint keeps each tensor that a block declares. */
#pragma once

#include "engine/blocks/tensors.h"
#include "engine/model/families/family.h"
#include "engine/model/shards.h"

typedef struct {
    char stem[128];
    stored_form form;
    shard_tensor *values; /* the weights, the codes or the bias; NULL if the files lack them */
} stored_place;

/* It is ERR_BAD_MODEL if the files have the tensor in none of the family's ways, or in two. `out`
 * is set even then. */
status stored_place_of(const shards *set, const model_family *f, const tensor *t, stored_place *out,
                       diag *err);
