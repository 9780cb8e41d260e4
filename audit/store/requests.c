#include "audit/store/requests.h"

#include "base/json_read.h"
#include "base/json_write.h"

/* Leaves room in an envelope for what an `interrupted` result adds. */
enum { FIELDS_MAX_BYTES = 40000 };

status fields_parse(span text, json_t **out, diag *err)
{
    if (text.n > FIELDS_MAX_BYTES)
        return diag_set(err, ERR_BAD_INPUT,
                        "a record's fields are larger than the limit of %d bytes",
                        FIELDS_MAX_BYTES);
    TRY(json_parse(text.n ? text : span_of("{}"), 0, out, err));
    if (!json_is_object(*out))
        return diag_set(err, ERR_BAD_INPUT, "a record's fields must be a JSON object");
    const char *name;
    json_t *value;
    json_object_foreach (*out, name, value)
        if (!is_provenance(name))
            return diag_set(err, ERR_BAD_INPUT, "the field \"%s\" is the log's own", name);
    return OK;
}

void members_add_provenance(buf *out, json_t *object, const json_t *except)
{
    const char *name;
    json_t *value;
    json_object_foreach (object, name, value)
        if (is_provenance(name) && !json_object_get(except, name))
            jw_value(out, name, value);
}

status request_admit(appender *a, admission *request, const uint64_t *policy_file,
                     request_part part, signed_record *out, diag *err)
{
    buf fields = {0};
    jw_text(&fields, "id", request->id);
    if (policy_file)
        jw_decimal(&fields, "policy_file", *policy_file);
    jw_members(&fields, buf_span(&request->provenance));
    unsigned_record entry = {RECORD_ADMITTED,         buf_span(&fields),
                             .salted = part.openings, .n_salted = part.n_openings,
                             .id = request->id,       .model = request->model.text};
    status s = append_record(a, &entry, out, err);
    buf_free(&fields);
    TRY(s);
    sql_run(a->db, "INSERT INTO open_requests VALUES (?, ?, ?, ?)", "tiit", request->id,
            out->place.log, out->place.index, a->presence.name);
    request->place = out->place;
    request->time = out->time;
    return OK;
}

static bool find_open(appender *a, const char *id, record_place *place)
{
    return store_place(a->db, "SELECT log, idx FROM open_requests WHERE id = ?", id, place) &&
           place->log >= 0 && place->log <= append_active_log(a);
}

bool request_is_open(appender *a, const char *id)
{
    record_place place;
    return find_open(a, id, &place);
}

status request_finish(appender *a, const admission *request, request_part part, signed_record *out,
                      diag *err)
{
    record_place place;
    if (!find_open(a, request->id, &place))
        return diag_set(err, ERR_UNAVAILABLE, "the request %s is not open in the store",
                        request->id);
    buf fields = {0};
    jw_text(&fields, "id", request->id);
    jw_decimal(&fields, "admitted", request->place.index);
    jw_text(&fields, "admitted_time", request->time.text);
    jw_text(&fields, "status", part.ending);
    jw_members(&fields, buf_span(&request->provenance));
    jw_members(&fields, part.fields);
    unsigned_record entry = {.kind = RECORD_RESULT,
                             .fields = buf_span(&fields),
                             .inherited = request->subjects,
                             .n_inherited = request->n_subjects,
                             .salted = part.openings,
                             .n_salted = part.n_openings,
                             .id = request->id,
                             .admitted = request->place.index,
                             .terms = request->terms.n ? &request->terms : NULL};
    status s = append_to_log(a, place.log, &entry, out, err);
    buf_free(&fields);
    if (s == OK)
        sql_run(a->db, "DELETE FROM open_requests WHERE id = ?", "t", request->id);
    return s;
}

static admission admission_of(const record *admitted, record_place place)
{
    admission request = {.place = place, .n_subjects = admitted->n_subjects};
    snprintf(request.id, sizeof request.id, "%s", admitted->id);
    snprintf(request.time.text, sizeof request.time.text, "%s", admitted->time);
    memcpy(request.subjects, admitted->subjects, sizeof request.subjects);
    members_add_provenance(&request.provenance, admitted->predicate, NULL);
    return request;
}

status request_interrupt(appender *a, const char *id, diag *err)
{
    record_place place;
    record admitted;
    if (!find_open(a, id, &place))
        return OK;
    TRY(store_record(a->db, &a->logs, place, &admitted, err));
    admission request = admission_of(&admitted, place);
    status s =
        admitted.kind == RECORD_ADMITTED && strcmp(admitted.id, id) == 0
            ? request_finish(a, &request, (request_part){.ending = "interrupted"}, NULL, err)
            : diag_set(err, ERR_CHECK_FAILED,
                       "the store lists %s as open, but has no `admitted` record for it", id);
    buf_free(&request.provenance);
    record_free(&admitted);
    return s;
}

status requests_recover(appender *a, diag *err)
{
    presence_sweep(a->folder.path);
    str_list orphans = {0};
    sqlite3_stmt *q =
        sql_query(a->db, "SELECT id, owner FROM open_requests WHERE owner != ? ORDER BY log, idx",
                  "t", a->presence.name);
    while (sql_row(a->db, q))
        if (!presence_exists(a->folder.path, sql_text(q, 1)))
            vec_push(&orphans, str_copy(sql_text(q, 0)));
    status s = OK;
    for (size_t i = 0; s == OK && i < orphans.n; i++)
        s = request_interrupt(a, orphans.at[i], err);
    str_list_free(&orphans);
    return s;
}
