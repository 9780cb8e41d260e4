/* `log hold`. */
#include <inttypes.h>
#include <stdio.h>

#include "app/cli/log/shared.h"
#include "base/json_read.h"
#include "base/json_write.h"
#include "base/terminal.h"
#include "replay/holds_and_erasure.h"

static void print_outcome(const args *a, const hold_outcome *h)
{
    bool release = args_has(a, "release");
    upkeep_counts counts = h->counts;
    buf out = {0};
    if (args_has(a, "json")) {
        jw_object(&out, NULL);
        jw_int(&out, release ? "released" : "held", (int64_t)counts.changed);
        if (counts.events)
            jw_int(&out, "events", (int64_t)counts.events);
        jw_int(&out, "unchanged", (int64_t)counts.unchanged);
        jw_int(&out, "kept_by_hold", (int64_t)counts.held);
        if (h->placed.text[0])
            jw_text(&out, "hold", h->placed.text);
        jw_object_end(&out);
    } else {
        if (h->by_name) {
            buf_add_text(&out, "Released the hold");
        } else {
            buf_add_text(&out, release ? "Released " : "Put a hold on ");
            describe_steps(&out, counts.changed, counts.events);
        }
        if (counts.unchanged)
            buf_printf(&out, "; %" PRIu64 " needed no change", counts.unchanged);
        if (counts.held)
            buf_printf(&out, "; %" PRIu64 " still under another hold", counts.held);
        if (h->placed.text[0])
            buf_printf(&out, ". It stands for later receipts too, as %s", h->placed.text);
        buf_add_char(&out, '.');
    }
    buf_add_char(&out, '\n');
    print_and_clear(&out);
}

static status change(const args *a, const char *words, const upkeep_options *o, hold_outcome *out,
                     diag *err)
{
    bool release = args_has(a, "release");
    if (a->operands.n && span_starts_with(span_of(a->operands.at[0]), span_of(HOLD_PREFIX))) {
        if (a->operands.n > 1 || *words || !release)
            return diag_set(err, ERR_BAD_INPUT,
                            "a hold's name goes with --release, and no selection");
        return hold_release_named(a->operands.at[0], o, out, err);
    }
    selection chosen;
    status s = selection_open(a, &chosen, err);
    if (s == OK)
        s = (release ? selection_release : selection_hold)(&chosen, words, o, out, err);
    selection_close(&chosen);
    return s;
}

static status hold(const args *a, const upkeep_options *o, diag *err)
{
    hold_outcome outcome = {0};
    char *words = selection_words(a);
    status s = change(a, words, o, &outcome, err);
    if (s == OK)
        print_outcome(a, &outcome);
    free(words);
    return s;
}

static void write_holds(buf *out, const json_t *holds)
{
    size_t i;
    const json_t *each;
    json_array_foreach (holds, i, each) {
        if (json_member(each, "receipt")) {
            terminal_text(out, json_span(json_member(each, "receipt")), false);
        } else {
            buf_printf(out, "%s  %s  ", json_member_text(each, "hold"),
                       json_member_text(each, "time"));
            terminal_text(out, json_span(json_member(json_member(each, "selector"), "flags")),
                          false);
        }
        buf_add_char(out, '\n');
    }
}

static status add_holds(const args *a, const char *folder, void *list, diag *err)
{
    key_options keys;
    TRY(key_options_from_args(a, &keys, err));
    return store_list_holds(folder, &keys, list, err);
}

static status list_holds(const args *a, diag *err)
{
    key_options keys;
    TRY(key_options_from_args(a, &keys, err));
    if (a->operands.n ||
        a->given.n > 1u + args_has(a, "json") + args_has(a, "store") + keys.n_keys + keys.n_folders)
        return diag_set(err, ERR_BAD_INPUT,
                        "--list takes no flag but --store and --json, and the content's keys");
    json_t *holds = json_array();
    buf out = {0};
    status s = with_each_store(a, false, add_holds, holds, err);
    if (s == OK && args_has(a, "json")) {
        jw_value(&out, NULL, holds);
        buf_add_char(&out, '\n');
    } else if (s == OK) {
        write_holds(&out, holds);
    }
    print_and_clear(&out);
    json_decref(holds);
    return s;
}

static status run_hold(const args *a, diag *err)
{
    return args_has(a, "list") ? list_holds(a, err)
                               : with_store(a, "log hold", "signing-key", NULL, hold, err);
}

static const flag hold_flags[] = {
    {"release", .help = "end the hold"},
    {"list", .help = "print the standing holds, and then the receipts that are held by id"},
    {0},
};

const command log_hold_command = {
    .name = "hold",
    .summary = "Puts receipts and events under a legal hold against erasure and expiry.",
    .usage = "ID... [--release] --reason TEXT\n--where KEY=VALUE [--release] --reason TEXT\n"
             "HOLD --release --reason TEXT\n--list",
    .details =
        "A hold by --where, --caller or --event-type stands, for later receipts and events\n"
        "too, until it is released with the same flags or by its name. Any other covers those\n"
        "that are selected now.",
    .examples = "verbatim log hold --where case=4711 --reason \"appeal filed\"\n"
                "verbatim log hold --where case=4711 --release --reason \"appeal decided\"",
    .flags = {store_flags, selection_flags, hold_flags, reason_flags, log_key_flags, json_flags},
    .max_operands = -1,
    .run = run_hold,
};
