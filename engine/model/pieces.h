/* Makes the pieces that a sink takes from a module's stored bytes, however those are read. */
#pragma once

#include "engine/blocks/tensors.h"
#include "engine/model/unpack.h"

enum { PIECE_BYTES = 512 << 10 }; /* small enough to stay in cache from the read to the sink */

/* The tensors that a stored one holds, one after another. With none, it is only hashed. */
typedef struct {
    tensor *at;
    size_t n;
    module module;  /* of which it is the values */
    bool is_pinned; /* ranges are read by `module`, so it must stay as it is */
} tensor_uses;

/* The most rows in a piece of this tensor. */
int32_t piece_rows(const tensor *use);
/* A buffer for any piece. `uses` has an entry for each of the files' tensors, by its number. */
size_t pieces_buffer_bytes(const shards *set, const tensor_uses *uses);

typedef struct {
    const shards *set;
    const module *module;
    void *self;
    /* Reads the tensor of the module's values. */
    status (*read)(void *self, uint64_t offset, void *out, size_t n, diag *err);
    companions companions;
    char *transposed; /* all its rows of codes, where they do not lie in order */
    char *slab;       /* room for one, where the module has them */
    size_t slab_end;  /* the row after those that it holds; 0 while it holds none */
} piece_source;

/* The memory that pieces_transpose needs, for `transposed` and for `strip`. */
size_t pieces_transposed_bytes(const module *m);
size_t pieces_strip_bytes(const module *m);
/* Fills `transposed`, reading in order. */
status pieces_transpose(const piece_source *from, void *strip, diag *err);

size_t pieces_slab_bytes(const module *m);

/* How far the next tensor of the module lies from this one: in rows, or in a vector's values. */
static inline size_t piece_stride(const module *m, const tensor *use)
{
    return m->order.repeated ? 0 : (size_t)(m->rows ? use->rows : use->columns);
}

/* Gives the piece its rows, which are the module's from `first`, as piece_stride counts.
 * `companions` must cover them. */
status piece_fill(piece_source *from, size_t first, char *buffer, weight_piece *p, diag *err);
