#include "replay/attestation.h"

#include "audit/store/writer.h"
#include "base/json_write.h"

enum { RESULTS_IN_A_RECORD = 10000 };

struct attestation {
    audit_writer *writer;
    const char *why;
    buf runtime; /* the manifest of the engine behind these results */
    buf results; /* the inside of a JSON array */
    replay_counts counts;
    size_t n;
};

status attestation_open(const char *store, const char *signing_key, container_image container,
                        const char *why, attestation **out, diag *err)
{
    buf manifest = {0};
    manifest_write(&manifest, NULL, container);
    audit_options options = {
        .folder = store, .signing_key = signing_key, .manifest = buf_span(&manifest)};
    audit_writer *writer;
    status s = audit_writer_open(&options, &writer, err);
    buf_free(&manifest);
    if (s != OK)
        return diag_prefix(err, "cannot attest");
    *out = mem_new(1, sizeof **out);
    **out = (attestation){.writer = writer, .why = why};
    return OK;
}

static void forget_results(attestation *a)
{
    buf_free(&a->runtime);
    buf_free(&a->results);
    *a = (attestation){.writer = a->writer, .why = a->why};
}

void attestation_close(attestation *a)
{
    if (!a)
        return;
    audit_writer_close(a->writer);
    forget_results(a);
    free(a);
}

status attestation_sign(attestation *a, diag *err)
{
    if (a->n == 0)
        return OK;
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
    status s = audit_record_replay(a->writer, buf_span(&fields), buf_span(&report), a->why, err);
    buf_free(&fields);
    buf_free(&report);
    forget_results(a);
    return s == OK ? OK : diag_prefix(err, "cannot attest");
}

status attestation_add(attestation *a, const replay_result *r, diag *err)
{
    if (r->runtime.n && a->runtime.n && !span_equal(r->runtime, buf_span(&a->runtime)))
        TRY(attestation_sign(a, err));
    if (r->runtime.n && !a->runtime.n)
        buf_add_span(&a->runtime, r->runtime);
    jw_object(&a->results, NULL);
    replay_verdicts_write(&a->results, r);
    jw_text(&a->results, "envelope",
            r->receipt ? digest_label(sha256(r->receipt->envelope)).text : NULL);
    jw_object_end(&a->results);
    replay_count(&a->counts, r);
    return ++a->n == RESULTS_IN_A_RECORD ? attestation_sign(a, err) : OK;
}
