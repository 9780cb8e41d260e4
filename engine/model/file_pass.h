/* Reads one safetensors file in order, hashing every byte, and either cuts its wanted tensors into
 * pieces or seals them all. */
#pragma once

#include "engine/model/pieces.h"
#include "engine/model/seals.h"

/* Lends the buffers that pieces are made in. */
typedef struct {
    void *self;
    /* A buffer of pieces_buffer_bytes; or NULL, with `err` set, to stop the reading. */
    char *(*claim)(void *self, diag *err);
    /* Takes it back, with the piece that it holds, or NULL. */
    void (*take_back)(void *self, char *buffer, const weight_piece *piece);
} piece_buffers;

typedef struct {
    const shards *set;
    const tensor_uses *uses; /* for each of the files' tensors, by its number; or NULL, and then */
    seals *seals;
    piece_buffers buffers;
    bool has_spare_core; /* to hash on */
} file_pass;

/* Sets the file's digest. Threads may read different files at once. */
status file_pass_run(const file_pass *pass, shard *file, diag *err);
