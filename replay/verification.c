#include "replay/verification.h"

#include "base/device/cpu.h"
#include "base/pool.h"
#include "request/output.h"

const flag verification_flags[] = {
    {"checkpoint", "FILE", .repeats = true,
     .help = "a checkpoint kept elsewhere, which the log must extend; may be repeated"},
    {"threads", "N", .help = "threads that check a store's records (default: every core)"},
    {0},
};

status verification_open(const args *a, verification *out, diag *err)
{
    *out = (verification){0};
    for (const char *path; (path = args_nth(a, "checkpoint", out->checkpoints.n));)
        vec_push(&out->checkpoints, path);
    out->options = (verify_options){args_text(a, "trust"), out->checkpoints.at, out->checkpoints.n,
                                    cpu_usable_cores()};
    return args_int(a, "threads", 1, POOL_MAX_THREADS, &out->options.threads, err);
}

void verification_close(verification *v)
{
    audit_report_free(v->report);
    str_list_free(&v->paths);
    vec_free(&v->checkpoints);
    free(v->receipt_id);
}

status verification_check_logs(verification *v, const args *a, diag *err)
{
    for (size_t i = 0; i < a->operands.n; i++)
        vec_push(&v->paths, str_copy(a->operands.at[i]));
    if (v->paths.n == 0)
        TRY(store_paths_from_args(a, &v->paths, err));
    return verify_logs((const char *const *)v->paths.at, v->paths.n, &v->options, &v->report, err);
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
