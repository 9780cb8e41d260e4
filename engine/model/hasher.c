#include "engine/model/hasher.h"

#include "base/mem.h"
#include "base/thread.h"

enum { BLOCK_BYTES = 256 << 10, BLOCKS = 8 };

/* Blocks are counted from the stream's start, and block i lies at i % BLOCKS in the ring. The
 * thread owns those from `hashed` to `filled`, and the caller the rest. */
struct hasher {
    sha256_stream *stream;
    char *ring;    /* NULL with no thread */
    size_t within; /* the bytes so far of block `filled` */
    pthread_t thread;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t moved; /* only one of the two can be waiting */
    size_t filled, hashed;
    bool ended;
};

static char *block_at(const hasher *h, size_t i)
{
    return h->ring + i % BLOCKS * BLOCK_BYTES;
}

static void *hash_blocks(void *context)
{
    hasher *h = context;
    pthread_mutex_lock(&h->lock);
    while (h->hashed < h->filled || !h->ended) {
        if (h->hashed == h->filled) {
            pthread_cond_wait(&h->moved, &h->lock);
            continue;
        }
        pthread_mutex_unlock(&h->lock);
        sha256_add(h->stream, block_at(h, h->hashed), BLOCK_BYTES);
        pthread_mutex_lock(&h->lock);
        if (h->filled - ++h->hashed == BLOCKS / 2) /* no sooner, since waking takes time */
            pthread_cond_signal(&h->moved);
    }
    pthread_mutex_unlock(&h->lock);
    return NULL;
}

hasher *hasher_begin(bool apart)
{
    hasher *h = mem_new(1, sizeof *h);
    *h = (hasher){sha256_begin(), apart ? malloc((size_t)BLOCKS * BLOCK_BYTES) : NULL,
                  .lock = PTHREAD_MUTEX_INITIALIZER, .moved = PTHREAD_COND_INITIALIZER};
    if (h->ring && thread_start(&h->thread, NULL, hash_blocks, h) != 0) {
        free(h->ring);
        h->ring = NULL;
    }
    return h;
}

/* Hands the full block over, and waits until there is another. */
static void next_block(hasher *h)
{
    pthread_mutex_lock(&h->lock);
    h->filled++;
    pthread_cond_signal(&h->moved);
    while (h->filled - h->hashed == BLOCKS)
        pthread_cond_wait(&h->moved, &h->lock);
    pthread_mutex_unlock(&h->lock);
    h->within = 0;
}

void hasher_add(hasher *h, const void *bytes, size_t n)
{
    if (!h->ring) {
        sha256_add(h->stream, bytes, n);
        return;
    }
    for (size_t at = 0, step; at < n; at += step) {
        step = MIN(n - at, BLOCK_BYTES - h->within);
        memcpy(block_at(h, h->filled) + h->within, (const char *)bytes + at, step);
        if ((h->within += step) == BLOCK_BYTES)
            next_block(h);
    }
}

digest hasher_end(hasher *h)
{
    if (h->ring) {
        pthread_mutex_lock(&h->lock);
        h->ended = true;
        pthread_cond_signal(&h->moved);
        pthread_mutex_unlock(&h->lock);
        pthread_join(h->thread, NULL);
        sha256_add(h->stream, block_at(h, h->filled), h->within);
    }
    digest d = sha256_end(h->stream);
    free(h->ring);
    free(h);
    return d;
}
