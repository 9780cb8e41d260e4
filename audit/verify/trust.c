#include "audit/verify/trust.h"

#include "base/file.h"
#include "base/format.h"
#include "base/json_read.h"
#include "base/json_write.h"

enum { TRUST_FORMAT = 1 }; /* which an entry need not state */

const trusted_log *trust_find(const trust_list *trust, const char *origin)
{
    for (size_t i = 0; i < trust->n; i++)
        if (strcmp(trust->at[i].identity.origin, origin) == 0)
            return &trust->at[i];
    return NULL;
}

static status read_entry(const json_t *entry, trusted_log *out, diag *err)
{
    /* A later format may limit a key in ways that this release would pass over. */
    json_int_t format = json_integer_value(json_member(entry, "format"));
    if (format > TRUST_FORMAT)
        return format_too_new(err, ERR_BAD_INPUT, "the entry", format, TRUST_FORMAT);
    if (!identity_parse(json_span(json_member(entry, "vkey")), &out->identity))
        return diag_set(err, ERR_BAD_INPUT,
                        "\"vkey\" is not a verifier key, as `verbatim log key` prints one");
    if (!span_is(json_span(json_member(entry, "origin")), out->identity.origin))
        return diag_set(err, ERR_BAD_INPUT, "\"origin\" is not the name in \"vkey\"");
    const json_t *until = json_member(entry, "until");
    log_checkpoint cut_off = {0};
    if (until && checkpoint_open(json_span(until), &out->identity, &cut_off, err) != OK) {
        err->code = ERR_BAD_INPUT;
        return diag_prefix(err, "\"until\"");
    }
    out->retired = until != NULL;
    out->until = cut_off.head;
    return OK;
}

static status add_entry(trust_list *trust, const json_t *listed, diag *err)
{
    trusted_log entry;
    TRY(read_entry(listed, &entry, err));
    trusted_log *known = (trusted_log *)trust_find(trust, entry.identity.origin);
    if (!known && trust->n == TRUST_MAX_LOGS)
        return diag_set(err, ERR_BAD_INPUT, "more than %d logs are listed", TRUST_MAX_LOGS);
    if (!known)
        vec_push(trust, entry);
    else if (!key_equal(&known->identity.key, &entry.identity.key))
        return diag_set(err, ERR_BAD_INPUT, "the log %s is listed with two keys",
                        entry.identity.origin);
    else if (entry.retired && (!known->retired || entry.until.size < known->until.size))
        *known = entry;
    return OK;
}

/* One entry, or an array of them. Takes `value` over. */
static status add_value(trust_list *trust, json_t *value, diag *err)
{
    status s = json_is_array(value) ? OK : add_entry(trust, value, err);
    for (size_t i = 0; s == OK && i < json_array_size(value); i++)
        if ((s = add_entry(trust, json_array_get(value, i), err)) != OK)
            diag_prefix(err, "entry %zu", i + 1);
    json_decref(value);
    return s;
}

static status read_line(span line, trust_list *trust, diag *err)
{
    line = skip_byte_order_mark(line);
    if (strspn(line.at, " \t\r") >= line.n)
        return OK;
    json_t *value;
    TRY(json_parse(line, 0, &value, err));
    return add_value(trust, value, err);
}

static status read_text(const char *path, span text, trust_list *trust, diag *err)
{
    json_t *whole; /* indented, perhaps */
    diag not_whole;
    bool several_lines = text.n && memchr(text.at, '\n', text.n - 1);
    if (several_lines && json_parse(text, 0, &whole, &not_whole) == OK)
        return add_value(trust, whole, err) == OK ? OK : diag_prefix(err, "%s", path);
    for (size_t start = 0, number = 1; start < text.n; number++) {
        const char *line = text.at + start, *end = memchr(line, '\n', text.n - start);
        size_t length = end ? (size_t)(end - line) : text.n - start;
        if (read_line((span){line, length}, trust, err) != OK)
            return diag_prefix(err, "%s, line %zu", path, number);
        start += length + 1;
    }
    return OK;
}

status trust_read(const char *path, trust_list *out, diag *err)
{
    buf text = {0};
    *out = (trust_list){0};
    status s = file_read_text(path, TRUST_FILE_MAX_BYTES, &text, err);
    if (s == OK)
        s = read_text(path, buf_span(&text), out, err);
    if (s == OK && out->n == 0)
        s = diag_set(err, ERR_BAD_INPUT, "the trust file %s lists no log", path);
    if (s != OK)
        vec_free(out);
    buf_free(&text);
    return s;
}

void trust_write_line(buf *out, const log_identity *identity, span until)
{
    buf vkey = {0};
    identity_write(&vkey, identity);
    jw_object(out, NULL);
    jw_text(out, "origin", identity->origin);
    jw_text(out, "vkey", vkey.at);
    if (until.n)
        jw_span(out, "until", until);
    jw_object_end(out);
    buf_add_char(out, '\n');
    buf_free(&vkey);
}
