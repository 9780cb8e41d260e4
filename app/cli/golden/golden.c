/* The `golden` command, what its subcommands share, and `golden merge`. */
#include "app/cli/golden/golden.h"

#include "app/eval/golden/report.h"
#include "app/eval/golden/suite.h"
#include "base/file.h"
#include "replay/shard.h"

const flag golden_file_flags[] = {
    {"golden", "FILE", .help = "the expected answers (default: x.golden.jsonl, for x.jsonl)"},
    {0},
};

const flag golden_report_flags[] = {
    {"json", .help = "print every case, and the counts, as JSON"},
    {"junit", "FILE", .help = "also write JUnit XML"},
    {"markdown", "FILE", .help = "also write a Markdown summary"},
    {0},
};

status golden_file_from_args(const args *a, char **path, golden_file *out, diag *err)
{
    if (a->operands.n == 0)
        return diag_set(err, ERR_BAD_INPUT, "name a suite: a JSON Lines file of requests");
    const char *suite_path = a->operands.at[0];
    if (strstr(suite_path, ".golden.jsonl"))
        return diag_set(err, ERR_BAD_INPUT, "%s holds expected answers; name its suite",
                        suite_path);
    if (strcmp(suite_path, "-") == 0 && !args_has(a, "golden"))
        return diag_set(err, ERR_BAD_INPUT, "a suite on standard input needs --golden FILE");
    *path = args_has(a, "golden") ? str_copy(args_text(a, "golden"))
                                  : suite_neighbour(suite_path, ".golden.jsonl");
    return golden_file_read(*path, out, err);
}

static status save(const char *path, golden_report_writer *write, const json_t *report, mode_t mode,
                   diag *err)
{
    if (!path)
        return OK;
    buf text = {0};
    write(&text, report);
    /* In place, since CI may hand over a file that is mounted, or a device. */
    status s = file_overwrite(path, buf_span(&text), mode, err);
    buf_free(&text);
    return s;
}

status golden_report_show(const args *a, json_t *report, diag *err)
{
    golden_report_count(report);
    buf text = {0};
    (args_has(a, "json") ? golden_report_json : golden_report_text)(&text, report);
    print_and_clear(&text);
    mode_t mode = MODE_SHARED; /* the operands are a suite, or the reports of its shards */
    for (size_t i = 0; i < a->operands.n; i++)
        mode &= mode_like(a->operands.at[i]);
    TRY(save(args_text(a, "junit"), golden_report_junit, report, mode, err));
    TRY(save(args_text(a, "markdown"), golden_report_markdown, report, mode, err));
    return golden_report_status(report, err);
}

static status merge(const args *a, diag *err)
{
    json_t *report;
    TRY(shard_merge(a->operands.at, a->operands.n, "cases", &report, err));
    status s = golden_report_show(a, report, err);
    json_decref(report);
    return s;
}

static const command merge_command = {
    .name = "merge",
    .summary = "Joins the reports of a sharded check into one.",
    .usage = "REPORT... [FLAGS]",
    .details = "Each REPORT is what `golden check --shard I/N --json` printed. The status is the\n"
               "whole check's, and 1 if a shard or a case is missing or repeated.",
    .examples = "verbatim golden merge parts/*.json --junit golden.xml",
    .flags = {golden_report_flags},
    .max_operands = -1,
    .run = merge,
};

static const command *const subcommands[] = {&golden_record_command, &golden_check_command,
                                             &golden_promote_command, &merge_command, NULL};

const command golden_command = {
    .name = "golden",
    .summary = "Pins the exact outputs of a suite of prompts, and says what moved them.",
    .usage = "COMMAND [FLAGS]\nCOMMAND --help",
    .examples = "verbatim golden record prompts.jsonl -m ./model --arithmetic portable-1\n"
                "verbatim golden check prompts.jsonl -m ./model",
    .subcommands = subcommands,
};
