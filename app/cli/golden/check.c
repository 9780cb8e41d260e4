/* `golden check`, and `golden record`, which is a check that accepts every answer. */
#include <stdio.h>

#include "app/cli/golden/golden.h"
#include "app/cli/golden/session.h"
#include "app/cli/progress.h"
#include "app/eval/golden/judge.h"
#include "app/eval/golden/runner.h"
#include "base/file.h"
#include "base/json_write.h"
#include "base/note.h"
#include "base/number.h"
#include "library/flags/check_flags.h"
#include "library/flags/engine_flags.h"
#include "library/flags/service_flags.h"

enum { DEFAULT_LOAD = 16 };

/* ---- Running ---- */

static void on_estimate(void *user, size_t cases, size_t tokens, double seconds)
{
    golden_session *s = user;
    double amount = seconds < 100 ? seconds : seconds < 6000 ? seconds / 60 : seconds / 3600;
    progress_clear(&s->bar);
    fprintf(stderr, "verbatim: %zu cases, with about %zu tokens, should take about %.*f %s\n",
            cases, tokens, seconds >= 6000, amount,
            seconds < 100    ? "seconds"
            : seconds < 6000 ? "minutes"
                             : "hours");
}

static void on_progress(void *user, size_t done, size_t tokens)
{
    golden_session *s = user;
    progress_update(&s->bar, "tokens", PROGRESS_ITEMS, done, tokens);
}

/* Else a report left by a check of another model would merge with this one's. */
static void add_model_to_work(golden_session *s, const model *m)
{
    char *both = str_format("%s %s", digest_hex(s->work).text, digest_hex(m->digest).text);
    s->work = sha256(span_of(both));
    free(both);
}

static status run_here(golden_session *s, const golden_watcher *watcher, diag *err)
{
    engine_config config;
    loaded_model loaded;
    golden_engine local = {.model = &loaded, .changed_only = args_has(s->args, "changed-only")};
    char *folder;
    TRY(engine_config_from_args(s->args, &config, err));
    config.backend.arithmetic = s->arithmetic;
    TRY(container_from_args(s->args, &local.container, err));
    known_models known = {.policies = s->policies, .golden_cases = s->expected.cases};
    TRY(model_folder_from_args(s->args, known, &folder, err));
    status ran = loaded_model_open(folder, &config, &loaded, err);
    if (ran == OK) {
        add_model_to_work(s, loaded.model);
        ran = golden_run_local(&s->plan, &local, watcher, &s->runtime, err);
    }
    loaded_model_close(&loaded);
    free(folder);
    return ran;
}

static status run_through_server(golden_session *s, const golden_watcher *watcher, diag *err)
{
    const args *a = s->args;
    int32_t load = DEFAULT_LOAD;
    golden_server server = {.client = s->server, .trust_file = args_text(a, "trust")};
    TRY(args_int(a, "concurrency", 1, CLIENT_MAX_LOAD, &load, err));
    char *beside = suite_neighbour(a->operands.at[0], ".evidence");
    server.evidence = args_has(a, "evidence") ? args_text(a, "evidence") : beside;
    server.evidence_mode = mode_like(a->operands.at[0]);
    if (!server.trust_file)
        note_printf("with no --trust FILE, the responses' signatures are not checked");
    server.load = (size_t)load;
    status ran = golden_run_remote(&s->plan, &server, watcher, &s->runtime, err);
    free(beside);
    return ran;
}

/* ---- Accepting ---- */

static status check_acceptable(const golden_session *s, const golden_item *item, diag *err)
{
    const char *arithmetic = json_member_text(item->answer, "arithmetic");
    if (item->error.code != OK)
        return diag_set(err, item->error.code, "%s, line %zu (\"%s\"): %s; nothing was recorded",
                        s->args->operands.at[0], item->asked->line, item->id, item->error.message);
    if (arithmetic && strcmp(arithmetic, s->arithmetic) != 0)
        return diag_set(err, ERR_BAD_INPUT, "the server runs %s, not %s; nothing was recorded",
                        arithmetic, s->arithmetic);
    return OK;
}

/* Every old answer goes before any new one comes, since one may take another's policy. */
static status accept_answers(golden_session *s, diag *err)
{
    golden_item *items = s->plan.items.at;
    for (size_t i = 0; i < s->plan.items.n; i++) {
        TRY(check_acceptable(s, &items[i], err));
        if (!items[i].is_new && !items[i].skipped)
            golden_file_drop(&s->expected, items[i].id,
                             json_member_text(items[i].recorded, "policy"));
    }
    for (size_t i = 0; i < s->plan.items.n; i++)
        if (golden_item_is_due(&items[i]))
            golden_file_put(&s->expected, items[i].id, golden_item_to_keep(&items[i]));
    if (s->runtime)
        golden_file_note(&s->expected, s->runtime, s->args->operands.n == 1);
    char *previous = s->expected.arithmetic;
    s->arithmetic = s->expected.arithmetic = str_copy(s->arithmetic);
    free(previous);
    return golden_file_write(&s->expected, s->path, mode_like(s->args->operands.at[0]), err);
}

/* ---- Reporting ---- */

static json_t *make_report(golden_session *s)
{
    json_t *rows = json_array(), *names = json_array();
    for (size_t i = 0; i < s->plan.items.n; i++) {
        json_t *row = golden_judge(&s->plan.items.at[i], s->level);
        if (s->accepting && json_member(row, "message"))
            json_object_set_new(row, "status", json_string("accepted"));
        json_array_append_new(names, shard_row_name(row));
        json_array_append_new(rows, row);
    }
    json_t *report = json_pack(
        "{so, ss, ss, sO?, sO?, so}", "suite", json_string_lossy(span_of(s->args->operands.at[0])),
        "level", golden_level_names[s->level], "arithmetic", s->arithmetic, "recorded_with",
        s->expected.recorded_with, "checked_with", s->runtime, "cases", rows);
    if (s->part.count)
        json_object_set_new(report, "shard", shard_describe(&s->part, s->work, json_incref(names)));
    json_decref(names);
    return report;
}

static void summarise_record(const golden_session *s)
{
    size_t answers = 0, fresh = 0, changed = 0;
    for (size_t i = 0; i < s->plan.items.n; i++) {
        const golden_item *item = &s->plan.items.at[i];
        answers += item->asked != NULL;
        fresh += item->is_new;
        changed += item->asked && !item->is_new && !golden_item_holds(item, LEVEL_BITS);
    }
    printf("Recorded %zu answer%s in %s, under %s: %zu new, %zu changed, %zu dropped.\n", answers,
           plural(answers), s->path, s->arithmetic, fresh, changed, s->plan.items.n - answers);
}

static status run_session(golden_session *s, diag *err)
{
    TRY(golden_session_plan(s, err));
    golden_watcher watcher = {on_estimate, on_progress, s};
    status ended = s->url ? run_through_server(s, &watcher, err) : run_here(s, &watcher, err);
    progress_clear(&s->bar);
    TRY(ended);
    json_t *report = make_report(s);
    if (s->accepting)
        ended = accept_answers(s, err);
    if (ended == OK && s->recording && !args_has(s->args, "json"))
        summarise_record(s);
    else if (ended == OK)
        ended = golden_report_show(s->args, report, err);
    json_decref(report);
    return ended;
}

static status run(const args *a, bool recording, diag *err)
{
    golden_session s = {.args = a, .recording = recording};
    status ended = run_session(&s, err);
    golden_session_free(&s);
    return ended;
}

static status record_suite(const args *a, diag *err)
{
    return run(a, true, err);
}

static status check_suite(const args *a, diag *err)
{
    return run(a, false, err);
}

static const flag source_flags[] = {
    {"url", "URL", .help = "ask this Verbatim server, with no local model; -m is its model's name"},
    {"concurrency", "N", .help = "with --url, the requests in flight (default: 16)"},
    {"evidence", "DIR", .help = "with --url, where signed responses go (default: x.evidence)"},
    {"trust", "FILE", .help = "with --url, the keys that must have signed them"},
    {"container-digest", "DIGEST",
     .help = "this container's image, to be noted (default: $VERBATIM_CONTAINER_DIGEST)"},
    {0},
};

static const flag record_flags[] = {
    {"seed", "N", .help = "for cases with no seed (default: as recorded, else 1)"},
    {"template-date", "DATE",
     .help = "the day that templates see (default: as recorded, else today)"},
    {"json", .help = "print every case as JSON"},
    {0},
};

static const flag check_only_flags[] = {
    {"level", "NAME", .help = "what must be equal: bits (the default), tokens, text or json"},
    {"update", .help = "accept the answers of the cases named after the suite, or of all"},
    {"changed-only", .help = "skip cases whose job, model, profile and executable are as recorded"},
    {0},
};

const command golden_record_command = {
    .name = "record",
    .summary = "Answers every case of a suite, and writes the answers beside it.",
    .usage = "SUITE -m MODEL --arithmetic NAME [FLAGS]\nSUITE --url URL --arithmetic NAME [FLAGS]",
    .details =
        "A suite is a file of requests, as for `run --input`, each with a custom_id. The first\n"
        "record needs --arithmetic; later ones keep it, and the seed and date.",
    .examples = "verbatim golden record prompts.jsonl -m ./model --arithmetic hopper-1",
    .flags = {model_flags, arithmetic_flags, record_flags, golden_file_flags, source_flags,
              engine_flags},
    .max_operands = 1,
    .run = record_suite,
};

const command golden_check_command = {
    .name = "check",
    .summary =
        "Compares a suite's answers with the recorded ones, and names the cause of a change.",
    .usage = "SUITE [ID...] -m MODEL [FLAGS]\nSUITE [ID...] --url URL [FLAGS]",
    .details =
        "It runs under the recorded arithmetic, on any machine, unless --arithmetic says\n"
        "otherwise. IDs, which may have * and ?, choose cases. A server's API key comes from\n"
        "VERBATIM_API_KEY.\n\n"
        "Status 1 is a case that differs, is new or has vanished. Status 3 means that one\n"
        "could not be checked.",
    .examples =
        "verbatim golden check prompts.jsonl -m ./model --junit golden.xml\n"
        "verbatim golden check prompts.jsonl -m ./model --update invoice-7\n"
        "verbatim golden check prompts.jsonl --url https://staging.example --trust trust.jsonl",
    .flags = {model_flags, check_only_flags, golden_report_flags, golden_file_flags, source_flags,
              shard_flags, arithmetic_flags, engine_flags},
    .max_operands = -1,
    .run = check_suite,
};
