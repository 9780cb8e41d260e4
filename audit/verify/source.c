#include "audit/verify/source.h"

#include <inttypes.h>

#include "audit/verify/later_erasure.h"
#include "base/json_read.h"

void source_free(source *src)
{
    if (!src)
        return;
    src->methods->close(src);
    for (size_t i = 0; i < src->logs.n; i++)
        buf_free(&src->logs.at[i].note);
    vec_free(&src->logs);
    record_free(&src->erasure);
    buf_free(&src->later_reason);
    working_copy_close(src->copy);
    free(src->path);
    free(src);
}

status source_set_log(source *src, size_t log, const log_identity *claimed, span note, diag *err)
{
    log_checkpoint said;
    if (!checkpoint_parse(note, &said))
        return diag_set(err, ERR_CHECK_FAILED, "a checkpoint in %s is malformed", src->path);
    if (log == src->logs.n)
        vec_push(&src->logs, (source_log){0});
    source_log *l = &src->logs.at[log];
    if (span_equal(note, buf_span(&l->note)))
        return OK;
    buf_free(&l->note);
    *l = (source_log){.head = said.head};
    buf_add_span(&l->note, note);
    memcpy(l->identity.origin, said.origin, sizeof said.origin);
    const char *origin = claimed ? claimed->origin : said.origin;
    grant_list grants = grants_in_note(src->trust ? note : span_of(""), origin);
    l->trusted = src->trust ? trust_resolve(src->trust, origin, &grants, &l->trusted_as) : NULL;
    l->has_key = claimed || l->trusted;
    if (l->has_key)
        l->identity = claimed ? *claimed : l->trusted_as;
    return OK;
}

status source_reach(source *src, record_place place, diag *err)
{
    if ((size_t)place.log >= src->logs.n || place.index >= src->logs.at[place.log].head.size)
        TRY(src->methods->refresh(src, err));
    if ((size_t)place.log >= src->logs.n)
        return diag_set(err, ERR_CHECK_FAILED, "%s has records of a log that is missing",
                        src->path);
    return OK;
}

status source_blame(const source *src, record_place place, status s, diag *err)
{
    if (s != OK)
        diag_prefix(err, "record %" PRIu64 " of %s", place.index,
                    src->logs.at[place.log].identity.origin);
    return s;
}

status source_check_key(const source *src, int64_t log, diag *err)
{
    const source_log *l = &src->logs.at[log];
    if (!src->trust && src->is_bundle)
        return diag_set(err, ERR_UNAVAILABLE,
                        "a bundle is checked only against a trust file, since anyone can sign one; "
                        "get it from the operator (`verbatim log key`) and pass --trust FILE");
    if (!src->trust)
        return OK;
    if (!l->trusted)
        return trust_refuse(src->trust, l->identity.origin, err);
    const log_identity *trusted = &l->trusted_as;
    if (!key_equal(&l->identity.key, &trusted->key) ||
        note_verify(buf_span(&l->note), trusted) == NOTE_OTHER_KEY)
        return diag_set(err, ERR_CHECK_FAILED,
                        "the log %s is signed with another key than the trusted one (%s)",
                        trusted->origin, trusted->key.id);
    return OK;
}

status source_check_checkpoint(const source *src, int64_t log, diag *err)
{
    const source_log *l = &src->logs.at[log];
    log_checkpoint said;
    if (checkpoint_open(buf_span(&l->note), &l->identity, &said, err) != OK)
        return diag_prefix(err, "%s", l->identity.origin);
    return OK;
}

status source_check_extends(source *src, int64_t log, tree_head old, diag *err)
{
    const source_log *l = &src->logs.at[log];
    hash_list proof = {0};
    if (old.size > l->head.size)
        return diag_set(err, src->is_bundle ? ERR_UNAVAILABLE : ERR_CHECK_FAILED,
                        "%s has %" PRIu64 " records here, but the checkpoint has %" PRIu64 ": %s",
                        l->identity.origin, l->head.size, old.size,
                        src->is_bundle ? "the bundle is older, and must be exported again"
                                       : "its tail was cut off, or a backup was restored");
    if (old.size < l->head.size)
        TRY(src->methods->proof(src, log, PROOF_CONSISTENCY, old.size, &proof, err));
    if (!consistency_holds(old, l->head, &proof))
        return diag_set(err, ERR_CHECK_FAILED,
                        "%s is not consistent with the checkpoint of size %" PRIu64
                        ": the log was forked or rewritten%s",
                        l->identity.origin, old.size,
                        src->is_bundle ? ", or its proof changed" : "");
    return OK;
}

status source_check_retirement(source *src, int64_t log, diag *err)
{
    const trusted_log *trusted = src->logs.at[log].trusted;
    if (!trusted || !trusted->retired || source_check_extends(src, log, trusted->until, err) == OK)
        return OK;
    if (src->is_bundle && err->code == ERR_UNAVAILABLE)
        return diag_set(err, ERR_UNAVAILABLE,
                        "the key of %s is retired, and trusted only with a proof up to its "
                        "`until`, which this bundle lacks, as those from before a rotation do; ask "
                        "for it again (`verbatim log export --trust FILE`, with this trust file)",
                        trusted->identity.origin);
    return diag_prefix(err, "the key is retired, and trusted only with a proof up to its `until`");
}

status source_check_cut_off(const source *src, record_place place, diag *err)
{
    const trusted_log *trusted = src->logs.at[place.log].trusted;
    if (trusted && trusted->retired && place.index >= trusted->until.size)
        return diag_set(err, ERR_CHECK_FAILED,
                        "it was signed after its key was retired, at %" PRIu64 " records",
                        trusted->until.size);
    return OK;
}

/* All the checks on a log, remembered. */
static status vouch_for_log(source *src, int64_t log, diag *err)
{
    if (src->logs.at[log].vouched)
        return OK;
    TRY(source_check_key(src, log, err));
    TRY(source_check_checkpoint(src, log, err));
    TRY(source_check_retirement(src, log, err));
    src->logs.at[log].vouched = true;
    return OK;
}

status source_check_inclusion(source *src, record_place place, span envelope, diag *err)
{
    hash_list proof;
    tree_head head = src->logs.at[place.log].head;
    if (place.index >= head.size)
        return diag_set(err, ERR_CHECK_FAILED, "it lies beyond the log's checkpoint");
    TRY(src->methods->proof(src, place.log, PROOF_INCLUSION, place.index, &proof, err));
    if (!inclusion_holds(merkle_leaf(envelope), place.index, head, &proof))
        return diag_set(err, ERR_CHECK_FAILED,
                        "its inclusion proof does not lead to the log's checkpoint");
    return OK;
}

status source_read_unverified(source *src, record_place place, record *out, diag *err)
{
    buf envelope = {0};
    status s = src->methods->envelope(src, place, &envelope, err);
    if (s == OK)
        s = record_read(buf_span(&envelope), NULL, out, err);
    buf_free(&envelope);
    return s;
}

/* Every check on a record, but none on its log. */
static status read_proved(source *src, record_place place, buf *envelope, record *out, diag *err)
{
    const source_log *l = &src->logs.at[place.log];
    TRY(src->methods->envelope(src, place, envelope, err));
    TRY(record_read(buf_span(envelope), l->has_key ? &l->identity.key : NULL, out, err));
    TRY(record_check_place(out, l->identity.origin, place.index, err));
    TRY(source_check_cut_off(src, place, err));
    return source_check_inclusion(src, place, buf_span(envelope), err);
}

status source_read_verified(source *src, record_place place, buf *envelope, record *out, diag *err)
{
    *out = (record){0};
    TRY(source_reach(src, place, err));
    TRY(vouch_for_log(src, place.log, err));
    status s = read_proved(src, place, envelope, out, err);
    if (s != OK)
        record_free(out);
    return source_blame(src, place, s, err);
}

static status read_erasure(source *src, record_place place, diag *err)
{
    if (src->erasure.predicate && !src->erased_later && place.log == src->erasure_place.log &&
        place.index == src->erasure_place.index)
        return OK;
    record_free(&src->erasure);
    src->erasure_place = place;
    src->erased_later = false;
    TRY(source_reach(src, place, err));
    buf envelope = {0};
    status s = read_proved(src, place, &envelope, &src->erasure, err);
    if (s != OK)
        record_free(&src->erasure);
    buf_free(&envelope);
    return source_blame(src, place, s, err);
}

status source_check_erased(source *src, const char *id, diag *err)
{
    record_place place;
    bool found = false;
    TRY(src->methods->find(src, RECORD_ERASURE, id, &place, &found, err));
    TRY(found ? read_erasure(src, place, err) : read_later_erasure(src, id, &found, err));
    if (!found || src->erasure.kind != RECORD_ERASURE ||
        !json_lists(json_member(src->erasure.predicate, "receipts"), id))
        return diag_set(err, ERR_CHECK_FAILED, "no signed erasure lists the receipt");
    return OK;
}

status source_content(source *src, record_place place, const record *r, const subject *s,
                      buf *bytes, span *content, diag *err)
{
    bool found = false;
    *content = (span){0};
    if (record_inherits(r, s))
        record_link(r, "admitted", &place.index);
    TRY(src->methods->opening(src, place, s, bytes, &found, err));
    if (found)
        return subject_open(s, buf_span(bytes), content, err);
    if (!*r->id)
        return diag_set(err, ERR_CHECK_FAILED, "its `%s` opening is missing", s->name);
    if (source_check_erased(src, r->id, err) != OK)
        return diag_prefix(err, "its `%s` opening is missing", s->name);
    return OK;
}
