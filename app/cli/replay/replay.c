#include <stdio.h>
#include <unistd.h>

#include "app/cli/command.h"
#include "app/cli/progress.h"
#include "app/cli/replay/print.h"
#include "app/cli/wakeup.h"
#include "app/report/html.h"
#include "app/report/replay.h"
#include "base/file.h"
#include "base/note.h"
#include "library/flags/check_flags.h"
#include "library/flags/engine_flags.h"

enum { FOLLOW_POLL_MS = 500 };

static const flag replay_flags[] = {
    {.name = "follow", .help = "keep replaying new receipts, until Ctrl-C"},
    {.name = "json", .help = "print every result, and the counts, as JSON"},
    {.name = "merge", .help = "join the JSON reports of a replay's shards, given in place of ids"},
    {"report", "FILE", .help = "write an HTML page, for reading and printing"},
    {0},
};

/* A session, and where its results go. */
typedef struct {
    const args *args;
    replay_session session;
    replay_printer printer;
    replay_page page; /* with --report */
} display;

static void open_page(display *d)
{
    const args *a = d->args;
    buf asked = {0};
    buf_add_text(&asked, "verbatim replay");
    for (size_t i = 0; i < a->operands.n; i++)
        buf_printf(&asked, " %s", a->operands.at[i]);
    for (size_t i = 0; i < a->given.n; i++) {
        const given_flag *given = &a->given.at[i];
        buf_printf(&asked, " --%s%s%s", given->flag->name, given->flag->value ? " " : "",
                   given->value);
    }
    d->page = replay_page_begin();
    table_add_pair(&d->page.notes, "Command", asked.at);
    for (size_t i = 0; i < d->session.chosen.paths.n; i++)
        table_add_pair(&d->page.notes, "Receipts from", d->session.chosen.paths.at[i]);
    table_add_pair(&d->page.notes, "Keys trusted",
                   args_has(a, "trust") ? args_text(a, "trust")
                                        : "the store's own, since no trust file was given");
    buf_free(&asked);
}

static status save_page(const display *d, diag *err)
{
    buf html = {0};
    replay_page_write(&d->page, &d->session.summary, &html);
    status saved = file_write(args_text(d->args, "report"), buf_span(&html), MODE_PRIVATE, err);
    buf_free(&html);
    return saved;
}

static void show_result(void *user, const replay_summary *so_far, const replay_result *r)
{
    display *d = user;
    bool prints = d->printer.each || d->printer.json || replay_standing_of(r) != REPLAY_MATCHED;
    if (prints && isatty(STDOUT_FILENO))
        progress_clear();
    replay_print_result(&d->printer, so_far, r);
    fflush(stdout);
    if (args_has(d->args, "report"))
        replay_page_add(&d->page, so_far, r);
    if (!r->is_swept && so_far->counts.results <= so_far->expected)
        progress_update("replaying", so_far->counts.results, so_far->expected);
}

static bool carries_on(void *user, bool idle)
{
    (void)user;
    if (idle)
        wakeup_wait(-1, FOLLOW_POLL_MS);
    return !stop_was_asked() && !ferror(stdout);
}

static void show_estimate(void *user, size_t receipts, size_t tokens, double seconds)
{
    (void)user;
    progress_end();
    progress_estimate(receipts, "receipt", tokens, seconds);
}

static bool show_progress(void *user, size_t done, size_t total)
{
    progress_update("tokens", done, total);
    return carries_on(user, false);
}

static status show_session(display *d, diag *err)
{
    replay_session *s = &d->session;
    d->printer =
        (replay_printer){.json = args_has(d->args, "json"), .each = s->chosen.ids.n || s->follows};
    if (args_has(d->args, "report")) {
        open_page(d);
        s->host.memory = replay_page_memory(s->follows ? SIZE_MAX : s->summary.expected);
    }
    if (s->follows)
        TRY(wakeup_start(err));
    TRY(replay_session_run(s, err));
    progress_end();
    replay_print_summary(&d->printer, &s->summary);
    if (s->trouble.code == OK && args_has(d->args, "report"))
        save_page(d, &s->trouble);
    status ended = replay_session_conclude(s, err);
    if (ended == ERR_CHECK_FAILED && s->trouble.code != OK) /* outranked, but still told */
        note_printf("%s", s->trouble.message);
    return ended;
}

static status merge(const args *a, diag *err)
{
    if (a->given.n > 1 + (size_t)args_has(a, "json"))
        return diag_set(err, ERR_BAD_INPUT, "--merge takes no flag but --json");
    json_t *report;
    status ended = shard_merge(a->operands.at, a->operands.n, "results", &report, err);
    if (report)
        replay_print_merged(report, args_has(a, "json"));
    json_decref(report);
    return ended;
}

static status replay(const args *a, diag *err)
{
    if (args_has(a, "merge"))
        return merge(a, err);
    if (args_has(a, "report"))
        TRY(html_check_path(args_text(a, "report"), err));
    display d = {.args = a,
                 .session.host = {show_result, carries_on, &d,
                                  .watcher = {show_estimate, show_progress, NULL}}};
    status ended = replay_session_from_args(a, &progress_of_models, &d.session, err);
    progress_end();
    if (ended == OK)
        ended = show_session(&d, err);
    replay_page_free(&d.page);
    replay_printer_free(&d.printer);
    replay_session_close(&d.session);
    return ended;
}

const command replay_command = {
    .name = "replay",
    .summary = "Verifies receipts, recomputes them, and compares every bit.",
    .usage =
        "ID... [FLAGS]\n--all [FLAGS]\nBUNDLE --trust FILE [FLAGS]\n--merge REPORT... [--json]",
    .details =
        "A receipt matches if its record verifies, its job gives its tokens and logits, its "
        "tokens\n"
        "give its text, and its request gives its job. The model is found by digest: in -m, the\n"
        "bundle, the archive, the Hugging Face cache, or the folder that it was run from. One "
        "that\n"
        "does not fit in memory is taken block by block.\n\n"
        "Status 1 is a mismatch. Status 3 means that something could not be checked, such as a\n"
        "receipt whose model is missing.",
    .examples = "verbatim replay --all --report replay.html\n"
                "verbatim replay --where case=4711 -m ./model\n"
                "verbatim replay bundle/ --trust trust.jsonl\n"
                "verbatim replay --follow --sample 2% --attest",
    .flags = {replay_session_flags, model_place_flags, replay_flags, selection_flags, stores_flags,
              trust_flags, shard_flags, sweep_flags, engine_flags},
    .max_operands = -1,
    .run = replay,
};
