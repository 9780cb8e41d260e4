/* Files of requests, suites and golden files, and the receipts that answer a suite. */
#include "app/cli/command.h"
#include "app/eval/golden/report.h"
#include "base/file.h"
#include "replay/golden/answer.h"
#include "replay/golden/judge.h"
#include "request/json_lines.h"
#include "tests/fuzz/forger.h"
#include "tests/fuzz/fuzz.h"

static void read_requests(const char *path)
{
    json_lines *input;
    size_t last = 0;
    require_ok(json_lines_open(path, &input, &err));
    for (json_line line; json_lines_next(input, &line); last = line.line) {
        require(line.line >= last);
        if (is_accepted(line.error.code, &line.error))
            require(is_utf8(line.body));
    }
    json_lines_close(input);
}

/* What is written reads back, and is then written the same. */
static void require_stable(const golden_file *file)
{
    const char *path = scratch("written.jsonl");
    golden_file again;
    buf first = {0}, second = {0};
    require_ok(golden_file_write(file, path, MODE_PRIVATE, &err));
    require_ok(file_read(path, GOLDEN_MAX_BYTES, &first, &err));
    require_ok(golden_file_read(path, &again, &err));
    require_ok(golden_file_write(&again, path, MODE_PRIVATE, &err));
    require_ok(file_read(path, GOLDEN_MAX_BYTES, &second, &err));
    require(span_equal(buf_span(&first), buf_span(&second)));
    golden_file_free(&again);
    buf_free(&first);
    buf_free(&second);
}

static void write_reports(json_t *report)
{
    golden_report_writer *const writers[] = {golden_report_text, golden_report_json,
                                             golden_report_junit, golden_report_markdown};
    golden_report_count(report);
    for (size_t i = 0; i < COUNT_OF(writers); i++) {
        buf text = {0};
        writers[i](&text, report);
        require(is_utf8(buf_span(&text)));
        buf_free(&text);
    }
}

/* Each case gets the answer that was recorded for the one before it. */
static void judge(golden_roster *roster, golden_level level)
{
    json_t *report = json_pack("{s[]}", "cases"), *previous = NULL;
    for (size_t i = 0; i < roster->items.n; i++) {
        golden_item *item = &roster->items.at[i];
        golden_item_tokens(item);
        if (golden_item_is_due(item) && item->recorded) {
            item->answer = json_deep_copy(previous ? previous : item->recorded);
            item->first_diff = answer_difference(item->recorded, item->answer);
            outcome proposal = answer_proposal(item->recorded, 500);
            outcome_free(&proposal);
            previous = item->recorded;
        }
        json_array_append_new(json_member(report, "cases"), golden_judge(item, level));
    }
    write_reports(report);
    json_decref(report);
}

/* What is recorded from receipts then holds against them. */
static void answer_from_receipts(const char *path, span input)
{
    const char *ids = scratch_file("ids.json", next_part(&input));
    const char *bundle = forge_bundle(input), *trust = forger_trust_file();
    if (sometimes(RUN(golden_command, "record", path, "--receipts", ids, "--store", bundle,
                      "--trust", trust, "--arithmetic", "portable-1", "--seed", "1",
                      "--template-date", "1970-01-01")))
        require(RUN(golden_command, "check", path, "--receipts", ids, "--store", bundle, "--trust",
                    trust));
}

/* Parts: a suite, its golden file, a policy file, the file of --receipts, and forge_bundle's. */
void fuzz_suite(span input)
{
    golden_level level = input.n % LEVELS;
    const char *requests = scratch_file("suite.jsonl", next_part(&input));
    const char *answers = scratch_file("suite.golden.jsonl", next_part(&input));
    suite cases;
    golden_file expected;
    golden_roster roster = {0};
    policy_file *policies = NULL;
    read_requests(requests);
    bool has_cases = sometimes(accepted(suite_read(requests, &cases, &err)));
    bool has_answers = sometimes(accepted(golden_file_read(answers, &expected, &err)));
    if (input.n)
        accepted(policy_file_parse(next_part(&input), &policies, &err));
    if (has_answers && expected.arithmetic)
        require_stable(&expected);
    if (has_cases && has_answers &&
        sometimes(accepted(golden_roster_make(&cases, &expected, policies, false, &roster, &err))))
        judge(&roster, level);
    golden_roster_free(&roster);
    policy_file_release(policies);
    golden_file_free(&expected);
    suite_free(&cases);
    if (input.n)
        answer_from_receipts(requests, input);
}
