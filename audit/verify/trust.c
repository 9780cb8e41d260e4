#include "audit/verify/trust.h"

#include "base/file.h"
#include "base/format.h"
#include "base/json_read.h"
#include "base/json_write.h"

enum { ROOT_FORMAT = 2, TRUST_FORMAT = 2 }; /* an entry that states none has the first */

const trusted_log *trust_find(const trust_list *trust, const char *origin)
{
    for (size_t i = 0; i < trust->n; i++)
        if (!trust->at[i].is_root && strcmp(trust->at[i].identity.origin, origin) == 0)
            return &trust->at[i];
    return NULL;
}

/* With NULL, any root. */
static const trusted_log *find_root(const trust_list *trust, const p256_public *root)
{
    for (size_t i = 0; i < trust->n; i++)
        if (trust->at[i].is_root && (!root || root_equal(&trust->at[i].root, root)))
            return &trust->at[i];
    return NULL;
}

const trusted_log *trust_resolve(const trust_list *trust, const char *origin,
                                 const grant_list *grants, log_identity *identity)
{
    const trusted_log *entry = trust_find(trust, origin);
    if (entry)
        *identity = entry->identity;
    for (size_t i = 0; !entry && i < grants->n; i++)
        if ((entry = find_root(trust, &grants->at[i].root)))
            *identity = grants->at[i].log;
    return entry;
}

status trust_refuse(const trust_list *trust, const char *origin, diag *err)
{
    if (find_root(trust, NULL))
        return diag_set(err, ERR_CHECK_FAILED,
                        "no root key of the trust file vouches for the key of the log %s, and the "
                        "file does not list it",
                        origin);
    return diag_set(err, ERR_CHECK_FAILED,
                    "the trust file has no key for the log %s; if the operator has changed keys, "
                    "get the current trust file",
                    origin);
}

static status read_root(const json_t *entry, trusted_log *out, diag *err)
{
    if (json_member(entry, "vkey") || json_member(entry, "origin") || json_member(entry, "until"))
        return diag_set(err, ERR_BAD_INPUT, "\"root\" cannot go with a log's members");
    buf der = {0};
    out->is_root = base64_decode(&der, json_span(json_member(entry, "root"))) &&
                   p256_parse_public(buf_span(&der), &out->root);
    buf_free(&der);
    return out->is_root ? OK
                        : diag_set(err, ERR_BAD_INPUT,
                                   "\"root\" is not a P-256 public key, as `verbatim log key` "
                                   "prints one");
}

static status read_entry(const json_t *entry, trusted_log *out, diag *err)
{
    /* A later format may limit a key in ways that this release would pass over. */
    json_int_t format = json_integer_value(json_member(entry, "format"));
    if (format > TRUST_FORMAT)
        return format_too_new(err, ERR_BAD_INPUT, "the entry", format, TRUST_FORMAT);
    if (json_member(entry, "root"))
        return read_root(entry, out, err);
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
    trusted_log entry = {0};
    TRY(read_entry(listed, &entry, err));
    trusted_log *known = (trusted_log *)(entry.is_root ? find_root(trust, &entry.root)
                                                       : trust_find(trust, entry.identity.origin));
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

void trust_write_root(buf *out, const p256_public *root)
{
    buf der = {0}, text = {0};
    p256_write_public(&der, root);
    base64_encode(&text, buf_span(&der));
    jw_object(out, NULL);
    jw_int(out, "format", ROOT_FORMAT);
    jw_text(out, "root", text.at);
    jw_object_end(out);
    buf_add_char(out, '\n');
    buf_free(&der);
    buf_free(&text);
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
