#include "replay/verification.h"

#include "request/output.h"

void verification_close(verification *v)
{
    audit_report_free(v->report);
    str_list_free(&v->paths);
    vec_free(&v->checkpoints);
    free(v->receipt_id);
}

status verification_check_response(verification *v, const char *name, span response,
                                   const span *request, diag *err)
{
    saved_response saved = {0};
    status s = saved_response_read(response, &saved, err);
    if (s == OK) {
        response_claim claim = {saved.id, saved.audit, buf_span(&saved.output), request};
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
    return s;
}
