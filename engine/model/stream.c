#include "engine/model/stream.h"

#include <errno.h>

#include "base/device/cpu.h"
#include "base/thread.h"

enum {
    MAX_READERS = 4,
    SLOTS_PER_READER = 3,
    MAX_SLOTS = MAX_READERS * SLOTS_PER_READER,
};

typedef enum { SLOT_FREE, SLOT_READING, SLOT_READY } slot_state;

typedef struct {
    slot_state state;
    uint64_t order; /* the sink takes the oldest, so that it writes its memory in sequence */
    char *bytes;
    weight_piece piece;
} slot;

typedef struct {
    shards *set;
    file_pass pass;
    size_t n_files, n_slots;

    pthread_mutex_t lock; /* guards all below, but for a slot's contents while it is claimed */
    pthread_cond_t freed, ready;
    slot slots[MAX_SLOTS];
    uint64_t next_order;
    size_t next_file, files_done;
    diag failure; /* the first one stops every thread */
} relay;

static void stop(relay *r, const diag *why)
{
    pthread_mutex_lock(&r->lock);
    if (r->failure.code == OK)
        r->failure = *why;
    pthread_cond_broadcast(&r->freed);
    pthread_cond_broadcast(&r->ready);
    pthread_mutex_unlock(&r->lock);
}

static slot *oldest(relay *r, slot_state state)
{
    slot *found = NULL;
    for (slot *s = r->slots; s < r->slots + r->n_slots; s++)
        if (s->state == state && (!found || s->order < found->order))
            found = s;
    return found;
}

/* Waits for a slot to read into; NULL after a failure. */
static char *claim_free(void *self, diag *err)
{
    relay *r = self;
    slot *found = NULL;
    pthread_mutex_lock(&r->lock);
    while (r->failure.code == OK && !(found = oldest(r, SLOT_FREE)))
        pthread_cond_wait(&r->freed, &r->lock);
    if (found)
        found->state = SLOT_READING;
    else
        *err = r->failure;
    pthread_mutex_unlock(&r->lock);
    return found ? found->bytes : NULL;
}

/* Waits for a piece; NULL at the end, or after a failure. */
static slot *await_ready(relay *r)
{
    slot *found = NULL;
    pthread_mutex_lock(&r->lock);
    while (r->failure.code == OK && !(found = oldest(r, SLOT_READY)) && r->files_done < r->n_files)
        pthread_cond_wait(&r->ready, &r->lock);
    pthread_mutex_unlock(&r->lock);
    return found;
}

static void hand_over(relay *r, slot *s, slot_state state)
{
    pthread_mutex_lock(&r->lock);
    s->state = state;
    s->order = r->next_order++;
    pthread_cond_signal(state == SLOT_READY ? &r->ready : &r->freed);
    pthread_mutex_unlock(&r->lock);
}

static void take_back(void *self, char *buffer, const weight_piece *piece)
{
    relay *r = self;
    slot *s = r->slots;
    while (s->bytes != buffer)
        s++;
    if (piece)
        s->piece = *piece;
    hand_over(r, s, piece ? SLOT_READY : SLOT_FREE);
}

/* Counts the caller's last file as done, if it had one, and gives it the next, or NULL. */
static shard *next_file(relay *r, const shard *last)
{
    pthread_mutex_lock(&r->lock);
    r->files_done += last != NULL;
    shard *next = r->next_file < r->n_files ? &r->set->files.at[r->next_file++] : NULL;
    pthread_cond_signal(&r->ready);
    pthread_mutex_unlock(&r->lock);
    return next;
}

static void *run_reader(void *context)
{
    relay *r = context;
    diag err = {0};
    shard *file = next_file(r, NULL);
    while (file && file_pass_run(&r->pass, file, &err) == OK)
        file = next_file(r, file);
    if (file)
        stop(r, &err);
    return NULL;
}

static void run_sink(relay *r, weight_sink *sink, void *context)
{
    for (slot *s; (s = await_ready(r));) {
        diag err = {0};
        if ((err.code = sink(context, &s->piece, &err)) != OK)
            stop(r, &err);
        hand_over(r, s, SLOT_FREE);
    }
}

/* Takes either `uses` and a sink, or seals. */
static status run(shards *set, const tensor_uses *uses, seals *into, weight_sink *sink,
                  void *context, diag *err)
{
    size_t n_files = set->files.n, cores = (size_t)cpu_usable_cores();
    size_t wanted = MIN(MIN(n_files, MAX_READERS), cores);
    relay r = {.set = set,
               .pass = {set, uses, into, {&r, claim_free, take_back}, cores >= 2 * wanted},
               .n_files = n_files,
               .n_slots = wanted * (uses ? SLOTS_PER_READER : 1),
               .lock = PTHREAD_MUTEX_INITIALIZER,
               .freed = PTHREAD_COND_INITIALIZER,
               .ready = PTHREAD_COND_INITIALIZER};
    size_t slot_bytes = uses ? pieces_buffer_bytes(set, uses) : PIECE_BYTES;
    for (size_t i = 0; i < r.n_slots; i++)
        r.slots[i].bytes = mem_new(slot_bytes, 1);

    pthread_t readers[MAX_READERS];
    size_t started = 0;
    while (started < wanted && !(errno = thread_start(&readers[started], NULL, run_reader, &r)))
        started++;
    if (started && sink)
        run_sink(&r, sink, context);
    if (!started)
        diag_errno(&r.failure, ERR_UNAVAILABLE, "cannot start a thread to read the weights");
    for (size_t i = 0; i < started; i++)
        pthread_join(readers[i], NULL);

    for (size_t i = 0; i < r.n_slots; i++)
        free(r.slots[i].bytes);
    if (r.failure.code != OK)
        *err = r.failure;
    return r.failure.code;
}

status stream_shards(shards *set, const tensor_uses *uses, weight_sink *sink, void *context,
                     diag *err)
{
    return run(set, uses, NULL, sink, context, err);
}

status stream_to_seals(shards *set, seals *into, diag *err)
{
    return run(set, NULL, into, NULL, NULL, err);
}
