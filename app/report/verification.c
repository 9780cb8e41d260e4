#include "app/report/verification.h"

#include <inttypes.h>

#include "app/report/anchoring.h"
#include "app/report/html.h"
#include "base/number.h"
#include "replay/selection.h"

static const char *const meanings[N_CHECKS] = {
    [CHECK_SIGNATURE] = "every record is exactly as its key signed it",
    [CHECK_TRUSTED_KEY] = "the trust file has that key, and it was not yet retired",
    [CHECK_INCLUSION] = "every record has its place in the log that the checkpoint signs",
    [CHECK_CONSISTENCY] = "the log only grew since the checkpoint that was kept elsewhere",
    [CHECK_COMPLETENESS] = "no record is missing, repeated or out of order",
    [CHECK_CONTENT] = "the content is what was signed, or a signed erasure accounts for it",
    [CHECK_TIMESTAMP] =
        "an authority that you trust stamped this log, and no record's time contradicts it",
    [CHECK_WITNESS] =
        "your quorum of witnesses cosigned this log, and no record's time contradicts it",
};

static table checks_table(const audit_report *v)
{
    static const column columns[] = {
        {.title = "Check"}, {.title = "Result"}, {.title = "Meaning"}, {0}};
    table t = {.columns = columns};
    for (check c = 0; c < N_CHECKS; c++) {
        if (!audit_report_has(v, c))
            continue;
        uint64_t n = v->checks[c].n_findings;
        table_add(&t, check_names[c]);
        table_add(&t, check_state_names[v->checks[c].state]);
        if (n > AUDIT_REPORT_MAX_FINDINGS)
            table_printf(&t, "%" PRIu64 " findings; the first %d are below", n,
                         AUDIT_REPORT_MAX_FINDINGS);
        else if (n)
            table_printf(&t, "%" PRIu64 " finding%s, below", n, plural(n));
        else
            table_add(&t, v->checks[c].state == CHECK_PASSED ? meanings[c]
                                                             : v->checks[c].why_unchecked);
    }
    return t;
}

/* A store that lost its latest records, as a copy of audit.db alone does, is as sound as one that
 * has them. Only a retired key's `until` says where a log must end. */
static void describe_ends(const audit_report *v, buf *text)
{
    size_t open_ends = 0;
    const log_summary *last = NULL;
    vec_foreach (const log_summary, log, &v->logs)
        if (log->is_whole && !log->retired) {
            open_ends += !last || strcmp(last->source, log->source) != 0;
            last = log;
        }
    if (open_ends > 1)
        vec_foreach (const log_summary, log, &v->logs) {
            if (log->is_whole && !log->retired)
                buf_printf(text, " The log %s ends after %" PRIu64 " records.",
                           log->identity.origin, log->head.size);
        }
    else if (last)
        buf_printf(text, " The %s ends after %" PRIu64 " record%s, at %s.",
                   v->logs.n > 1 ? "log in use" : "log", last->head.size, plural(last->head.size),
                   v->end_time.text);
    if (last)
        buf_printf(text, " Nothing vouches for %s%s: later records may be missing.",
                   open_ends > 1 ? "their ends" : "its end",
                   last->has_held ? " beyond the checkpoint" : "");
    if (v->n_clock_jumps)
        buf_printf(text, " The writer's clock jumped %" PRIu64 " time%s.", v->n_clock_jumps,
                   plural(v->n_clock_jumps));
}

/* What the verdict does not vouch for, in paragraphs. The caller frees the list. */
static str_list describe_caveats(const audit_report *v)
{
    str_list lines = {0};
    for (size_t i = 0; i < v->not_covered.n; i++)
        vec_push(&lines, str_format("Not covered: %s.", v->not_covered.at[i]));
    vec_foreach (const unread_records, unread, &v->unread) {
        buf line = {0};
        buf_printf(&line, "Not read again: the first %" PRIu64 " record%s of %s, verified ",
                   unread->count, plural(unread->count), unread->identity.origin);
        if (strcmp(unread->since.text, unread->verified.text) == 0)
            buf_printf(&line, "at %s.", unread->verified.text);
        else
            buf_printf(&line, "between %s and %s.", unread->since.text, unread->verified.text);
        vec_push(&lines, buf_release(&line));
    }
    if (v->unread.n)
        vec_push(&lines, str_copy("The log still commits to those very records. But a later loss "
                                  "of them, a change to their content or index entries, or text "
                                  "that a later erasure left behind would not show."));
    for (size_t i = 0; i < v->clock_jumps.n; i++)
        vec_push(&lines, str_format("Times are unreliable: %s.", v->clock_jumps.at[i]));
    return lines;
}

static char *describe_extent(const audit_report *v)
{
    buf text = {0};
    describe_steps(&text, v->receipts + v->events, v->events);
    buf_printf(&text, " in %" PRIu64 " %srecord%s", v->records, v->unread.n ? "new " : "",
               plural(v->records));
    if (v->erased)
        buf_printf(&text, "; %" PRIu64 " erased, which can no longer be replayed", v->erased);
    if (v->encrypted)
        buf_printf(&text, "; %" PRIu64 " encrypted, and not checked", v->encrypted);
    if (v->damaged)
        buf_printf(&text, "; %" PRIu64 " with damaged content", v->damaged);
    if (v->open_requests)
        buf_printf(&text, "; %" PRIu64 " request%s admitted with no result yet", v->open_requests,
                   plural(v->open_requests));
    buf_add_char(&text, '.');
    describe_ends(v, &text);
    return buf_release(&text);
}

/* The caller frees it. */
static char *headline(const audit_report *v)
{
    status s = audit_report_status(v);
    if (s != OK)
        return str_copy(s == ERR_CHECK_FAILED ? "Verification failed" : "Could not be checked");
    const char *but = anchoring_reservation(v);
    return str_format("%s%s%s",
                      v->checks[CHECK_TRUSTED_KEY].state == CHECK_PASSED
                          ? "Verified"
                          : "Intact under the store's own keys",
                      but ? ", but " : "", but ? but : "");
}

void verification_write_text(const audit_report *v, buf *out)
{
    table checks = checks_table(v);
    table_write_text(&checks, out);
    table_clear(&checks);
    buf_add_char(out, '\n');
    for (size_t i = 0; i < v->findings.n; i++) {
        buf_printf(out, "%s: ", check_names[v->findings.at[i].check]);
        terminal_text(out, span_of(v->findings.at[i].message), false);
        buf_add_char(out, '\n');
    }
    anchoring_write_text(v, out);
    for (size_t i = 0; i < v->logs.n; i++) {
        const log_summary *log = &v->logs.at[i];
        uint64_t after = log->head.size - log->held_size;
        if (log->has_held)
            buf_printf(out, "%s: %" PRIu64 " record%s came after the checkpoint.\n",
                       log->identity.origin, after, plural(after));
    }
    str_list caveats = describe_caveats(v);
    vec_foreach (char *, line, &caveats)
        buf_printf(out, "%s\n", *line);
    str_list_free(&caveats);
    char *verdict = headline(v), *extent = describe_extent(v);
    buf_printf(out, "%s: %s\n", verdict, extent);
    free(verdict);
    free(extent);
}

/* ---- The page ---- */

/* Clears the table, and leaves out one that is empty. */
static void add_section(buf *out, const char *heading, table *t)
{
    if (table_rows(t)) {
        html_heading(out, heading);
        html_table(out, t);
    }
    table_clear(t);
}

static void add_findings(const audit_report *v, buf *out)
{
    static const column columns[] = {{.title = "Check"}, {.title = "Finding"}, {0}};
    table t = {.columns = columns};
    for (size_t i = 0; i < v->findings.n; i++) {
        table_add(&t, check_names[v->findings.at[i].check]);
        table_add(&t, v->findings.at[i].message);
    }
    add_section(out, "Findings", &t);
}

static void add_logs(const audit_report *v, buf *out)
{
    static const column columns[] = {{.title = "Log"},
                                     {.title = "Key"},
                                     {.title = "Root"},
                                     {"Records", true},
                                     {"After the checkpoint", true},
                                     {0}};
    table t = {.columns = columns};
    for (size_t i = 0; i < v->logs.n; i++) {
        const log_summary *log = &v->logs.at[i];
        table_add(&t, log->identity.origin);
        table_printf(&t, "%s%s", log->identity.key.id[0] ? log->identity.key.id : "unknown",
                     log->retired ? " (retired)" : "");
        table_add(&t, digest_hex(log->head.root).text);
        table_printf(&t, "%" PRIu64, log->head.size);
        if (log->has_held)
            table_printf(&t, "%" PRIu64, log->head.size - log->held_size);
        else
            table_add(&t, "–");
    }
    add_section(out, "Logs", &t);
}

static void add_counts(const audit_report *v, buf *out)
{
    static const column columns[] = {{.title = "By"}, {.title = "Value"}, {"Receipts", true}, {0}};
    const struct {
        const char *title;
        json_t *counts;
    } groups[] = {{"Status", v->statuses},
                  {"Policy", v->policies},
                  {"Model", v->models},
                  {"Adapter", v->adapters}};
    table t = {.columns = columns};
    for (size_t i = 0; i < COUNT_OF(groups); i++) {
        const char *name;
        json_t *count;
        json_object_foreach (groups[i].counts, name, count) {
            table_add(&t, groups[i].title);
            table_add(&t, name);
            table_printf(&t, "%" JSON_INTEGER_FORMAT, json_integer_value(count));
        }
    }
    add_section(out, "Receipts", &t);
    if (v->receipts)
        html_paragraph(out, "They were signed from %s to %s, by the operator's clock.",
                       v->first_time.text, v->last_time.text);
}

/* Last, since in print it runs over pages. */
static void add_list(const audit_report *v, const table *receipts, buf *out)
{
    if (table_rows(receipts) == 0)
        return;
    html_heading(out, v->events ? "List of receipts and events" : "List of receipts");
    if (table_rows(receipts) < v->receipts + v->events)
        html_paragraph(out, "These are the first %zu. `verbatim log list --csv` gives them all.",
                       table_rows(receipts));
    html_table(out, receipts);
}

void verification_write_page(const audit_report *v, const table *inputs, const table *receipts,
                             buf *out)
{
    status s = audit_report_status(v);
    bool trusted = v->checks[CHECK_TRUSTED_KEY].state == CHECK_PASSED;
    char *verdict = headline(v), *extent = describe_extent(v);
    html_begin(out, "Verification report");
    html_banner(out,
                s == ERR_CHECK_FAILED                             ? TONE_BAD
                : s == OK && trusted && !anchoring_reservation(v) ? TONE_GOOD
                                                                  : TONE_UNSURE,
                verdict, extent);
    free(verdict);
    free(extent);
    html_table(out, inputs);
    table checks = checks_table(v);
    add_section(out, "Checks", &checks);
    str_list caveats = describe_caveats(v);
    vec_foreach (char *, line, &caveats)
        html_paragraph(out, "%s", *line);
    str_list_free(&caveats);
    add_findings(v, out);
    anchoring_write_page(v, out);
    add_counts(v, out);
    add_logs(v, out);
    html_heading(out, "What this shows");
    html_paragraph(out, "A signature shows who recorded an answer, with which request, model and "
                        "policy, and that none of it has changed since. No model was run for this "
                        "report: that the model gives this answer is shown by a replay. Neither "
                        "shows that the answer is right.");
    if (v->events)
        html_paragraph(out, "An event is its caller's own statement. The signature shows who "
                            "made it and when, and not that it is true.");
    add_list(v, receipts, out);
    anchoring_write_list(v, out);
    html_end(out);
}
