#include "app/eval/whatif/whatif.h"

#include <unistd.h>

#include "app/cli/command.h"
#include "app/cli/progress.h"
#include "app/eval/client.h"
#include "app/eval/whatif/page.h"
#include "app/eval/whatif/print.h"
#include "app/eval/whatif/tally.h"
#include "app/eval/whatif/wording.h"
#include "app/report/html.h"
#include "base/file.h"
#include "base/json_pointer.h"
#include "base/json_write.h"
#include "base/note.h"
#include "base/utf8.h"
#include "library/flags/check_flags.h"
#include "library/flags/engine_flags.h"
#include "library/flags/service_flags.h"

enum { DEFAULT_LOAD = 16 };

static const flag change_flags[] = {
    {"model", "MODEL", .letter = 'm', .repeats = true,
     .help = "another model, for the steps of its kind; may be repeated, once for each kind"},
    {"policies", "FILE", .help = "another policy file"},
    {"system", "FILE", .help = "another system prompt; an empty file takes it away"},
    {"url", "URL", .help = "send the requests to this server, which may keep them"},
    {"concurrency", "N", .help = "with --url, the requests in flight (default: 16)"},
    {"field", "POINTER", .repeats = true,
     .help = "compare only this part of a JSON answer or a call, such as /decision; may be "
             "repeated"},
    {"arithmetic", "NAME", .help = "the profile to compute under (default: each receipt's own)"},
    {"model-archive", "DIR",
     .help = "look for receipts' own models there too (default: $VERBATIM_MODEL_ARCHIVE)"},
    {.name = "all", .help = "every receipt in the store"},
    {"sample", "N|P%", .help = "a random N receipts of the selection, or each with a chance of P%"},
    {"seed", "N", .help = "the sample's seed (default: drawn, and printed)"},
    {0},
};

static const flag report_flags[] = {
    {"by", "KEY", .repeats = true, .help = "also tally by this reference; may be repeated"},
    {.name = "json", .help = "print every step, and the tallies, as JSON"},
    {.name = "csv", .help = "print every step as CSV"},
    {"report", "FILE", .help = "write an HTML page, with the answers side by side"},
    {.name = "merge", .help = "join the JSON reports of shards, given in place of ids"},
    {0},
};

/* ---- Where rows go ---- */

typedef struct {
    str_list keys;
    whatif_tally *tally;
    whatif_printer printer;
    const char *page_path; /* or NULL */
    whatif_page page;
} display;

static status display_read(const args *a, display *d, diag *err)
{
    if (args_has(a, "json") && args_has(a, "csv"))
        return diag_set(err, ERR_BAD_INPUT, "give --json or --csv, not both");
    for (size_t i = 0; args_nth(a, "by", i); i++) {
        const char *key = args_nth(a, "by", i);
        if (!*key || strchr(key, '='))
            return diag_set(err, ERR_BAD_INPUT,
                            "--by takes the name of a reference, such as region, not \"%s\"", key);
        str_list_intern(&d->keys, str_copy(key));
    }
    d->printer = (whatif_printer){.form = args_has(a, "json")  ? PRINT_JSON
                                          : args_has(a, "csv") ? PRINT_CSV
                                                               : PRINT_LINES,
                                  .keys = &d->keys,
                                  .keeps_texts = args_has(a, "shard")};
    d->page_path = args_text(a, "report");
    return d->page_path ? html_check_path(d->page_path, err) : OK;
}

static bool show_row(void *user, json_t *row)
{
    display *d = user;
    buf out = {0};
    whatif_tally_add(d->tally, row);
    if (d->page_path)
        whatif_page_add(&d->page, row);
    whatif_print_row(&d->printer, row, &out);
    if (out.n && isatty(STDOUT_FILENO))
        progress_clear();
    print_and_clear(&out);
    return !ferror(stdout);
}

static void note_unknown_keys(const json_t *summary)
{
    const json_t *breakdown;
    size_t i;
    json_array_foreach (json_member(summary, "by"), i, breakdown) {
        const json_t *groups = json_member(breakdown, "groups");
        if (json_array_size(groups) == 1 && !json_member(json_array_get(groups, 0), "value"))
            note_printf("no step has the reference \"%s\"", json_member_text(breakdown, "key"));
    }
}

static status show_summary(const display *d, json_t *summary, diag *err)
{
    whatif_tally_write(d->tally, summary);
    str_list claims = word_claims(summary);
    json_t *notes = json_array();
    vec_foreach (char *const, claim, &claims) {
        json_array_append_new(notes, json_string_lossy(span_of(*claim)));
        if (d->printer.form == PRINT_CSV) /* which has no place for it */
            note_printf("%s", *claim);
    }
    str_list_free(&claims);
    json_object_set_new(summary, "notes", notes);
    note_unknown_keys(summary);

    buf out = {0};
    whatif_print_summary(&d->printer, summary, &out);
    print_and_clear(&out);
    diag unsaved = {0};
    if (d->page_path) {
        whatif_page_write(&d->page, summary, &out);
        file_write(d->page_path, buf_span(&out), MODE_PRIVATE, &unsaved);
        buf_free(&out);
    }
    status ended = whatif_conclude(summary, err);
    if (unsaved.code != OK && ended != OK)
        note_printf("%s", unsaved.message);
    else if (unsaved.code != OK)
        ended = (*err = unsaved).code;
    return ended;
}

/* ---- Merging ---- */

static status merge(const args *a, display *d, json_t **summary, diag *err)
{
    vec_foreach (const given_flag, given, &a->given)
        if (!flag_named((const flag *[]){report_flags, NULL}, span_of(given->flag->name)))
            return diag_set(err, ERR_BAD_INPUT, "--merge takes no --%s", given->flag->name);
    TRY(shard_merge(a->operands.at, a->operands.n, "results", summary, err));
    const json_t *by = json_member(*summary, "by");
    if (!json_is_object(json_member(*summary, "change")))
        return diag_set(err, ERR_BAD_INPUT, "%s is the report of another command",
                        a->operands.at[0]);
    for (size_t i = 0; !args_has(a, "by") && i < json_array_size(by); i++)
        str_list_intern(&d->keys,
                        str_copy(json_span(json_member(json_array_get(by, i), "key")).at));
    d->tally = whatif_tally_new(&d->keys);
    json_t *row;
    size_t i;
    json_array_foreach (json_member(*summary, "results"), i, row)
        show_row(d, row);
    json_object_del(*summary, "results");
    return OK;
}

/* ---- Running ---- */

static status check_flags(const args *a, diag *err)
{
    bool remote = args_has(a, "url");
    if (!remote && args_has(a, "concurrency"))
        return diag_set(err, ERR_BAD_INPUT, "--concurrency goes with --url");
    vec_foreach (const given_flag, given, &a->given) {
        span name = span_of(given->flag->name);
        if (remote && (span_is(name, "policies") || span_is(name, "arithmetic") ||
                       flag_named((const flag *[]){template_flags, engine_flags, NULL}, name)))
            return diag_set(err, ERR_BAD_INPUT,
                            "--%s is for a run on this machine; with --url, the server has its own",
                            name.at);
    }
    return OK;
}

static status read_change(const args *a, whatif_change *c, diag *err)
{
    c->url = args_text(a, "url");
    c->arithmetic = args_text(a, "arithmetic");
    for (const char *pointer; (pointer = args_nth(a, "field", c->fields.n));) {
        TRY(utf8_check("--field", span_of(pointer), err));
        TRY(json_pointer_check(pointer, err));
        vec_push(&c->fields, pointer);
    }
    if (args_has(a, "system"))
        TRY(change_read_system(c, args_text(a, "system"), err));
    TRY(chat_template_from_args(a, &c->chat_template, err));
    const char *policies = args_text(a, "policies");
    return policies ? policy_file_read(policies, &c->policies, err) : OK;
}

static status add_local_model(whatif *w, const char *name, diag *err)
{
    known_models known = {.store = w->source.chosen.paths.at[0], .policies = w->change.policies};
    model_location at;
    model *m = NULL;
    TRY(model_from_name(name, &known, &at, err));
    status s = model_begin(at.folder, NULL, &m, err);
    if (s == OK)
        s = change_replace_model(&w->change, m->arch.head.type, name, &at, err);
    model_close(m);
    model_location_free(&at);
    return s;
}

static status find_models(const args *a, whatif *w, diag *err)
{
    if (!w->change.url) {
        for (size_t i = 0; args_nth(a, "model", i); i++)
            TRY(add_local_model(w, args_nth(a, "model", i), err));
        return OK;
    }
    int32_t load = DEFAULT_LOAD;
    TRY(args_int(a, "concurrency", 1, CLIENT_MAX_LOAD, &load, err));
    str_list names = {0};
    while (args_nth(a, "model", names.n))
        vec_push(&names, str_copy(args_nth(a, "model", names.n)));
    status s = remote_runner_open(&w->change, &names, (size_t)load, &w->remote, err);
    str_list_free(&names);
    if (s == OK)
        note_printf("the requests' content goes to the server, which may keep it; their references "
                    "do not");
    return s;
}

static status run(const args *a, whatif *w, json_t *summary, diag *err)
{
    TRY(check_flags(a, err));
    TRY(read_change(a, &w->change, err));
    TRY(replay_choice_from_args(a, &w->source, err));
    TRY(replay_session_open(&w->source, err));
    TRY(find_models(a, w, err));
    char *words = selection_words(a);
    if (*words)
        json_object_set_new(summary, "selection", json_string_lossy(span_of(words)));
    free(words);
    return whatif_run(w, summary, err);
}

static status whatif_main(const args *a, diag *err)
{
    display d = {0};
    json_t *summary = NULL;
    status s = display_read(a, &d, err);
    if (s == OK && args_has(a, "merge")) {
        s = merge(a, &d, &summary, err);
    } else if (s == OK) {
        whatif w = {.host = {show_row, progress_update, &d}};
        d.tally = whatif_tally_new(&d.keys);
        s = run(a, &w, summary = json_object(), err);
        progress_end();
        whatif_close(&w);
    }
    if (s == OK)
        s = show_summary(&d, summary, err);
    json_decref(summary);
    whatif_tally_free(d.tally);
    whatif_page_free(&d.page);
    str_list_free(&d.keys);
    return s;
}

const command whatif_command = {
    .name = "whatif",
    .summary = "Finds the past answers that another model, policy or prompt would change.",
    .usage = "ID... [FLAGS]\n--all [FLAGS]\nBUNDLE --trust FILE [FLAGS]\n--merge REPORT... [FLAGS]",
    .details =
        "Each selected request is verified, and runs again with its recorded seed, date and\n"
        "limits. It keeps its recorded inputs too: a changed answer is not passed on to "
        "later\nsteps. Nothing is written to the store.\n\n"
        "The status is 0 whether or not answers change. It is 1 if a receipt does not "
        "verify,\nand 3 if a step could not be run, or none was compared.",
    .examples = "verbatim whatif --since 30d -m ./candidate --field /decision --by region\n"
                "verbatim whatif --where step=decide --system new.txt --report whatif.html\n"
                "verbatim whatif --policy triage --policies next.json --csv",
    .flags = {change_flags, template_flags, report_flags, selection_flags, stores_flags,
              trust_flags, shard_flags, engine_flags},
    .max_operands = -1,
    .run = whatif_main,
};
