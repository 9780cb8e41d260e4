#include "audit/verify/erasure.h"

#include "audit/verify/reader_state.h"
#include "base/json_read.h"

static status read_reason(source *src, record_place place, const record *r, json_t **out, diag *err)
{
    const subject *reason = record_subject(r, "reason");
    buf bytes = {0};
    span text = span_of("{}");
    status s = reason ? source_content(src, place, r, reason, &bytes, &text, err) : OK;
    diag not_json; /* then it gives no reason */
    if (s == OK && text.at)
        json_parse(text, 0, out, &not_json);
    buf_free(&bytes);
    return source_blame(src, place, s, err);
}

status audit_load_erasure(audit_reader *reader, audit_place place, const char *id, json_t **out,
                          diag *err)
{
    source *src = reader->sources.at[place.source];
    *out = NULL;
    TRY(source_check_erased(src, id, err));
    record_place at = src->erasure_place;
    record erasure;
    buf envelope = {0};
    json_t *reason = NULL;
    status s = source_read_verified(src, at, &envelope, &erasure, err);
    if (s == OK)
        s = read_reason(src, at, &erasure, &reason, err);
    if (s == OK) {
        *out = json_pack("{ss ss}", "time", erasure.time, "cause",
                         predicate_text(erasure.predicate, "cause", NULL));
        json_object_update_missing(*out, reason);
    }
    json_decref(reason);
    record_free(&erasure);
    buf_free(&envelope);
    return s;
}
