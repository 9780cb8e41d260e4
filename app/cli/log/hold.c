/* `log hold`. */
#include <inttypes.h>
#include <stdio.h>

#include "app/cli/log/shared.h"
#include "base/json_read.h"
#include "base/json_write.h"
#include "base/note.h"
#include "base/number.h"
#include "base/terminal.h"

typedef struct {
    const args *args;
    const upkeep_options *options;
    selection chosen;
    str_list ids;
    char *words; /* the selection's, if it is by reference; else NULL */
    upkeep_counts counts;
    hold_name placed;
    size_t released; /* standing holds */
} holding;

static void print_outcome(const holding *h)
{
    bool release = args_has(h->args, "release");
    upkeep_counts counts = h->counts;
    buf out = {0};
    if (args_has(h->args, "json")) {
        jw_object(&out, NULL);
        jw_int(&out, release ? "released" : "held", (int64_t)counts.changed);
        jw_int(&out, "unchanged", (int64_t)counts.unchanged);
        jw_int(&out, "kept_by_hold", (int64_t)counts.held);
        if (h->placed.text[0])
            jw_text(&out, "hold", h->placed.text);
        jw_object_end(&out);
    } else {
        if (h->released && !h->words)
            buf_add_text(&out, "Released the hold");
        else
            buf_printf(&out, "%s %" PRIu64 " receipt%s", release ? "Released" : "Put a hold on",
                       counts.changed, plural(counts.changed));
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

static status place(holding *h, int64_t running, diag *err)
{
    const char *const *ids = (const char *const *)h->ids.at;
    if (running && !h->words)
        note_printf("requests that are still running (%" PRId64 ") are not held", running);
    if (h->ids.n == 0 && !(running && h->words))
        return refuse_no_match(&h->chosen, running, err);
    if (!h->words)
        return store_hold(h->options, ids, h->ids.n, false, &h->counts, err);
    return store_hold_standing(h->options, &h->chosen.filter, h->words, ids, h->ids.n, &h->placed,
                               &h->counts, err);
}

/* A release by reference, even a repeated one, ends no hold that someone placed by id. */
static status release(holding *h, diag *err)
{
    const char *const *ids = (const char *const *)h->ids.at;
    if (h->words)
        TRY(store_release_standing(h->options, h->words, ids, h->ids.n, &h->released, &h->counts,
                                   err));
    if (h->released)
        return OK;
    if (h->ids.n == 0)
        return selection_no_match(&h->chosen, err);
    TRY(h->words ? store_release_old(h->options, ids, h->ids.n, &h->counts, err)
                 : store_hold(h->options, ids, h->ids.n, true, &h->counts, err));
    if (h->counts.changed == 0 && h->counts.held)
        return diag_set(
            err, ERR_UNAVAILABLE,
            "nothing was released: a hold that was placed in another way covers %" PRIu64
            " of these; `verbatim log hold --list` shows it",
            h->counts.held);
    return OK;
}

static status release_by_name(holding *h, const char *name, diag *err)
{
    char *words = selection_words(h->args);
    bool alone = h->args->operands.n == 1 && !*words && args_has(h->args, "release");
    free(words);
    if (!alone)
        return diag_set(err, ERR_BAD_INPUT, "a hold's name goes with --release, and no selection");
    TRY(store_release_standing(h->options, name, NULL, 0, &h->released, &h->counts, err));
    return h->released ? OK : diag_set(err, ERR_BAD_INPUT, "no hold %s stands", name);
}

static status change(holding *h, diag *err)
{
    const args *a = h->args;
    if (a->operands.n && span_starts_with(span_of(a->operands.at[0]), span_of(HOLD_PREFIX)))
        return release_by_name(h, a->operands.at[0], err);
    int64_t running = 0;
    TRY(gather_ids(a, h->options, &h->chosen, &h->ids, &running, err));
    if (!h->chosen.ids.n && filter_has_references(&h->chosen.filter))
        h->words = selection_words(a);
    return args_has(a, "release") ? release(h, err) : place(h, running, err);
}

static status hold(const args *a, const upkeep_options *o, diag *err)
{
    holding h = {.args = a, .options = o};
    status s = change(&h, err);
    if (s == OK)
        print_outcome(&h);
    free(h.words);
    str_list_free(&h.ids);
    selection_close(&h.chosen);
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

static status list_holds(const args *a, diag *err)
{
    if (a->operands.n || a->given.n > 1u + args_has(a, "json") + args_has(a, "store"))
        return diag_set(err, ERR_BAD_INPUT, "--list takes no flag but --store and --json");
    char *folder;
    TRY(store_folder_from_args(a, &folder, err));
    json_t *holds = json_array();
    buf out = {0};
    status s = store_list_holds(folder, holds, err);
    if (s == OK && args_has(a, "json")) {
        jw_value(&out, NULL, holds);
        buf_add_char(&out, '\n');
    } else if (s == OK) {
        write_holds(&out, holds);
    }
    print_and_clear(&out);
    json_decref(holds);
    free(folder);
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
    .summary = "Puts receipts under a legal hold, which blocks erasure and expiry.",
    .usage = "ID... [--release] --reason TEXT\n--where KEY=VALUE [--release] --reason TEXT\n"
             "HOLD --release --reason TEXT\n--list",
    .details =
        "A hold by --where or --caller stands, for later receipts too, until it is released\n"
        "with the same flags or by its name. Any other covers the receipts selected now.",
    .examples = "verbatim log hold --where case=4711 --reason \"appeal filed\"\n"
                "verbatim log hold --where case=4711 --release --reason \"appeal decided\"",
    .flags = {store_flags, selection_flags, hold_flags, reason_flags, log_key_flags,
              log_json_flags},
    .max_operands = -1,
    .run = run_hold,
};
