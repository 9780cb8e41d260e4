#include "audit/verify/later_erasure.h"

#include <inttypes.h>

#include "base/json_read.h"

enum { MAX_HANDOVERS = 4096 }; /* a table could lead in a circle */

/* Moves *log on to the successor that it signed for. */
static status follow_handover(key_table *table, log_identity *log, const char *wanted, diag *err)
{
    buf envelope = {0};
    record r = {0};
    status s = key_table_handover(table, log->origin, &envelope, err);
    if (s == OK && !envelope.n)
        s = diag_set(err, ERR_UNAVAILABLE,
                     "it is by the log %s, and nothing shows yet that this follows %s. After a "
                     "restoration nothing will: give a --trust file that lists both",
                     wanted, log->origin);
    if (s == OK)
        s = record_read(buf_span(&envelope), &log->key, &r, err);
    if (s == OK && (r.kind != RECORD_CLOSE || strcmp(r.origin, log->origin) != 0 ||
                    !identity_parse(json_span(json_member(r.predicate, "successor")), log)))
        s = diag_set(err, ERR_CHECK_FAILED, "the key store has a record that names no successor");
    record_free(&r);
    buf_free(&envelope);
    return s;
}

/* The signer, and how many of its records the source has. */
static status find_signer(const source *src, key_table *table, const char *origin,
                          log_identity *out, uint64_t *known, diag *err)
{
    *known = 0;
    for (size_t i = 0; i < src->logs.n; i++) {
        *out = src->logs.at[i].identity;
        if (strcmp(out->origin, origin) == 0) {
            *known = src->logs.at[i].head.size;
            return OK;
        }
    }
    const trusted_log *trusted = src->trust ? trust_find(src->trust, origin) : NULL;
    if (trusted)
        *out = trusted->identity;
    for (int i = 0; i < MAX_HANDOVERS && strcmp(out->origin, origin) != 0; i++)
        TRY(follow_handover(table, out, origin, err));
    return OK;
}

static status check_later(const source *src, const log_identity *signer, uint64_t known, diag *err)
{
    const record *r = &src->erasure;
    const trusted_log *trusted = src->trust ? trust_find(src->trust, signer->origin) : NULL;
    TRY(record_check_place(r, signer->origin, r->index, err));
    if (trusted && (!key_equal(&trusted->identity.key, &signer->key) ||
                    (trusted->retired && r->index >= trusted->until.size)))
        return diag_set(err, ERR_CHECK_FAILED,
                        "the trust file does not cover the key that signed it");
    if (r->index < known)
        return diag_set(err, ERR_CHECK_FAILED,
                        "it claims to be record %" PRIu64 " of %s, which is no such erasure here",
                        r->index, r->origin);
    if (src->is_live)
        return diag_set(err, ERR_UNAVAILABLE,
                        "it is record %" PRIu64
                        " of %s, which this store lacks, so the store is an "
                        "older copy or its tail was cut off",
                        r->index, r->origin);
    return OK;
}

static status verify_kept(source *src, key_table *table, span envelope, diag *err)
{
    record claimed;
    log_identity signer = {0};
    uint64_t known;
    TRY(record_read(envelope, NULL, &claimed, err));
    status s = find_signer(src, table, claimed.origin, &signer, &known, err);
    record_free(&claimed);
    TRY(s);
    TRY(record_read(envelope, &signer.key, &src->erasure, err));
    return check_later(src, &signer, known, err);
}

status read_later_erasure(source *src, const char *owner, bool *found, diag *err)
{
    kept_record kept = {0};
    key_table *table = NULL;
    status s = OK;
    for (size_t i = 0; s == OK && !kept.envelope.n && (table = keyring_opened(src->keys, i)); i++)
        s = key_table_erasure(table, owner, &kept, err);
    *found = kept.envelope.n > 0;
    if (s == OK && *found) {
        record_free(&src->erasure);
        src->erased_later = true;
        buf_truncate(&src->later_reason, 0);
        buf_add_span(&src->later_reason, buf_span(&kept.reason));
        if ((s = verify_kept(src, table, buf_span(&kept.envelope), err)) != OK)
            diag_prefix(err, "the key store's erasure of %s", owner);
    }
    buf_free(&kept.envelope);
    buf_free(&kept.reason);
    return s;
}
