#include "audit/archive/segment.h"

#include <inttypes.h>

#include "base/format.h"
#include "base/mem.h"
#include "base/number.h"

#define MAGIC "verbatim/segment/v"

enum { FORMAT = 1, LENGTH_BYTES = 4 };

static void put_big_endian(char *out, uint64_t value, size_t n)
{
    for (size_t i = n; i-- > 0; value >>= 8)
        out[i] = (char)(value & 0xff);
}

static uint64_t big_endian(span bytes)
{
    uint64_t value = 0;
    for (size_t i = 0; i < bytes.n; i++)
        value = value << 8 | (unsigned char)bytes.at[i];
    return value;
}

span field_of_number(number_field *room, int64_t number)
{
    put_big_endian(room->bytes, (uint64_t)number, sizeof room->bytes);
    return (span){room->bytes, sizeof room->bytes};
}

int64_t number_of_field(span field)
{
    return (int64_t)big_endian(field);
}

const span *entry_opening(const segment_entry *entry, span name)
{
    for (size_t i = 2; i < entry->n; i += 2)
        if (span_equal(entry->at[i], name))
            return &entry->at[i + 1];
    return NULL;
}

void segment_begin(buf *out, const char *store, uint64_t number)
{
    buf_printf(out, MAGIC "%d\n%s\n%" PRIu64 "\n", FORMAT, store, number);
}

void segment_add(buf *out, const segment_entry *entry)
{
    buf_add_char(out, (char)entry->kind);
    buf_add_char(out, (char)entry->n);
    for (size_t i = 0; i < entry->n; i++) {
        put_big_endian(buf_extend(out, LENGTH_BYTES), entry->at[i].n, LENGTH_BYTES);
        buf_add_span(out, entry->at[i]);
    }
}

void segment_end(buf *out)
{
    digest sum = sha256(buf_span(out));
    buf_add(out, sum.bytes, sizeof sum.bytes);
}

static bool take(span *bytes, size_t n, span *out)
{
    if (bytes->n < n)
        return false;
    *out = (span){bytes->at, n};
    *bytes = (span){bytes->at + n, bytes->n - n};
    return true;
}

status segment_open(span bytes, const char *store, uint64_t number, span *entries, diag *err)
{
    span rest = bytes, taken;
    uint64_t format;
    if (!take(&rest, strlen(MAGIC), &taken) || !span_is(taken, MAGIC) ||
        !decimal_parse(span_take(&rest, "0123456789"), &format) || rest.n < sizeof(digest))
        return diag_set(err, ERR_CHECK_FAILED, "it is no segment");
    *entries = (span){bytes.at, bytes.n - sizeof(digest)};
    if (memcmp(sha256(*entries).bytes, bytes.at + entries->n, sizeof(digest)) != 0)
        return diag_set(err, ERR_CHECK_FAILED, "its bytes do not give its checksum");
    if (format > FORMAT)
        return format_too_new(err, ERR_UNAVAILABLE, "it", (long long)MIN(format, INT32_MAX),
                              FORMAT);
    buf header = {0};
    segment_begin(&header, store, number);
    bool is_this = take(entries, header.n, &taken) && span_equal(taken, buf_span(&header));
    buf_free(&header);
    return is_this ? OK : diag_set(err, ERR_CHECK_FAILED, "it is a copy of another segment");
}

static bool has_its_fields(const segment_entry *e)
{
    /* A letter for each: n is a number, t is text with no NUL, and b is any bytes. */
    const char *types = e->kind == ENTRY_RECORD   ? "nbtbtbtbtbtbtbtbtb"
                        : e->kind == ENTRY_ANCHOR ? "nnnbb"
                        : e->kind == ENTRY_FILE   ? "tt"
                        : e->kind == ENTRY_LOG    ? "tbn"
                        : e->kind == ENTRY_KEYS   ? "tttnn"
                                                  : "";
    if (!e->n || (e->kind == ENTRY_RECORD ? e->n % 2 != 0 : e->n != strlen(types)))
        return false;
    for (size_t i = 0; i < e->n; i++)
        if ((types[i] == 'n' && e->at[i].n != sizeof(number_field)) ||
            (types[i] == 't' && memchr(e->at[i].at, 0, e->at[i].n)))
            return false;
    return true;
}

status segment_next(span *entries, segment_entry *out, diag *err)
{
    span head, length;
    *out = (segment_entry){0};
    if (!entries->n)
        return OK;
    bool whole = take(entries, 2, &head) && (unsigned char)head.at[1] <= SEGMENT_MAX_FIELDS;
    if (whole)
        *out = (segment_entry){(unsigned char)head.at[0], .n = (unsigned char)head.at[1]};
    for (size_t i = 0; whole && i < out->n; i++)
        whole =
            take(entries, LENGTH_BYTES, &length) && take(entries, big_endian(length), &out->at[i]);
    if (!whole || !has_its_fields(out))
        return diag_set(err, ERR_CHECK_FAILED, "it has an entry that is cut off or malformed");
    return OK;
}
