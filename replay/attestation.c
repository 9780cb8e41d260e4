#include "replay/attestation.h"

#include "base/json_write.h"

enum { RESULTS_IN_A_RECORD = 10000 };

status attestation_open(const char *store, const char *signing_key, container_image container,
                        const char *why, attestation *out, diag *err)
{
    buf manifest = {0};
    manifest_write(&manifest, NULL, container);
    audit_options options = {
        .folder = store, .signing_key = signing_key, .manifest = buf_span(&manifest)};
    *out = (attestation){.why = why};
    status s = audit_writer_open(&options, &out->writer, err);
    buf_free(&manifest);
    return s == OK ? OK : diag_prefix(err, "cannot attest");
}

static void forget_results(attestation *a)
{
    buf_free(&a->runtime);
    buf_free(&a->results);
    a->counts = (replay_counts){0};
}

void attestation_close(attestation *a)
{
    audit_writer_close(a->writer);
    forget_results(a);
}

void attestation_sign(attestation *a)
{
    if (a->counts.results == 0 || a->failure.code != OK)
        return;
    buf fields = {0}, report = {0};
    jw_object(&fields, NULL);
    replay_counts_write(&fields, &a->counts);
    jw_object_end(&fields);
    jw_object(&report, NULL);
    jw_raw(&report, "runtime", a->runtime.n ? buf_span(&a->runtime) : span_of("null"));
    jw_array(&report, "results");
    buf_add_span(&report, buf_span(&a->results));
    jw_array_end(&report);
    jw_object_end(&report);
    if (audit_record_replay(a->writer, buf_span(&fields), buf_span(&report), a->why, &a->failure) !=
        OK)
        diag_prefix(&a->failure, "cannot attest");
    buf_free(&fields);
    buf_free(&report);
    forget_results(a);
}

void attestation_add(attestation *a, const replay_result *r)
{
    if (!a->writer)
        return;
    if (r->runtime.n && a->runtime.n && !span_equal(r->runtime, buf_span(&a->runtime)))
        attestation_sign(a);
    if (r->runtime.n && !a->runtime.n)
        buf_add_span(&a->runtime, r->runtime);
    jw_object(&a->results, NULL);
    replay_verdicts_write(&a->results, r);
    jw_text(&a->results, "envelope",
            r->receipt ? digest_label(sha256(r->receipt->envelope)).text : NULL);
    jw_object_end(&a->results);
    replay_count(&a->counts, r);
    if (a->counts.results == RESULTS_IN_A_RECORD)
        attestation_sign(a);
}
