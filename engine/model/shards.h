/* A model's safetensors files, open, and the names that transformers gives their tensors. */
#pragma once

#include "engine/blocks/tensors.h"
#include "engine/model/families/family.h"
#include "engine/model/folder.h"

typedef struct shard_set shard_set;

/* Reads the headers of the weights that `folder` lists. Keeps a copy of `folder`, so it goes on
 * borrowing the path and the list. Close *out even after a failure. */
status shards_open(const model_folder *folder, const model_family *names, shard_set **out,
                   diag *err);
void shards_close(shard_set *set);

/* The embedding's type, which every matrix must share. */
dtype shards_matrix_type(const shard_set *set);

/* Whether every wanted tensor is there, with the right shape and type. Others are ignored. */
status shards_fit(shard_set *set, const tensor_list *wanted, diag *err);

/* Whether there is an lm_head.weight with other values than the embedding, which must fit. */
status shards_head_differs(const shard_set *set, bool *out, diag *err);

/* As weight_source's `stream`. The first one to end settles the folder's list of digests. */
status shards_stream(shard_set *set, const tensor_list *wanted, weight_sink *sink, void *context,
                     diag *err);

/* Reads one whole tensor as binary32, outside any digest. With `rows` of 0 it is a vector. */
status shards_read(const shard_set *set, const char *name, int32_t rows, int32_t columns,
                   float *out, diag *err);
