/* Lets any bytes of a model's tensors be read again, and shows that they are those that were
 * hashed.
 *
 * Each tensor is cut into chunks from its own start. The pass that hashes a file notes a tag for
 * each, under a key that only this process has, so whoever can write the file cannot match one. */
#pragma once

#include "engine/model/shards.h"

enum { SEAL_CHUNK_BYTES = 64 << 10 };

typedef struct seals seals;

/* The memory that seals_new takes. That borrows `set`. Free *out even after a failure. */
size_t seals_bytes(const shards *set);
status seals_new(const shards *set, seals **out, diag *err);
void seals_free(seals *s);

/* Notes whole chunks from `offset` in the tensor. Threads may do so at once for different files. */
void seals_note(seals *s, const shard_tensor *t, uint64_t offset, span bytes);

/* The last chunk of which only a part was wanted, so that the next read need not repeat it. */
typedef struct {
    const shard_tensor *tensor; /* NULL where it is empty */
    uint64_t offset;
    char bytes[SEAL_CHUNK_BYTES];
} seal_window;

/* As shards_read, but bytes other than those noted are ERR_UNAVAILABLE. One thread at a time. */
MUST_CHECK status seals_read(seals *s, seal_window *w, const shard_tensor *t, uint64_t offset,
                             void *out, size_t n, diag *err);
