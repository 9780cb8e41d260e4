#include <sodium.h>
#include <stdio.h>
#include <unistd.h>

#include "app/cli/command.h"
#include "app/cli/engine_flags.h"
#include "app/cli/pipeline_flags.h"
#include "app/cli/progress.h"
#include "app/cli/replay/feed.h"
#include "app/cli/replay/output.h"
#include "app/cli/selection.h"
#include "app/cli/wakeup.h"
#include "audit/store/store.h"
#include "audit/verify/verify.h"
#include "base/device/cpu.h"
#include "base/file.h"
#include "base/number.h"
#include "pipeline/run/attestation.h"

enum { FOLLOW_POLL_MS = 500, FOLLOW_ATTEST_SECONDS = 60 };

static const flag replay_flags[] = {
    {.name = "all", .help = "every receipt in the store"},
    {"sample", "N|P%", .help = "a random N receipts of the selection, or each with a chance of P%"},
    {"seed", "N", .help = "the sample's seed (default: drawn, and printed)"},
    {.name = "follow", .help = "keep replaying new receipts, until Ctrl-C"},
    {"model", "MODEL", .letter = 'm', .repeats = true,
     .help = "where the model is, if it has moved; may be repeated"},
    {"model-archive", "DIR",
     .help = "look for models there too (default: $VERBATIM_MODEL_ARCHIVE)"},
    {.name = "json", .help = "print every result, and the counts, as JSON"},
    {.name = "merge", .help = "join the JSON reports of a replay's shards, given in place of ids"},
    {"report", "FILE", .help = "write an HTML page, for reading and printing"},
    {.name = "attest", .help = "sign a record of what matched on this machine, into the store"},
    {"signing-key", "FILE", .help = "the store's key, for --attest, if it has moved"},
    {"container-digest", "DIGEST",
     .help = "this container's image (default: $VERBATIM_CONTAINER_DIGEST)"},
    {0},
};

typedef struct {
    const args *args;
    selection chosen;
    sampling_rule rule;
    shard part;
    path_list models;
    replay_config config;
    replay_feed *feed;

    replay_printer printer;
    replay_page *page;        /* or NULL */
    attestation *attestation; /* or NULL */
    diag attestation_error;
    double attested_at;
    progress bar;
    replay_summary summary;
    size_t results;
    buf excuse; /* why the first receipt that should have replayed did not */
} session;

/* ---- The command line ---- */

static status read_sample(const args *a, sampling_rule *rule, diag *err)
{
    const char *text = args_text(a, "sample");
    if (!text)
        return args_has(a, "seed") ? diag_set(err, ERR_BAD_INPUT, "--seed goes with --sample") : OK;
    char *end;
    double percent = strtod(text, &end);
    if (strcmp(end, "%") == 0 && percent > 0 && percent <= 100)
        rule->share = percent / 100;
    else if (!decimal_parse(span_of(text), &rule->count) || rule->count == 0)
        return diag_set(
            err, ERR_BAD_INPUT,
            "--sample is \"%s\", but must be a number of receipts, or a share such as 2%%", text);
    if (rule->count && args_has(a, "follow"))
        return diag_set(err, ERR_BAD_INPUT, "with --follow, give --sample as a percentage");
    randombytes_buf(&rule->seed, sizeof rule->seed);
    return args_u64(a, "seed", &rule->seed, err);
}

static status read_shard(const args *a, shard *part, diag *err)
{
    TRY(shard_from_args(a, part, err));
    if (part->count && args_has(a, "follow"))
        return diag_set(err, ERR_BAD_INPUT, "--shard needs a selection that ends, not --follow");
    if (part->count && args_has(a, "sample") && !args_has(a, "seed"))
        return diag_set(err, ERR_BAD_INPUT, "shards must draw the same sample, so give --seed");
    return OK;
}

static status check_choice(const args *a, const selection *chosen, diag *err)
{
    if (chosen->ids.n && (args_has(a, "all") || args_has(a, "follow")))
        return diag_set(err, ERR_BAD_INPUT, "give ids or --%s, not both",
                        args_has(a, "all") ? "all" : "follow");
    if (!chosen->narrowed && !chosen->has_bundle && !args_has(a, "all") && !args_has(a, "sample") &&
        !args_has(a, "follow"))
        return diag_set(err, ERR_BAD_INPUT,
                        "name receipts by id, a bundle, a selection such as --since, or --all");
    for (size_t i = 0; i < chosen->paths.n; i++)
        if (!args_has(a, "trust") && !is_store(chosen->paths.at[i]))
            return diag_set(
                err, ERR_UNAVAILABLE,
                "a bundle cannot vouch for its own key; name a trust file with --trust");
    return OK;
}

static void open_page(session *s)
{
    const args *a = s->args;
    buf asked = {0};
    buf_add_text(&asked, "verbatim replay");
    for (size_t i = 0; i < a->operands.n; i++)
        buf_printf(&asked, " %s", a->operands.at[i]);
    for (size_t i = 0; i < a->given.n; i++) {
        const given_flag *given = &a->given.at[i];
        buf_printf(&asked, " --%s%s%s", given->flag->name, given->flag->value ? " " : "",
                   given->value);
    }
    s->page = replay_page_new();
    replay_page_note(s->page, "Command", asked.at);
    for (size_t i = 0; i < s->chosen.paths.n; i++)
        replay_page_note(s->page, "Receipts from", s->chosen.paths.at[i]);
    replay_page_note(s->page, "Keys trusted",
                     args_has(a, "trust") ? args_text(a, "trust")
                                          : "the store's own, since no trust file was given");
    buf_free(&asked);
}

static status read_models(session *s, diag *err)
{
    for (const char *name; (name = args_nth(s->args, "model", s->models.n));) {
        char *folder;
        TRY(model_folder_from_name(name, &folder, err));
        vec_push(&s->models, folder);
    }
    s->config.places = (model_places){(const char *const *)s->models.at, s->models.n,
                                      model_archive_from_args(s->args)};
    return OK;
}

static status open_attestation(session *s, diag *err)
{
    char *store;
    TRY(store_folder_from_args(s->args, &store, err));
    /* Not the command line, since its --where may hold content, and a reason is never erased. */
    const char *why = s->summary.sampled ? "a random sample" : "asked for";
    status opened = attestation_open(store, args_text(s->args, "signing-key"), s->config.container,
                                     why, &s->attestation, err);
    s->attested_at = clock_seconds();
    free(store);
    return opened;
}

static status open_session(session *s, diag *err)
{
    const args *a = s->args;
    TRY(read_sample(a, &s->rule, err));
    TRY(read_shard(a, &s->part, err));
    TRY(engine_config_from_args(a, &s->config.engine, err));
    TRY(container_from_args(a, &s->config.container, err));
    TRY(selection_open(a, &s->chosen, err));
    TRY(check_choice(a, &s->chosen, err));
    s->summary = (replay_summary){.sampled = args_has(a, "sample"), .seed = s->rule.seed};
    s->printer = (replay_printer){.json = args_has(a, "json"),
                                  .each = s->chosen.ids.n || args_has(a, "follow")};
    if (args_has(a, "report"))
        open_page(s);
    TRY(read_models(s, err));
    if (args_has(a, "attest"))
        TRY(open_attestation(s, err));
    TRY(replay_feed_open(s->chosen.reader, &s->chosen.filter, s->rule, &s->feed, err));
    if (s->part.count)
        s->summary.shard = replay_feed_shard(s->feed, &s->part);
    return OK;
}

static void close_session(session *s)
{
    attestation_close(s->attestation);
    replay_page_free(s->page);
    replay_printer_free(&s->printer);
    replay_feed_close(s->feed);
    path_list_free(&s->models);
    selection_close(&s->chosen);
    shard_free(&s->part);
    json_decref(s->summary.shard);
    buf_free(&s->summary.log.why);
    buf_free(&s->excuse);
}

/* ---- Replaying ---- */

/* Each receipt is verified as it is loaded, which cannot show that one is missing. A store is held
 * to its own keys here, so that the trust file may list other replicas' logs. */
static status verify_whole_logs(session *s, diag *err)
{
    verify_options options = {.trust_file =
                                  s->chosen.has_bundle ? args_text(s->args, "trust") : NULL,
                              .threads = cpu_usable_cores()};
    verdict *v;
    TRY(verify_logs((const char *const *)s->chosen.paths.at, s->chosen.paths.n, &options, &v, err));
    status found = verdict_status(v);
    if (found == OK)
        s->summary.log.value = VERDICT_PASS;
    else
        replay_verdict_set(&s->summary.log,
                           found == ERR_CHECK_FAILED ? VERDICT_FAIL : VERDICT_UNCHECKED, "%s",
                           v->findings.n ? v->findings.at[0].message : "no verdict");
    verdict_free(v);
    return OK;
}

static void on_result(void *user, const replay_result *r)
{
    session *s = user;
    replay_standing standing = replay_standing_of(r);
    replay_count(&s->summary.counts, r);
    if (!s->excuse.n &&
        (standing == REPLAY_UNCHECKED || (standing == REPLAY_EXEMPT && s->chosen.ids.n)))
        terminal_text(&s->excuse, replay_first_reason(r), false);
    if ((s->printer.each || s->printer.json || standing != REPLAY_MATCHED) && isatty(STDOUT_FILENO))
        progress_clear(&s->bar);
    replay_print_result(&s->printer, r);
    fflush(stdout);
    if (s->page)
        replay_page_add(s->page, r);
    if (s->attestation && s->attestation_error.code == OK)
        attestation_add(s->attestation, r, &s->attestation_error);
    size_t total = replay_feed_total(s->feed);
    if (++s->results <= total)
        progress_update(&s->bar, "replaying", PROGRESS_ITEMS, s->results, total);
}

static void attest(session *s)
{
    if (s->attestation && s->attestation_error.code == OK)
        attestation_sign(s->attestation, &s->attestation_error);
    s->attested_at = clock_seconds();
}

static status feed_all(session *s, replayer *r, diag *err)
{
    bool follows = args_has(s->args, "follow");
    if (follows)
        TRY(wakeup_start(err));
    while (!stop_was_asked() && !ferror(stdout) && s->attestation_error.code == OK) {
        bool ended;
        TRY(replay_feed_next(s->feed, r, &ended, err));
        if (ended && !follows)
            break;
        if (ended) {
            replayer_drain(r);
            wakeup_wait(-1, FOLLOW_POLL_MS);
        }
        if (follows && clock_seconds() - s->attested_at > FOLLOW_ATTEST_SECONDS)
            attest(s);
    }
    return OK;
}

static status save_page(const session *s, diag *err)
{
    buf html = {0};
    replay_page_write(s->page, &s->summary, &html);
    status saved = file_write(args_text(s->args, "report"), buf_span(&html), 0666, err);
    buf_free(&html);
    return saved;
}

static status conclude(const session *s, diag *err)
{
    const replay_counts *c = &s->summary.counts;
    const replay_verdict *log = &s->summary.log;
    size_t unchecked = s->chosen.ids.n ? replay_skipped(c) : c->unchecked;
    if (log->value == VERDICT_FAIL)
        return diag_set(err, ERR_CHECK_FAILED, "the log does not verify: %s", log->why.at);
    if (c->mismatched)
        return diag_set(err, ERR_CHECK_FAILED, "%zu of %zu receipts did not match", c->mismatched,
                        s->results);
    if (unchecked)
        return diag_set(err, ERR_UNAVAILABLE, "%zu of %zu receipts could not be checked: %s",
                        unchecked, s->results, buf_span(&s->excuse).at);
    if (log->why.n)
        return diag_set(err, ERR_UNAVAILABLE, "the log could not be verified: %s", log->why.at);
    if (s->results + s->part.total == 0 && !args_has(s->args, "follow"))
        return diag_set(err, ERR_UNAVAILABLE, "no receipt was selected, so nothing was replayed");
    return OK;
}

/* For --merge, which has no other way to know. */
static void note_shard_ending(const session *s)
{
    diag ending = {0};
    int exit = status_exit_code(conclude(s, &ending));
    json_object_set_new(s->summary.shard, "status", json_integer(exit));
    json_object_set_new(s->summary.shard, "message", json_string(ending.message));
}

static status replay_selection(session *s, diag *err)
{
    if (s->part.index == 0 && !s->chosen.narrowed && !s->summary.sampled &&
        !args_has(s->args, "follow"))
        TRY(verify_whole_logs(s, err));
    s->config.on_result = on_result;
    s->config.user = s;
    replayer *r = replayer_new(&s->config);
    diag trouble = {0};
    if (feed_all(s, r, err) != OK)
        trouble = *err;
    replayer_free(r);
    progress_clear(&s->bar);
    if (s->summary.shard)
        note_shard_ending(s);
    replay_print_summary(&s->printer, &s->summary);
    attest(s);
    if (trouble.code == OK)
        trouble = s->attestation_error;
    if (trouble.code == OK && s->page)
        save_page(s, &trouble);

    /* A mismatch outranks whatever else went wrong, which is still told. */
    if (conclude(s, err) == OK)
        *err = (diag){0};
    if (trouble.code != OK && err->code == ERR_CHECK_FAILED)
        fprintf(stderr, "verbatim: %s\n", trouble.message);
    else if (trouble.code != OK)
        *err = trouble;
    return err->code;
}

static status replay(const args *a, diag *err)
{
    if (args_has(a, "merge") && a->given.n > 1 + (size_t)args_has(a, "json"))
        return diag_set(err, ERR_BAD_INPUT, "--merge takes no flag but --json");
    if (args_has(a, "merge"))
        return replay_merge(a->operands.at, a->operands.n, args_has(a, "json"), err);
    session s = {.args = a};
    status ended = open_session(&s, err);
    if (ended == OK)
        ended = replay_selection(&s, err);
    close_session(&s);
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
        "bundle, the archive, the Hugging Face cache, or the folder that it was run from.\n\n"
        "Status 1 is a mismatch. Status 3 means that something could not be checked, such as a\n"
        "receipt whose model is missing.",
    .examples = "verbatim replay --all --report replay.html\n"
                "verbatim replay --where case=4711 -m ./model\n"
                "verbatim replay bundle/ --trust trust.jsonl\n"
                "verbatim replay --follow --sample 2% --attest",
    .flags = {replay_flags, selection_flags, stores_flags, trust_flags, shard_flags, engine_flags},
    .max_operands = -1,
    .run = replay,
};
