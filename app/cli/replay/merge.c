/* `replay --merge`: the reports of a sharded replay, as one. */
#include <stdio.h>

#include "app/cli/replay/output.h"
#include "app/cli/shard_merge.h"
#include "base/json_write.h"
#include "service/options/selection.h"

/* Adds each count in `from` to its namesake. */
static void add_counts(json_t *to, json_t *from)
{
    const char *name;
    json_t *value;
    json_object_foreach (from, name, value) {
        json_t *sum = json_object_get(to, name);
        json_int_t total;
        if (json_is_integer(value) &&
            !__builtin_add_overflow(json_integer_value(sum), json_integer_value(value), &total))
            json_integer_set(sum, total);
        else if (json_is_object(value) && strcmp(name, "shard") != 0)
            add_counts(sum, value);
    }
}

static void describe(buf *out, const json_t *report)
{
    json_t *row, *why;
    const char *subject;
    size_t i;
    json_array_foreach (json_member(report, "results"), i, row) {
        span standing = json_span(json_member(row, "result")),
             id = json_span(json_member(row, "id"));
        if (!span_is(standing, "mismatched") && !span_is(standing, "unchecked"))
            continue;
        buf_printf(out, "%s %s\n", id.n ? id.at : "an unreadable record", standing.at);
        json_object_foreach (json_member(row, "reasons"), subject, why)
            buf_printf(out, "  %s: %s\n", subject, json_span(why).at);
    }
    buf_printf(out, "%lld matched, %lld mismatched, %lld skipped",
               json_integer_value(json_member(report, "matched")),
               json_integer_value(json_member(report, "mismatched")),
               json_integer_value(json_member(report, "skipped")));
    json_int_t unsearched = json_integer_value(json_member(report, "erased_unsearched"));
    if (unsearched) {
        buf_add_text(out, "; ");
        describe_unsearched(out, (uint64_t)unsearched);
    }
}

/* A mismatch in any shard outranks what another could not check. */
static status worst_ending(const json_t *parts, diag *err)
{
    status worst = OK;
    json_t *part;
    size_t i;
    json_array_foreach (parts, i, part) {
        const json_t *about = json_member(part, "shard");
        json_int_t exit = json_integer_value(json_member(about, "status"));
        if (exit && worst != ERR_CHECK_FAILED)
            worst =
                diag_set(err, exit == 1 ? ERR_CHECK_FAILED : ERR_UNAVAILABLE, "shard %zu/%zu: %s",
                         i, json_array_size(parts), json_span(json_member(about, "message")).at);
    }
    return worst;
}

static void print_merged(const json_t *parts, json_t *rows, bool as_json)
{
    json_t *report = json_array_get(parts, 0);
    for (size_t i = 1; i < json_array_size(parts); i++)
        add_counts(report, json_array_get(parts, i));
    json_object_del(report, "shard");
    json_object_set(report, "results", rows);
    buf text = {0}, safe = {0};
    if (as_json) {
        jw_value(&safe, NULL, report);
    } else {
        describe(&text, report);
        terminal_text(&safe, buf_span(&text), true);
    }
    puts(safe.at);
    buf_free(&text);
    buf_free(&safe);
}

status replay_merge(const char *const *paths, size_t n, bool as_json, diag *err)
{
    json_t *parts, *rows;
    status s = shard_merge(paths, n, "results", &parts, &rows, err);
    if (s == OK) {
        s = worst_ending(parts, err);
        print_merged(parts, rows, as_json);
    }
    json_decref(parts);
    json_decref(rows);
    return s;
}
