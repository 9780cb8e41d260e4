/* A model's safetensors files, open, and the tensors that its blocks find in them. */
#pragma once

#include "engine/blocks/tensors.h"
#include "engine/model/families/family.h"
#include "engine/model/folder.h"
#include "engine/model/quantisation.h"

typedef struct weight_files weight_files;

/* Reads the headers of the weights that `folder` lists. Keeps a copy of `folder`, so it goes on
 * borrowing the path and the list. Close *out even after a failure. */
status weight_files_open(const model_folder *folder, const model_family *names, bool pools,
                         const quantisation *schemes, weight_files **out, diag *err);
void weight_files_close(weight_files *set);

/* As weight_source's `describe`. Tensors that are not wanted are ignored. */
status weight_files_fit(weight_files *set, tensor_list *wanted, diag *err);

/* The module that holds a block's tensor, as "model.layers.0.mlp.up_proj". The caller frees it. */
char *weight_files_module(const weight_files *set, const tensor *t);

/* Whether there is an lm_head that may differ from the embedding, which must fit. */
status weight_files_head_differs(const weight_files *set, bool *out, diag *err);

/* As weight_source's `stream`. The first one to end settles the folder's list of digests. */
status weight_files_stream(weight_files *set, weight_sink *sink, void *context, diag *err);

/* As weight_source's `settle`, which settles that list too, and its `stream_some`. */
status weight_files_settle(weight_files *set, const tensor_list *wanted, diag *err);
status weight_files_stream_some(weight_files *set, const tensor_list *wanted, size_t first,
                                size_t n, weight_sink *sink, void *context, diag *err);
