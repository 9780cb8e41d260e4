/* The `golden` command, and `golden merge`. */
#include "app/cli/golden/shared.h"

#include "replay/shard.h"

static status merge(const args *a, diag *err)
{
    json_t *report;
    status s = shard_merge(a->operands.at, a->operands.n, "cases", &report, err);
    if (s == OK)
        s = golden_report_show(a, report, err);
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
