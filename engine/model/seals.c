#include "engine/model/seals.h"

#include <assert.h>

struct seals {
    const shards *set;
    mac_key **keys; /* for each file */
    size_t *first;  /* for each tensor, by its number: the place of its first tag */
    mac_tag *tags;
};

static uint64_t size_of(const shard_tensor *t)
{
    return t->stored->end - t->stored->begin;
}

/* Sets `first` too, unless it is NULL. */
static size_t count_tags(const shards *set, size_t *first)
{
    size_t n = 0;
    vec_foreach (const shard, file, &set->files) {
        for (const shard_tensor *t = file->tensors; t < file->tensors + file->stored.n; t++) {
            if (first)
                first[t->number] = n;
            n += CEIL_DIV(size_of(t), SEAL_CHUNK_BYTES);
        }
    }
    return n;
}

size_t seals_bytes(const shards *set)
{
    return count_tags(set, NULL) * sizeof(mac_tag) + set->by_name.n * sizeof(size_t);
}

status seals_new(const shards *set, seals **out, diag *err)
{
    seals *s = *out = mem_new(1, sizeof *s);
    s->set = set;
    s->keys = mem_new(set->files.n, sizeof *s->keys);
    for (size_t i = 0; i < set->files.n; i++)
        s->keys[i] = mac_key_new();
    s->first = mem_new(set->by_name.n, sizeof *s->first);
    if (!(s->tags = calloc(count_tags(set, s->first) + 1, sizeof *s->tags)))
        return diag_set(err, ERR_UNAVAILABLE, "there is no memory to check %s", set->folder.path);
    return OK;
}

void seals_free(seals *s)
{
    if (!s)
        return;
    for (size_t i = 0; i < s->set->files.n; i++)
        mac_key_free(s->keys[i]);
    free(s->keys);
    free(s->first);
    free(s->tags);
    free(s);
}

static size_t place_of(const seals *s, const shard_tensor *t, uint64_t offset)
{
    return s->first[t->number] + offset / SEAL_CHUNK_BYTES;
}

/* Of the first chunk in `bytes`. */
static mac_tag tag_of(seals *s, const shard_tensor *t, size_t place, const char *bytes, size_t n)
{
    return mac_of(s->keys[t->file - s->set->files.at], place,
                  (span){bytes, MIN(n, SEAL_CHUNK_BYTES)});
}

void seals_note(seals *s, const shard_tensor *t, uint64_t offset, span bytes)
{
    size_t place = place_of(s, t, offset);
    for (size_t at = 0; at < bytes.n; at += SEAL_CHUNK_BYTES, place++)
        s->tags[place] = tag_of(s, t, place, bytes.at + at, bytes.n - at);
}

static status read_chunks(seals *s, const shard_tensor *t, uint64_t offset, char *out, size_t n,
                          diag *err)
{
    if (shards_read(s->set, t, offset, out, n, err) != OK)
        return err->code = ERR_UNAVAILABLE; /* even if it is cut short: it was whole before */
    size_t place = place_of(s, t, offset);
    for (size_t at = 0; at < n; at += SEAL_CHUNK_BYTES, place++)
        if (!mac_equal(tag_of(s, t, place, out + at, n - at), s->tags[place]))
            return diag_set(err, ERR_UNAVAILABLE,
                            "%s/%s has changed since its digest was taken, in tensor %s",
                            s->set->folder.path, t->file->name, t->stored->name);
    return OK;
}

static status move_window(seals *s, seal_window *w, const shard_tensor *t, uint64_t offset,
                          diag *err)
{
    if (w->tensor == t && w->offset == offset)
        return OK;
    w->tensor = NULL;
    TRY(read_chunks(s, t, offset, w->bytes, MIN(size_of(t) - offset, SEAL_CHUNK_BYTES), err));
    w->tensor = t;
    w->offset = offset;
    return OK;
}

status seals_read(seals *s, seal_window *w, const shard_tensor *t, uint64_t offset, void *out,
                  size_t n, diag *err)
{
    uint64_t end = offset + n;
    assert(end <= size_of(t));
    uint64_t end_of_whole = end == size_of(t) ? end : end - end % SEAL_CHUNK_BYTES;
    for (uint64_t at = offset, step; at < end; at += step) {
        char *to = (char *)out + (at - offset);
        size_t within = at % SEAL_CHUNK_BYTES;
        if (!within && at < end_of_whole) {
            step = end_of_whole - at;
            TRY(read_chunks(s, t, at, to, step, err));
        } else {
            step = MIN(end - at, SEAL_CHUNK_BYTES - within);
            TRY(move_window(s, w, t, at - within, err));
            memcpy(to, w->bytes + within, step);
        }
    }
    return OK;
}
