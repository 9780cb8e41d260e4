/* What the program wrote, or a server answered, and comes back as a file. */
#include "app/cli/command.h"
#include "app/eval/ab/report.h"
#include "app/eval/ab/response.h"
#include "audit/record/envelope.h"
#include "base/json_write.h"
#include "replay/golden/answer.h"
#include "request/output.h"
#include "tests/fuzz/forger.h"
#include "tests/fuzz/fuzz.h"

/* ---- Responses ---- */

static void read_as_ab_does(span body)
{
    json_t *response;
    if (!sometimes(accepted(ab_response_parse(body, &response, &err))))
        return;
    buf kept = {0};
    jw_object(&kept, NULL);
    ab_response_write(&kept, response);
    jw_object_end(&kept);
    require(is_json(buf_span(&kept)));
    buf_free(&kept);
    json_decref(response);
}

static void read_as_goldens_do(span body)
{
    json_t *response;
    saved_response saved;
    if (!accepted(json_parse(body, 0, &response, &err)))
        return;
    if (sometimes(accepted(saved_response_read(body, &saved, &err)))) {
        json_t *answer = json_object();
        accepted(answer_add_response(answer, response, buf_span(&saved.output), &err));
        json_decref(answer);
        saved_response_free(&saved);
    }
    json_decref(response);
}

/* Parts: a response or a stream, and a statement, which is signed and stands in for @RECEIPT@,
 * or in a copy for "@ENVELOPE@". */
static void read_response(span input, const char *form)
{
    span body = next_part(&input), mark = span_of("@RECEIPT@");
    bool is_copy = !memmem(body.at, body.n, mark.at, mark.n);
    mark = is_copy ? span_of("\"@ENVELOPE@\"") : mark;
    const char *at = memmem(body.at, body.n, mark.at, mark.n);
    buf envelope = {0}, file = {0};
    buf_add(&file, body.at, at ? (size_t)(at - body.at) : body.n);
    if (at) {
        envelope_write(&envelope, next_part(&input), forger_key());
        (is_copy ? buf_add_span : base64_encode)(&file, buf_span(&envelope));
        buf_add(&file, at + mark.n, (size_t)(body.at + body.n - at) - mark.n);
    }
    sometimes(RUN(verify_command, scratch_file("response", buf_span(&file)), "--trust",
                  forger_trust_file(), "--threads", "1", form));
    read_as_ab_does(body);
    read_as_goldens_do(body);
    buf_free(&envelope);
    buf_free(&file);
}

/* ---- Shards ---- */

/* Parts: two shards' reports. */
static void merge_reports(span input, const char *form)
{
    const char *first = scratch_file("0.json", next_part(&input));
    const char *second = scratch_file("1.json", next_part(&input));
    sometimes(RUN(golden_command, "merge", first, second, "--junit", scratch("junit.xml"),
                  "--markdown", scratch("summary.md"), form));
    sometimes(RUN(replay_command, "--merge", first, second, form));
    sometimes(
        RUN(whatif_command, "--merge", first, second, "--report", scratch("whatif.html"), form));
}

/* ---- Experiments ---- */

static double any_cosine(void *user, span a, span b)
{
    (void)user;
    return 1 / (double)(1 + a.n + b.n);
}

static void report_on(const ab_design *design, const ab_arm *arms, size_t n)
{
    void (*const writers[])(buf *, const ab_analysis *) = {
        ab_write_json, ab_write_text, ab_write_csv, ab_write_page, ab_write_chart};
    ab_analysis analysis = ab_analyse(design, arms, n, any_cosine, NULL);
    for (size_t i = 0; i < COUNT_OF(writers); i++) {
        buf text = {0};
        writers[i](&text, &analysis);
        require(i ? is_utf8(buf_span(&text)) : is_json(buf_span(&text)));
        buf_free(&text);
    }
    ab_analysis_free(&analysis);
}

/* Parts: each arm's saved results, for one prompt. */
static void read_results(span input)
{
    ab_design design = {.repeats = 2, .rounds = 1};
    ab_arm arms[2] = {0};
    size_t n = 0;
    vec_push(&design.tiers, 4);
    require_ok(ab_add_control(&design, "Hello", &completions_dialect, &err));
    for (bool whole = true; whole && n < COUNT_OF(arms); n += whole) {
        const char *path = scratch_file(n ? "b.jsonl" : "a.jsonl", next_part(&input));
        require_ok(ab_arm_parse("saved=results", &(ab_setting){0}, &arms[n], &err));
        whole = accepted(ab_results_start(&arms[n].results, json_object(), path, &design, &err)) &&
                arms[n].results.rounds.n > 1;
    }
    if (sometimes(n > 0))
        report_on(&design, arms, n);
    for (size_t i = 0; i < COUNT_OF(arms); i++)
        ab_arm_close(&arms[i]);
    ab_design_free(&design);
}

/* The first part says what the others are. */
void fuzz_saved(span input)
{
    const char *form = input.n % 2 ? "--json" : "--";
    span kind = next_part(&input);
    if (span_is(kind, "shards"))
        merge_reports(input, form);
    else if (span_is(kind, "ab"))
        read_results(input);
    else
        read_response(input, form);
}
