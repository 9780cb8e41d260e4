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

/* Whether the files hold only what lies under the family's root, and name it without that. */
bool stored_is_bare(const shards *set, const model_family *f);

typedef struct {
    const model_family *family;
    const char *root, *head_root; /* the second comes before names that lie outside the first */
} stored_naming;

/* Only a model that pools may be bare. */
stored_naming stored_naming_of(const shards *set, const model_family *f, bool pools);

/* It is ERR_BAD_MODEL if the files have the tensor in none of the family's ways, or in two. `out`
 * is set even then. `block` is the tensor's, or for the head's the count of blocks. */
status stored_place_of(const shards *set, stored_naming naming, const tensor *t, int32_t block,
                       stored_place *out, diag *err);
