#include "replay/verification.h"

#include "base/json_field.h"
#include "base/json_read.h"
#include "request/output.h"

void verification_close(verification *v)
{
    audit_report_free(v->report);
    str_list_free(&v->paths);
    vec_foreach (working_copy *, copy, &v->archives)
        working_copy_close(*copy);
    vec_free(&v->archives);
    vec_free(&v->checkpoints);
    free(v->receipt_id);
}

/* The response, if it is an event's; or NULL. The caller owns it. */
static json_t *parse_if_event(span response)
{
    enum { MOST_BYTES = 1 << 20 }; /* far above any, so that no long answer is parsed twice */
    json_t *parsed = NULL;
    diag ignored;
    if (response.n <= MOST_BYTES && json_parse(response, JSON_KEEP_LONG, &parsed, &ignored) == OK &&
        is_event_id(json_span(json_member(parsed, "id")).at))
        return parsed;
    json_decref(parsed);
    return NULL;
}

/* Any other member could pass for what was signed. */
static status read_event(const json_t *event, saved_response *out, diag *err)
{
    if (fields_only(event, "id, audit", err) != OK)
        return diag_set(err, ERR_CHECK_FAILED,
                        "it has more than an event's id and audit, which is all that was sent");
    out->id = str_copy(json_member_text(event, "id"));
    out->audit = json_incref(json_member(event, "audit"));
    return OK;
}

/* The file, if it is a copy of a receipt; or NULL. The caller owns it. */
static json_t *parse_if_copy(span saved)
{
    span mark = span_of("\"payloadType\"");
    json_t *parsed = NULL;
    diag ignored;
    if (memmem(saved.at, saved.n, mark.at, mark.n) &&
        json_parse(saved, JSON_KEEP_LONG, &parsed, &ignored) == OK && is_receipt_copy(parsed))
        return parsed;
    json_decref(parsed);
    return NULL;
}

status verification_check_response(verification *v, const char *name, span response,
                                   const span *request, diag *err)
{
    json_t *copy = parse_if_copy(response);
    if (copy) {
        status checked = verify_copy(copy, request, &v->options, &v->report, err);
        v->receipt_id = str_copy(json_member_text(copy, "id"));
        json_decref(copy);
        return checked;
    }
    saved_response saved = {0};
    json_t *event = parse_if_event(response);
    status s = event ? read_event(event, &saved, err) : saved_response_read(response, &saved, err);
    if (s == OK) {
        response_claim claim = {saved.id,
                                saved.audit,
                                buf_span(&saved.output),
                                request,
                                .is_event = event != NULL,
                                .not_covered = saved.not_covered};
        s = verify_response(&claim, &v->options, &v->report, err);
    } else {
        diag_prefix(err, "%s", name);
    }
    if (s == ERR_CHECK_FAILED) { /* it has a form that no signed response has */
        audit_report_take(v->report = audit_report_new(), CHECK_CONTENT, s, err);
        audit_report_skip_all(v->report, "the response could not be read");
        s = OK;
    }
    v->receipt_id = str_copy(saved.id);
    saved_response_free(&saved);
    json_decref(event);
    return s;
}
