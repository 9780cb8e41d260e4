#include "audit/log/grant.h"

#include "audit/log/checkpoint.h"
#include "base/json_read.h"
#include "base/json_write.h"

/* A grant's bytes: the root's hint and point, the log's key, and then the signature. */
enum { HINT_BYTES = 4, LOG_KEY_AT = HINT_BYTES + P256_POINT_BYTES, SIGNATURE_AT = LOG_KEY_AT + 32 };

bool root_equal(const p256_public *a, const p256_public *b)
{
    return memcmp(a->bytes, b->bytes, sizeof a->bytes) == 0;
}

static void write_statement(buf *out, const log_identity *log)
{
    buf_add_text(out, "verbatim/grant/v1\n");
    identity_write(out, log);
    buf_add_char(out, '\n');
}

static void read_grant(span bytes, const char *origin, grant_list *list)
{
    if (bytes.n <= SIGNATURE_AT)
        return;
    public_key key = public_key_from(bytes.at + LOG_KEY_AT);
    grant *g = &list->at[list->n];
    g->log = identity_make(origin, &key);
    memcpy(g->root.bytes, bytes.at + HINT_BYTES, sizeof g->root.bytes);
    buf statement = {0};
    write_statement(&statement, &g->log);
    list->n += p256_verify(&g->root, buf_span(&statement),
                           (span){bytes.at + SIGNATURE_AT, bytes.n - SIGNATURE_AT});
    buf_free(&statement);
}

/* As note_next_signature. Only signature lines begin as they do, so `rest` may be a whole note. */
static bool next_grant(span *rest, signature_line *line)
{
    while (note_next_signature(rest, line))
        if (span_is(line->name, GRANT_SIGNER))
            return true;
    return false;
}

void grants_copy(buf *to, span note)
{
    for (signature_line line = {0}; next_grant(&note, &line);)
        buf_add_span(to, line.line);
}

grant_list grants_in_note(span note, const char *origin)
{
    grant_list list = {.n = 0};
    size_t tried = 0;
    for (signature_line line = {0}; next_grant(&note, &line);)
        if (tried++ < LOG_MAX_GRANTS)
            read_grant(buf_span(&line.bytes), origin, &list);
    return list;
}

status grant_add(buf *note, p256_key *root, const log_identity *log, diag *err)
{
    const p256_public *public = p256_public_of(root);
    grant_list had = grants_in_note(buf_span(note), log->origin);
    for (size_t i = 0; i < had.n; i++)
        if (root_equal(&had.at[i].root, public))
            return OK;
    if (had.n == LOG_MAX_GRANTS)
        return diag_set(err, ERR_BAD_INPUT,
                        "%d root keys vouch for the log %s, which is the limit; start a new one "
                        "with `verbatim log rotate --root-key URI`",
                        LOG_MAX_GRANTS, log->origin);
    buf der = {0}, bytes = {0}, statement = {0};
    p256_write_public(&der, public);
    buf_add(&bytes, sha256(buf_span(&der)).bytes, HINT_BYTES);
    buf_add(&bytes, public->bytes, sizeof public->bytes);
    buf_add(&bytes, log->key.bytes, sizeof log->key.bytes);
    write_statement(&statement, log);
    status s = p256_sign(root, buf_span(&statement), &bytes, err);
    if (s == OK)
        note_add_signature(note, GRANT_SIGNER, buf_span(&bytes));
    buf_free(&der);
    buf_free(&bytes);
    buf_free(&statement);
    return s;
}

void grants_write_member(buf *out, span note)
{
    size_t n = 0;
    for (signature_line line = {0}; next_grant(&note, &line);) {
        if (n++ == 0)
            jw_array(out, "grants");
        jw_raw(out, NULL, span_of("\""));
        base64_encode(out, buf_span(&line.bytes));
        buf_add_char(out, '"');
    }
    if (n)
        jw_array_end(out);
}

grant_list grants_in_member(const json_t *object, const char *origin)
{
    grant_list list = {.n = 0};
    for (size_t i = 0; i < LOG_MAX_GRANTS; i++) {
        buf bytes = {0};
        if (base64_decode(&bytes, json_span(json_array_get(json_member(object, "grants"), i))))
            read_grant(buf_span(&bytes), origin, &list);
        buf_free(&bytes);
    }
    return list;
}
