#include "audit/store/content.h"

#include <endian.h>
#include <sodium.h>
#include <zstd.h>

#include "audit/record/record.h"

#define ZSTD_MAGIC "\x28\xb5\x2f\xfd"
#define ENCRYPTED_MAGIC "\x01"
#define DELTA_MAGIC "\x02"

enum {
    TABLE_NAME_BYTES = sizeof(random_name) - 1,
    DELTA_HEADER_BYTES = 1 + sizeof(uint64_t),
    PADDING_BYTES = 128, /* a length then tells little of a short text */
    PADDING_START = 0x80,
    /* Between these sizes, a slower search gains the most for its time. */
    SMALL_BYTES = 4 << 10,
    LARGE_BYTES = 256 << 10,
    LEVEL = 6,
    FAST_LEVEL = 1,
    DELTA_LEVEL = 3,
    JOB_MIN_MATCH = 6, /* in a list of token ids, shorter matches cost more than they save */
};

bool opening_is_erasable(const char *name)
{
    static const char *const names[] = {"request", "context", "job", "output", "trace", "selector"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (strcmp(name, names[i]) == 0)
            return true;
    return false;
}

/* ---- Compressed: one zstd frame that states its size, and then any zeros ---- */

/* Appends to `out`, or frees it if that gains too little. `base` may be empty. */
static void compress(const char *name, span bytes, span base, buf *out)
{
    size_t n = bytes.n, start = out->n, room = n - n / 16;
    ZSTD_CCtx *context = ZSTD_createCCtx();
    if (!context)
        abort();
    ZSTD_CCtx_setParameter(context, ZSTD_c_compressionLevel,
                           base.n                                 ? DELTA_LEVEL
                           : n >= SMALL_BYTES && n <= LARGE_BYTES ? LEVEL
                                                                  : FAST_LEVEL);
    if (strcmp(name, "job") == 0)
        ZSTD_CCtx_setParameter(context, ZSTD_c_minMatch, JOB_MIN_MATCH);
    ZSTD_CCtx_refPrefix(context, base.at, base.n);
    size_t used = ZSTD_compress2(context, buf_extend(out, room), room, bytes.at, n);
    ZSTD_freeCCtx(context);
    if (ZSTD_isError(used)) {
        buf_free(out);
        return;
    }
    size_t length = MAX(used, n / COMPRESSION_MAX_RATIO + 1);
    memset(out->at + start + used, 0, length - used);
    buf_truncate(out, start + length);
}

void content_compress(const char *name, span opening_bytes, buf *out)
{
    size_t n = opening_bytes.n;
    if (n >= COMPRESSION_MIN_BYTES && n <= OPENING_MAX_BYTES && opening_is_erasable(name))
        compress(name, opening_bytes, span_of(""), out);
}

/* False if the frame claims more than a reader allows. */
static bool expanded_size(span bytes, size_t *out)
{
    *out = bytes.n;
    if (!span_starts_with(bytes, span_of(ZSTD_MAGIC)))
        return true;
    unsigned long long claimed = ZSTD_getFrameContentSize(bytes.at, bytes.n);
    *out = (size_t)claimed;
    return claimed <= OPENING_MAX_BYTES && claimed <= (uint64_t)bytes.n * COMPRESSION_MAX_RATIO;
}

/* With the whole output at hand, zstd allocates no window. */
static bool decompress(span frame, span base, char *out, size_t size)
{
    ZSTD_DCtx *context = ZSTD_createDCtx();
    if (!context)
        abort();
    ZSTD_DCtx_refPrefix(context, base.at, base.n);
    size_t got = ZSTD_decompressDCtx(context, out, size, frame.at, frame.n);
    ZSTD_freeDCtx(context);
    return got == size;
}

/* Whatever is no frame, or may not be one, is the opening itself. */
static status expand(span bytes, span base, const char *name, buf *out, diag *err)
{
    if (!span_starts_with(bytes, span_of(ZSTD_MAGIC)) || !opening_is_erasable(name)) {
        buf_add_span(out, bytes);
        return OK;
    }
    size_t size, start = out->n, frame = ZSTD_findFrameCompressedSize(bytes.at, bytes.n);
    if (!ZSTD_isError(frame) && !expanded_size(bytes, &size))
        return diag_set(err, ERR_CHECK_FAILED,
                        "its `%s` opening claims to be over %d times as long as it is stored, or "
                        "over %d bytes",
                        name, COMPRESSION_MAX_RATIO, OPENING_MAX_BYTES);
    if (!ZSTD_isError(frame) &&
        sodium_is_zero((const uint8_t *)bytes.at + frame, bytes.n - frame) &&
        decompress((span){bytes.at, frame}, base, buf_extend(out, size), size))
        return OK;
    if (out->n > start)
        buf_truncate(out, start);
    return diag_set(err, ERR_CHECK_FAILED, "its `%s` opening was changed: it does not decompress",
                    name);
}

/* ---- A delta: the magic, the base's index, and a frame with the base as its prefix ---- */

void content_make_delta(const char *name, span opening_bytes, span base, uint64_t base_index,
                        buf *out)
{
    uint64_t index = htobe64(base_index);
    buf_add_text(out, DELTA_MAGIC);
    buf_add(out, &index, sizeof index);
    compress(name, opening_bytes, base, out);
}

bool content_is_delta(span stored, uint64_t *base_index)
{
    if (stored.n < DELTA_HEADER_BYTES || !span_starts_with(stored, span_of(DELTA_MAGIC)) ||
        !span_starts_with((span){stored.at + DELTA_HEADER_BYTES, stored.n - DELTA_HEADER_BYTES},
                          span_of(ZSTD_MAGIC)))
        return false;
    memcpy(base_index, stored.at + 1, sizeof *base_index);
    *base_index = be64toh(*base_index);
    return true;
}

static span frame_of(span stored)
{
    uint64_t base;
    size_t header = content_is_delta(stored, &base) ? DELTA_HEADER_BYTES : 0;
    return (span){stored.at + header, stored.n - header};
}

status content_apply_delta(span stored, span stored_base, const char *name, buf *out, diag *err)
{
    buf base = {0};
    size_t size;
    bool is_whole = span_starts_with(stored_base, span_of("verbatim/")) ||
                    span_starts_with(stored_base, span_of(ZSTD_MAGIC));
    bool has_base = is_whole && expanded_size(stored_base, &size) && size <= DELTA_BASE_BYTES &&
                    expand(stored_base, span_of(""), name, &base, err) == OK;
    status s = has_base
                   ? expand(frame_of(stored), buf_span(&base), name, out, err)
                   : diag_set(err, ERR_CHECK_FAILED,
                              "its `%s` opening is stored as a delta from an earlier one, which "
                              "is missing or was changed",
                              name);
    buf_free(&base);
    return s;
}

/* ---- Encrypted: the magic, the table's name, the owner's id and a NUL; then the box ---- */

typedef struct {
    random_name table;
    char owner[RECEIPT_ID_MAX_BYTES + 1];
    span header, box;
} encrypted;

bool content_is_encrypted(span stored)
{
    return span_starts_with(stored, span_of(ENCRYPTED_MAGIC));
}

static bool parse_encrypted(span stored, encrypted *out)
{
    *out = (encrypted){0};
    if (stored.n <= 1 + TABLE_NAME_BYTES)
        return false;
    const char *owner = stored.at + 1 + TABLE_NAME_BYTES, *end = stored.at + stored.n;
    const char *nul = memchr(owner, 0, MIN((size_t)(end - owner), sizeof out->owner));
    memcpy(out->table.text, stored.at + 1, TABLE_NAME_BYTES);
    if (!nul || !is_key_table_name(out->table.text))
        return false;
    memcpy(out->owner, owner, (size_t)(nul - owner));
    out->box = (span){nul + 1, (size_t)(end - nul - 1)};
    out->header = (span){stored.at, stored.n - out->box.n};
    return true;
}

void content_encrypt(const char *table, const char *owner, const secret_key *key, span bytes,
                     buf *out)
{
    size_t start = out->n, padded = (bytes.n / PADDING_BYTES + 1) * PADDING_BYTES;
    size_t box_bytes = CIPHER_NONCE_BYTES + padded + CIPHER_TAG_BYTES;
    buf_printf(out, ENCRYPTED_MAGIC "%s%s", table, owner);
    buf_add_char(out, '\0');
    size_t header_bytes = out->n - start;
    char *box = buf_extend(out, box_bytes), *text = box + CIPHER_NONCE_BYTES;
    memcpy(text, bytes.at, bytes.n);
    memset(text + bytes.n, 0, padded - bytes.n);
    text[bytes.n] = (char)PADDING_START;
    cipher_encrypt(key, (span){out->at + start, header_bytes}, box, box_bytes);
}

/* *text lies in the empty `room`. */
static bool decrypt(span stored, const secret_key *key, buf *room, span *text)
{
    encrypted e;
    if (!parse_encrypted(stored, &e))
        return false;
    buf_add_span(room, e.box);
    if (!cipher_decrypt(key, e.header, room->at, room->n))
        return false;
    *text = (span){room->at + CIPHER_NONCE_BYTES, room->n - CIPHER_NONCE_BYTES - CIPHER_TAG_BYTES};
    while (text->n && text->at[text->n - 1] == 0)
        text->n--;
    if (!text->n)
        return false;
    text->n--;
    return (uint8_t)text->at[text->n] == PADDING_START;
}

status content_find_key(keyring *ring, span stored, secret_key *out, bool *erased, diag *err)
{
    encrypted e;
    key_table *table;
    *out = (secret_key){0};
    *erased = false;
    if (!content_is_encrypted(stored) || !parse_encrypted(stored, &e))
        return OK; /* decoding finds what is malformed */
    TRY(keyring_table(ring, e.table.text, &table, err));
    return key_table_find(table, e.owner, out, erased, err);
}

status content_decode(span stored, const char *name, const secret_key *key, buf *out, diag *err)
{
    buf room = {0};
    bool is_clear = !content_is_encrypted(stored) || !opening_is_erasable(name);
    status s = is_clear || decrypt(stored, key, &room, &stored)
                   ? expand(stored, span_of(""), name, out, err)
                   : diag_set(err, ERR_CHECK_FAILED,
                              "its `%s` opening was changed: it does not decrypt", name);
    buf_free(&room);
    return s;
}

status content_read(keyring *ring, span stored, const char *name, buf *out, bool *found, diag *err)
{
    secret_key key;
    bool erased;
    status s = content_find_key(ring, stored, &key, &erased, err);
    if (s == OK && !erased)
        s = content_decode(stored, name, &key, out, err);
    *found = s == OK && !erased;
    secret_forget(&key);
    return s;
}

size_t content_size(keyring *ring, span stored)
{
    secret_key key;
    bool erased;
    diag ignored; /* reading it says what is wrong */
    buf room = {0};
    size_t size;
    bool known = content_find_key(ring, stored, &key, &erased, &ignored) == OK && !erased &&
                 (!content_is_encrypted(stored) || decrypt(stored, &key, &room, &stored)) &&
                 expanded_size(frame_of(stored), &size);
    secret_forget(&key);
    buf_free(&room);
    return known ? size : 0;
}
