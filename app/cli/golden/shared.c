#include "app/cli/golden/shared.h"

#include "app/eval/golden/report.h"
#include "base/file.h"
#include "replay/golden/suite.h"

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
