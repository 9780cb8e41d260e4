/* `golden check`, and `golden record`, which is a check that accepts every answer. */
#include <fnmatch.h>
#include <stdio.h>

#include "app/cli/golden/golden.h"
#include "app/cli/progress.h"
#include "app/eval/golden/answer.h"
#include "app/eval/golden/judge.h"
#include "app/eval/golden/runner.h"
#include "audit/verify/trust.h"
#include "base/file.h"
#include "base/json_write.h"
#include "pipeline/options/engine_flags.h"
#include "pipeline/options/pipeline_flags.h"
#include "pipeline/options/selection.h"
#include "pipeline/options/shard.h"

enum { DEFAULT_LOAD = 16 };

typedef struct {
    const args *args;
    bool recording, accepting;
    golden_level level;
    const char *url, *arithmetic;
    shard part;
    digest work;

    suite cases;
    char *path;
    golden_file expected;
    client *server; /* with --url */
    policy_file *policies;
    golden_plan plan;

    progress bar;
    json_t *runtime;
} session;

/* ---- The command line ---- */

static status read_level(const args *a, golden_level *out, diag *err)
{
    const char *name = args_text(a, "level");
    for (*out = LEVEL_BITS; name && strcmp(name, golden_level_names[*out]) != 0;)
        if (++*out == LEVELS)
            return diag_set(err, ERR_BAD_INPUT,
                            "--level is \"%s\", but must be bits, tokens, text or json", name);
    return OK;
}

static status check_flags(const session *s, diag *err)
{
    const args *a = s->args;
    static const char *const need_url[] = {"concurrency", "evidence", "trust"};
    const char *mode = args_text(a, "mode");
    for (size_t i = 0; i < COUNT_OF(need_url); i++)
        if (!s->url && args_has(a, need_url[i]))
            return diag_set(err, ERR_BAD_INPUT, "--%s goes with --url", need_url[i]);
    if (!s->url && !args_has(a, "model"))
        return diag_set(err, ERR_BAD_INPUT, "name a model with -m, or a server with --url");
    if (s->url && args_has(a, "changed-only"))
        return diag_set(err, ERR_BAD_INPUT,
                        "--changed-only needs a local model, since only an answer shows what a "
                        "server runs");
    if (s->accepting && s->part.count)
        return diag_set(err, ERR_BAD_INPUT, "shards cannot --update, since they share one file");
    if (mode && strcmp(mode, "invariant") != 0)
        return diag_set(err, ERR_BAD_INPUT, "goldens need invariant mode");
    return OK;
}

static status choose_arithmetic(session *s, diag *err)
{
    const char *asked = args_text(s->args, "arithmetic"), *recorded = s->expected.arithmetic;
    if (!recorded && !s->recording)
        return diag_set(err, ERR_CHECK_FAILED,
                        "no case is recorded in %s; run `verbatim golden record` first", s->path);
    if (!recorded && !asked)
        return diag_set(err, ERR_BAD_INPUT,
                        "the first record needs --arithmetic: the profile that production runs, "
                        "such as hopper-1 for an H100 or portable-1 for a CPU");
    if (asked && recorded && strcmp(asked, recorded) != 0 && s->accepting && !s->recording)
        return diag_set(err, ERR_BAD_INPUT,
                        "%s is recorded under %s; only `golden record` can change that", s->path,
                        recorded);
    s->arithmetic = asked ? asked : recorded;
    if (!profile_named(s->arithmetic))
        return diag_set(err, asked ? ERR_BAD_INPUT : ERR_UNAVAILABLE,
                        "this release has no arithmetic \"%s\"", s->arithmetic);
    return OK;
}

/* ---- Choosing items ---- */

/* The operands after the suite are ids, or patterns for them. */
static status keep_chosen(session *s, diag *err)
{
    const args *a = s->args;
    if (a->operands.n == 1)
        return OK;
    bool *keep = mem_new(s->plan.items.n, sizeof *keep);
    status found = OK;
    for (size_t k = 1; k < a->operands.n && found == OK; k++) {
        const char *wanted = a->operands.at[k];
        bool any = false, is_id = json_object_get(s->cases.lines, wanted) ||
                                  json_object_get(s->expected.cases, wanted);
        for (size_t i = 0; i < s->plan.items.n; i++) {
            const char *id = s->plan.items.at[i].id;
            if (is_id ? strcmp(wanted, id) == 0 : fnmatch(wanted, id, 0) == 0)
                any = keep[i] = true;
        }
        if (!any)
            found =
                diag_set(err, ERR_BAD_INPUT, "%s has no case \"%s\"", a->operands.at[0], wanted);
    }
    golden_plan_keep(&s->plan, keep);
    free(keep);
    return found;
}

static digest digest_of_work(const session *s)
{
    buf text = {0};
    jw_text(&text, NULL, golden_level_names[s->level]);
    jw_text(&text, NULL, s->arithmetic);
    for (size_t i = 0; i < s->plan.items.n; i++) {
        const golden_item *item = &s->plan.items.at[i];
        jw_text(&text, NULL, item->id);
        jw_text(&text, NULL, item->policy ? digest_hex(policy_digest(item->policy)).text : NULL);
        jw_value(&text, NULL, item->asked ? item->asked->body : NULL);
        jw_value(&text, NULL, item->recorded);
    }
    digest work = sha256(buf_span(&text));
    buf_free(&text);
    return work;
}

static void keep_own_shard(session *s)
{
    size_t n = s->plan.items.n, *tokens = mem_new(n, sizeof *tokens);
    bool *keep = mem_new(n, sizeof *keep);
    for (size_t i = 0; i < n; i++)
        tokens[i] = golden_item_tokens(&s->plan.items.at[i]);
    shard_deal(&s->part, tokens, n);
    for (size_t i = 0; i < s->part.places.n; i++)
        keep[s->part.places.at[i]] = true;
    s->work = digest_of_work(s);
    golden_plan_keep(&s->plan, keep);
    free(tokens);
    free(keep);
}

static status reach_server(session *s, diag *err)
{
    const char *trust_file = args_text(s->args, "trust"), *name = args_text(s->args, "model");
    trust_list trust = {0};
    if (trust_file) /* a bad file is reported before the server does any work */
        TRY(trust_read(trust_file, &trust, err));
    vec_free(&trust);
    /* A command that works locally keeps working when --url is added to it. */
    TRY(client_remote(s->url, name && !is_folder(name) ? name : NULL, &s->server, err));
    if (!s->policies)
        s->policies = golden_server_policies(s->server);
    return OK;
}

static status make_plan(session *s, diag *err)
{
    const args *a = s->args;
    s->url = args_text(a, "url");
    s->accepting = s->recording || args_has(a, "update");
    TRY(read_level(a, &s->level, err));
    TRY(shard_from_args(a, &s->part, err));
    TRY(golden_file_from_args(a, &s->path, &s->expected, err));
    TRY(check_flags(s, err));
    TRY(suite_read(a->operands.at[0], &s->cases, err));
    TRY(choose_arithmetic(s, err));
    TRY(args_u64(a, "seed", &s->expected.seed, err));
    TRY(args_time(a, "template-date", &s->expected.date_ms, err));
    s->expected.date_ms -= s->expected.date_ms % GOLDEN_DAY_MS;
    if (args_has(a, "policies"))
        TRY(policy_file_read(args_text(a, "policies"), &s->policies, err));
    if (s->url)
        TRY(reach_server(s, err));
    TRY(golden_plan_make(&s->cases, &s->expected, s->policies, s->url && !s->policies, &s->plan,
                         err));
    if (s->plan.items.n == 0 || (s->accepting && s->cases.cases.n == 0))
        return diag_set(err, ERR_BAD_INPUT, "%s has no cases", a->operands.at[0]);
    TRY(keep_chosen(s, err));
    if (s->part.count)
        keep_own_shard(s);
    return OK;
}

/* ---- Running ---- */

static void on_estimate(void *user, size_t cases, size_t tokens, double seconds)
{
    session *s = user;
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
    session *s = user;
    progress_update(&s->bar, "tokens", PROGRESS_ITEMS, done, tokens);
}

/* Else a report left by a check of another model would merge with this one's. */
static void add_model_to_work(session *s, const model *m)
{
    char *both = str_format("%s %s", digest_hex(s->work).text, digest_hex(m->digest).text);
    s->work = sha256(span_of(both));
    free(both);
}

static status run_here(session *s, const golden_watcher *watcher, diag *err)
{
    engine_config config;
    loaded_model loaded;
    golden_engine local = {.model = &loaded, .changed_only = args_has(s->args, "changed-only")};
    char *folder;
    TRY(engine_config_from_args(s->args, &config, err));
    config.backend.arithmetic = s->arithmetic;
    TRY(container_from_args(s->args, &local.container, err));
    TRY(model_folder_from_name(args_text(s->args, "model"), &folder, err));
    status ran = loaded_model_open(folder, &config, &loaded, err);
    if (ran == OK) {
        add_model_to_work(s, loaded.model);
        ran = golden_run_local(&s->plan, &local, watcher, &s->runtime, err);
    }
    loaded_model_close(&loaded);
    free(folder);
    return ran;
}

static status run_through_server(session *s, const golden_watcher *watcher, diag *err)
{
    const args *a = s->args;
    int32_t load = DEFAULT_LOAD;
    golden_server server = {.client = s->server, .trust_file = args_text(a, "trust")};
    TRY(args_int(a, "concurrency", 1, CLIENT_MAX_LOAD, &load, err));
    char *beside = suite_neighbour(a->operands.at[0], ".evidence");
    server.evidence = args_has(a, "evidence") ? args_text(a, "evidence") : beside;
    server.load = (size_t)load;
    status ran = golden_run_remote(&s->plan, &server, watcher, &s->runtime, err);
    free(beside);
    return ran;
}

/* ---- Accepting ---- */

static status check_acceptable(const session *s, const golden_item *item, diag *err)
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
static status accept_answers(session *s, diag *err)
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
    return golden_file_write(&s->expected, s->path, err);
}

/* ---- Reporting ---- */

static json_t *make_report(session *s)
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
        "{so, ss, ss, sO?, sO?, so}", "suite", json_lossy(span_of(s->args->operands.at[0])),
        "level", golden_level_names[s->level], "arithmetic", s->arithmetic, "recorded_with",
        s->expected.recorded_with, "checked_with", s->runtime, "cases", rows);
    if (s->part.count)
        json_object_set_new(report, "shard", shard_describe(&s->part, s->work, json_incref(names)));
    json_decref(names);
    return report;
}

static void summarise_record(const session *s)
{
    size_t answers = 0, fresh = 0, changed = 0;
    for (size_t i = 0; i < s->plan.items.n; i++) {
        const golden_item *item = &s->plan.items.at[i];
        answers += item->asked != NULL;
        fresh += item->is_new;
        changed += item->asked && !item->is_new && !golden_item_holds(item, LEVEL_BITS);
    }
    printf("Recorded %zu answer%s in %s, under %s: %zu new, %zu changed, %zu dropped.\n", answers,
           answers == 1 ? "" : "s", s->path, s->arithmetic, fresh, changed,
           s->plan.items.n - answers);
}

static status run_session(session *s, diag *err)
{
    TRY(make_plan(s, err));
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
    session s = {.args = a, .recording = recording};
    status ended = run_session(&s, err);
    json_decref(s.runtime);
    golden_plan_free(&s.plan);
    policy_file_release(s.policies);
    client_free(s.server);
    golden_file_free(&s.expected);
    suite_free(&s.cases);
    shard_free(&s.part);
    free(s.path);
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
    .summary = "Answer every case of a suite, and write the answers beside it.",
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
    .summary = "Compare a suite's answers with the recorded ones, and name the cause of a change.",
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
