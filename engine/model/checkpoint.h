/* A model's safetensors files, open, and the names that transformers gives their tensors. */
#pragma once

#include "engine/model/folder.h"
#include "engine/model/weights.h"

typedef struct checkpoint checkpoint;

/* Reads the headers of the weights that `folder` lists. Keeps a copy of `folder`, so it goes on
 * borrowing the path and the list. Close *out even after a failure. */
status checkpoint_open(const model_folder *folder, checkpoint **out, diag *err);
void checkpoint_close(checkpoint *c);

/* The embedding's type, which every matrix must share. */
dtype checkpoint_matrix_type(const checkpoint *c);

/* Whether every tensor of `a` is there, with the right shape and type. Others are ignored. */
status checkpoint_fit(checkpoint *c, const arch *a, diag *err);

/* As weight_source's `stream`. The first one to end settles the folder's list of digests. */
status checkpoint_stream(checkpoint *c, const arch *a, weight_sink *sink, void *context, diag *err);
