#include "engine/model/file_pass.h"

#include <assert.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "engine/model/hasher.h"

enum { LARGE_FILE_BYTES = 4 << 20 }; /* a smaller one is not worth a thread */

static_assert(PIECE_BYTES % SEAL_CHUNK_BYTES == 0, "a read is sealed in whole chunks");

/* One tensor, while it is read. */
typedef struct {
    const file_pass *pass;
    hasher *file_hash;
    const shard_tensor *tensor;
    sha256_stream *tensor_hash; /* if it is, or may be, read aside */
    uint64_t done;
} reader;

static status read_next(void *self, uint64_t offset, void *out, size_t n, diag *err)
{
    reader *r = self;
    assert(offset == r->done);
    TRY(shards_read(r->pass->set, r->tensor, offset, out, n, err));
    r->done += n;
    hasher_add(r->file_hash, out, n);
    if (r->tensor_hash)
        sha256_add(r->tensor_hash, out, n);
    if (r->pass->seals)
        seals_note(r->pass->seals, r->tensor, offset, (span){out, n});
    return OK;
}

static status hash_only(reader *r, diag *err)
{
    const piece_buffers *buffers = &r->pass->buffers;
    uint64_t size = r->tensor->stored->end - r->tensor->stored->begin;
    status s = OK;
    while (s == OK && r->done < size) {
        char *buffer = buffers->claim(buffers->self, err);
        if (!buffer)
            return err->code;
        s = read_next(r, r->done, buffer, MIN(size - r->done, PIECE_BYTES), err);
        buffers->take_back(buffers->self, buffer, NULL);
    }
    return s;
}

/* Gives the whole pages among these bytes back to the system, and their contents are lost. A
 * transposed tensor thus shrinks as its place in the model fills. */
static void forget(char *bytes, size_t n)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE), lead = -(uintptr_t)bytes % page;
    if (n >= lead + page)
        madvise(bytes + lead, (n - lead) / page * page, MADV_DONTNEED);
}

static status no_memory(const module *m, diag *err)
{
    return diag_set(err, ERR_UNAVAILABLE, "there is no memory to read %s", m->values->stored->name);
}

static status read_transposed(piece_source *from, diag *err)
{
    const module *m = from->module;
    void *strip = malloc(pieces_strip_bytes(m));
    from->transposed = malloc(pieces_transposed_bytes(m));
    status s = strip && from->transposed ? pieces_transpose(from, strip, err) : no_memory(m, err);
    free(strip);
    return s;
}

static status cut_uses(piece_source *from, const tensor_uses *uses, const piece_buffers *buffers,
                       diag *err)
{
    const module *m = from->module;
    if (m->format.codes)
        TRY(companions_read_aside(from->set, m, &from->companions, err));
    if (module_is_transposed(m))
        TRY(read_transposed(from, err));
    if (pieces_slab_bytes(m) && !(from->slab = malloc(pieces_slab_bytes(m))))
        return no_memory(m, err);
    size_t first = 0, row_bytes = value_row_bytes(&m->format, m->columns);
    for (const tensor *use = uses->at; use < uses->at + uses->n; first += piece_stride(m, use++)) {
        int32_t step = piece_rows(use);
        for (int32_t row = 0; row < use->rows; row += step) {
            char *buffer = buffers->claim(buffers->self, err);
            if (!buffer)
                return err->code;
            weight_piece piece = {use, row, .n_rows = MIN(step, use->rows - row)};
            status s = piece_fill(from, first + (size_t)row, buffer, &piece, err);
            buffers->take_back(buffers->self, buffer, s == OK ? &piece : NULL);
            TRY(s);
            if (from->transposed && !m->order.repeated)
                forget(from->transposed + (first + (size_t)row) * row_bytes,
                       (size_t)piece.n_rows * row_bytes);
        }
    }
    return OK;
}

static status read_uses(reader *r, const tensor_uses *uses, diag *err)
{
    piece_source from = {r->pass->set, &uses->module, r, .read = read_next};
    status s = cut_uses(&from, uses, &r->pass->buffers, err);
    companions_free(&from.companions);
    free(from.transposed);
    free(from.slab);
    return s;
}

status file_pass_run(const file_pass *pass, shard *file, diag *err)
{
    posix_fadvise(file->fd, 0, 0, POSIX_FADV_SEQUENTIAL);
    size_t n = file->stored.n;
    bool is_large = n && file->stored.at[n - 1].end >= LARGE_FILE_BYTES;
    hasher *hash = hasher_begin(pass->has_spare_core && is_large);
    hasher_add(hash, file->head.at, file->head.n);
    status s = OK;
    for (shard_tensor *t = file->tensors; s == OK && t < file->tensors + n; t++) {
        bool is_aside = pass->uses ? t->watched : t->was_read;
        reader r = {pass, hash, t, .tensor_hash = is_aside ? sha256_begin() : NULL};
        const tensor_uses *uses = pass->uses ? &pass->uses[t->number] : NULL;
        s = uses && uses->n ? read_uses(&r, uses, err) : hash_only(&r, err);
        if (r.tensor_hash)
            t->streamed = sha256_end(r.tensor_hash);
    }
    file->sha256 = hasher_end(hash);
    return s;
}
