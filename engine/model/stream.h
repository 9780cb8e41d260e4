/* Streams safetensors files to a sink. Reader threads read and hash, a file each, while the
 * calling thread runs the sink on the very buffers that were hashed. */
#pragma once

#include "engine/model/folder.h"
#include "engine/model/safetensors.h"
#include "engine/model/weights.h"

/* One open file. */
typedef struct {
    char *name;
    int fd;
    buf head; /* all that comes before the tensors' bytes, as it was parsed */
    stored_tensors tensors;
    weight_shape *uses; /* for each tensor; one with no rows is only hashed */
    digest sha256;      /* set by stream_shards */
} shard;

status stream_shards(const model_folder *folder, shard *shards, size_t n_shards, weight_sink *sink,
                     void *context, diag *err);
