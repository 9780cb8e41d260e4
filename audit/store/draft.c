#include "audit/store/draft.h"

#include "audit/record/envelope.h"
#include "base/json_write.h"

void members_add(buf *out, span members)
{
    if (members.n)
        jw_raw(out, NULL, members);
}

static void write_statement(buf *out, const record_draft *draft, record_slot slot, const char *time)
{
    subject subjects[RECORD_MAX_SUBJECTS];
    size_t n = 0;
    for (size_t i = 0; i < draft->n_inherited; i++)
        subjects[n++] = draft->inherited[i];
    for (size_t i = 0; i < draft->n_salted; i++)
        subjects[n++] = draft->salted[i].subject;
    buf_truncate(out, 0);
    statement_begin(out, draft->kind, subjects, n);
    jw_object(out, NULL);
    jw_text(out, "origin", slot.origin);
    jw_decimal(out, "index", slot.place.index);
    jw_text(out, "time", time);
    if (slot.start)
        jw_decimal(out, "start", *slot.start);
    members_add(out, draft->fields);
    jw_object_end(out);
    jw_object_end(out);
}

void draft_sign(const record_draft *draft, record_slot slot, signed_record *out)
{
    enum { ROOM_BESIDE_FIELDS = 1024 };
    buf statement = {0};
    vec_reserve(&statement, draft->fields.n + ROOM_BESIDE_FIELDS);
    if (out->envelope.n)
        write_statement(&statement, draft, slot, out->time.text);
    if (!envelope_carries(buf_span(&out->envelope), buf_span(&statement), &slot.key->public)) {
        out->time = time_format(clock_unix_ms());
        write_statement(&statement, draft, slot, out->time.text);
        buf_truncate(&out->envelope, 0);
        envelope_write(&out->envelope, buf_span(&statement), slot.key);
    }
    out->place = slot.place;
    buf_free(&statement);
}
