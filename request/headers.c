#include "request/headers.h"

#include "base/hash.h"
#include "base/json_read.h"
#include "base/json_write.h"
#include "base/mem.h"
#include "base/utf8.h"

static status decode(span text, size_t item, buf *out, diag *err)
{
    text = span_trim(text, " \t");
    for (size_t i = 0; i < text.n; i++) {
        if (text.at[i] == '"')
            return diag_field(err, "metadata",
                              "item %zu has a quotation mark; nothing is quoted here, so write "
                              "%%2C for a comma and %%22 for the mark itself",
                              item);
        if (text.at[i] != '%')
            buf_add_char(out, text.at[i]);
        else if (text.n - i > 2 && hex_decode(out, (span){text.at + i + 1, 2}))
            i += 2;
        else
            return diag_field(err, "metadata",
                              "item %zu has a %% without two hex digits; write %%25 for the sign "
                              "itself",
                              item);
    }
    if (utf8_valid_prefix(buf_span(out).at, out->n) < out->n || strlen(buf_span(out).at) < out->n)
        return diag_field(err, "metadata", "item %zu is not UTF-8 text", item);
    return OK;
}

/* As in a search, the number 4711 is the text 4711. */
static status join_pair(span key, span value, json_t *metadata, diag *err)
{
    const json_t *known = json_member(metadata, key.at);
    if (!known) {
        json_object_set_new(metadata, key.at, json_string(value.at));
        return OK;
    }
    buf text = {0};
    json_add_plain(&text, known);
    bool agrees = span_equal(buf_span(&text), value);
    buf_free(&text);
    if (agrees)
        return OK;
    return diag_field(err, "metadata", "\"%.*s\" has another value in the body or an earlier item",
                      (int)utf8_valid_prefix(key.at, MIN(key.n, 100)), key.at);
}

static status join_item(span text, size_t item, json_t *metadata, diag *err)
{
    const char *equals = memchr(text.at, '=', text.n);
    if (!equals || equals == text.at)
        return diag_field(err, "metadata",
                          "item %zu is not KEY=VALUE; write %%2C for a comma in a value", item);
    size_t n = (size_t)(equals - text.at);
    buf key = {0}, value = {0};
    status s = decode((span){text.at, n}, item, &key, err);
    if (s == OK)
        s = decode((span){equals + 1, text.n - n - 1}, item, &value, err);
    if (s == OK)
        s = join_pair(buf_span(&key), buf_span(&value), metadata, err);
    buf_free(&key);
    buf_free(&value);
    return s;
}

status metadata_header_join(const char *header, json_t *metadata, diag *err)
{
    for (size_t item = 0; *header; header += *header == ',') {
        size_t n = strcspn(header, ",");
        span text = span_trim((span){header, n}, " \t");
        if (text.n && join_item(text, ++item, metadata, err) != OK)
            return diag_prefix(err, METADATA_HEADER);
        header += n;
    }
    return OK;
}

/* VERSION-TRACE-PARENT-FLAGS, to which a version after 00 may add fields. */
char *trace_id_of(const char *traceparent)
{
    enum { VERSION, TRACE, PARENT, FLAGS, N_FIELDS };
    static const size_t digits[N_FIELDS] = {2, 32, 16, 2};
    span fields[N_FIELDS];
    const char *at = traceparent;
    for (int i = 0; i < N_FIELDS; i++) {
        if (i && *at++ != '-')
            return NULL;
        fields[i] = (span){at, strspn(at, "0123456789abcdef")};
        if (fields[i].n != digits[i])
            return NULL;
        at += fields[i].n;
    }
    bool ends_well = !*at || (*at == '-' && !span_is(fields[VERSION], "00") && !strchr(at, ','));
    if (!ends_well || span_is(fields[VERSION], "ff") || !span_trim(fields[TRACE], "0").n ||
        !span_trim(fields[PARENT], "0").n)
        return NULL;
    return mem_copy(fields[TRACE].at, fields[TRACE].n);
}
