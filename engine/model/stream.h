/* Passes over all of a model's safetensors files. Reader threads read and unpack, a file each, and
 * each has another thread to hash what it read if there are cores for that. */
#pragma once

#include "engine/model/file_pass.h"

/* The calling thread runs the sink. `uses` has an entry for each of the files' tensors, by its
 * number. */
status stream_shards(shards *set, const tensor_uses *uses, weight_sink *sink, void *context,
                     diag *err);

/* Gives no pieces, but notes the seals of every tensor. */
status stream_to_seals(shards *set, seals *into, diag *err);
