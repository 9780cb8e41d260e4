/* `golden check`, and `golden record`, which is a check that accepts every answer. */
#include <stdio.h>

#include "app/cli/golden/shared.h"
#include "app/cli/progress.h"
#include "app/eval/golden/remote.h"
#include "audit/verify/trust.h"
#include "base/file.h"
#include "base/note.h"
#include "base/number.h"
#include "library/flags/check_flags.h"
#include "library/flags/engine_flags.h"
#include "library/flags/selection_flags.h"
#include "library/flags/service_flags.h"
#include "replay/golden/local.h"
#include "replay/golden/receipt.h"

enum { DEFAULT_LOAD = 16 };

static status read_level(const args *a, golden_level *out, diag *err)
{
    const char *name = args_text(a, "level");
    for (*out = LEVEL_BITS; name && strcmp(name, golden_level_names[*out]) != 0;)
        if (++*out == LEVELS)
            return diag_set(err, ERR_BAD_INPUT,
                            "--level is \"%s\", but must be bits, tokens, text or json", name);
    return OK;
}

static status check_receipts_flags(const args *a, diag *err)
{
    static const char *const others[] = {"model",    "url",          "policies",   "chat-template",
                                         "evidence", "changed-only", "max-memory", "concurrency"};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        if (args_has(a, others[i]))
            return diag_set(err, ERR_BAD_INPUT,
                            "--receipts takes answers that were given already, so --%s has no use",
                            others[i]);
    return OK;
}

static status check_source_flags(const args *a, diag *err)
{
    bool remote = args_has(a, "url");
    static const char *const need_url[] = {"concurrency", "evidence", "trust"};
    if (args_has(a, "receipts"))
        return check_receipts_flags(a, err);
    if (args_has(a, "store"))
        return diag_set(err, ERR_BAD_INPUT, "--store goes with --receipts");
    for (size_t i = 0; i < COUNT_OF(need_url); i++)
        if (!remote && args_has(a, need_url[i]))
            return diag_set(err, ERR_BAD_INPUT, "--%s goes with --url", need_url[i]);
    if (!remote && !args_has(a, "model"))
        return diag_set(err, ERR_BAD_INPUT, "name a model with -m, or a server with --url");
    if (remote && args_has(a, "changed-only"))
        return diag_set(err, ERR_BAD_INPUT,
                        "--changed-only needs a local model, since only an answer shows what a "
                        "server runs");
    if (remote && args_has(a, "chat-template"))
        return diag_set(err, ERR_BAD_INPUT, "--chat-template is for a local model, not for --url");
    if (remote && args_has(a, "max-memory"))
        return diag_set(err, ERR_BAD_INPUT, "--max-memory is for a local model, not for --url");
    return OK;
}

static status check_flags(const args *a, const golden_check *c, diag *err)
{
    const char *mode = args_text(a, "mode");
    TRY(check_source_flags(a, err));
    if (c->accepting && args_has(a, "max-memory"))
        return diag_set(err, ERR_BAD_INPUT,
                        "--update needs whole answers, and --max-memory generates none");
    if (c->accepting && c->part.count)
        return diag_set(err, ERR_BAD_INPUT, "shards cannot --update, since they share one file");
    if (mode && strcmp(mode, "invariant") != 0)
        return diag_set(err, ERR_BAD_INPUT, "goldens need invariant mode");
    return OK;
}

static status read_check(const args *a, golden_check *c, diag *err)
{
    TRY(read_level(a, &c->level, err));
    TRY(shard_from_args(a, &c->part, err));
    TRY(golden_file_from_args(a, &c->path, &c->expected, err));
    TRY(check_flags(a, c, err));
    c->suite_path = a->operands.at[0];
    c->ids = a->operands.at + 1;
    c->n_ids = a->operands.n - 1;
    TRY(suite_read(c->suite_path, &c->cases, err));
    TRY(golden_check_choose_arithmetic(c, args_text(a, "arithmetic"), err));
    TRY(args_u64(a, "seed", &c->expected.seed, err));
    TRY(args_time(a, "template-date", &c->expected.date_ms, err));
    c->expected.date_ms -= c->expected.date_ms % GOLDEN_DAY_MS;
    TRY(chat_template_from_args(a, &c->chat_template, err));
    const char *policies = args_text(a, "policies");
    return policies ? policy_file_read(policies, &c->policies, err) : OK;
}

/* ---- Running ---- */

static void on_estimate(size_t cases, size_t tokens, double seconds)
{
    progress_estimate(cases, "case", tokens, seconds);
}

static status run_here(const args *a, golden_check *c, diag *err)
{
    engine_config config;
    loaded_model loaded;
    container_image container;
    model_location at;
    TRY(golden_check_list(c, false, err));
    TRY(engine_config_from_args(a, &config, err));
    golden_configure_local(c, &config);
    TRY(container_from_args(a, &container, err));
    known_models known = {.policies = c->policies, .golden_cases = c->expected.cases};
    TRY(model_from_args(a, known, &at, err));
    status ran = loaded_model_open(&at, &config, &loaded, err);
    if (ran == OK)
        ran = golden_run_local(c, &loaded, container, args_has(a, "changed-only"), err);
    loaded_model_close(&loaded);
    model_location_free(&at);
    return ran;
}

/* The caller frees the server's client. */
static status run_through(const args *a, golden_server *server, golden_check *c, diag *err)
{
    const char *name = args_text(a, "model");
    trust_list trust = {0};
    if (server->trust_file) /* a bad file is reported before the server does any work */
        TRY(trust_read(server->trust_file, &trust, err));
    vec_free(&trust);
    /* A command that works locally keeps working when --url is added to it. */
    TRY(client_remote(args_text(a, "url"), name && !is_folder(name) ? name : NULL, &server->client,
                      err));
    if (!c->policies)
        c->policies = golden_server_policies(server->client);
    TRY(golden_check_list(c, !c->policies, err));

    int32_t load = DEFAULT_LOAD;
    TRY(args_int(a, "concurrency", 1, CLIENT_MAX_LOAD, &load, err));
    char *beside = suite_neighbour(c->suite_path, ".evidence");
    server->evidence = args_has(a, "evidence") ? args_text(a, "evidence") : beside;
    server->evidence_mode = mode_like(c->suite_path);
    server->load = (size_t)load;
    if (!server->trust_file)
        note_printf("with no --trust FILE, the responses' signatures are not checked");
    status ran = golden_run_remote(c, server, err);
    free(beside);
    return ran;
}

static status run_from_receipts(const args *a, golden_check *c, diag *err)
{
    char *store;
    key_options keys;
    TRY(golden_check_list(c, true, err));
    TRY(key_options_from_args(a, &keys, err));
    TRY(store_folder_from_args(a, &store, err));
    status s =
        golden_run_receipts(c, args_text(a, "receipts"), store, &keys, args_text(a, "trust"), err);
    free(store);
    return s;
}

/* ---- Reporting ---- */

static void summarise_record(const golden_check *c)
{
    size_t answers = 0, fresh = 0, changed = 0;
    for (size_t i = 0; i < c->roster.items.n; i++) {
        const golden_item *item = &c->roster.items.at[i];
        answers += item->asked != NULL;
        fresh += item->is_new;
        changed += item->asked && !item->is_new && !golden_item_holds(item, LEVEL_BITS);
    }
    printf("Recorded %zu answer%s in %s, under %s: %zu new, %zu changed, %zu dropped.\n", answers,
           plural(answers), c->path, c->arithmetic, fresh, changed, c->roster.items.n - answers);
}

static status conclude(const args *a, golden_check *c, diag *err)
{
    json_t *report = golden_check_report(c);
    status s = c->accepting ? golden_check_accept(c, err) : OK;
    if (s == OK && c->recording && !args_has(a, "json"))
        summarise_record(c);
    else if (s == OK)
        s = golden_report_show(a, report, err);
    if (s == ERR_UNAVAILABLE && c->shortfall.code != OK)
        diag_set(err, s, "some cases could not be checked: %s", c->shortfall.message);
    json_decref(report);
    return s;
}

static status run(const args *a, bool recording, diag *err)
{
    golden_check c = {.recording = recording,
                      .accepting = recording || args_has(a, "update"),
                      .on_estimate = on_estimate,
                      .on_progress = progress_update};
    golden_server server = {.trust_file = args_text(a, "trust")};
    status s = read_check(a, &c, err);
    if (s == OK)
        s = args_has(a, "receipts") ? run_from_receipts(a, &c, err)
            : args_has(a, "url")    ? run_through(a, &server, &c, err)
                                    : run_here(a, &c, err);
    progress_end();
    if (s == OK)
        s = conclude(a, &c, err);
    client_free(server.client);
    golden_check_free(&c);
    return s;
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
    {"receipts", "FILE",
     .help = "take each case's answer from the receipt in --store that this JSON object gives for "
             "its custom_id"},
    {"trust", "FILE", .help = "with --url or --receipts, the keys that must have signed them"},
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
    .flags = {model_flags, template_flags, arithmetic_flags, record_flags, golden_file_flags,
              source_flags, store_flags, engine_flags},
    .max_operands = 1,
    .run = record_suite,
};

const command golden_check_command = {
    .name = "check",
    .summary =
        "Compares a suite's answers with the recorded ones, and names the cause of a change.",
    .usage = "SUITE [ID...] -m MODEL [FLAGS]\nSUITE [ID...] --url URL [FLAGS]\n"
             "SUITE [ID...] --receipts FILE [FLAGS]",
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
    .flags = {model_flags, template_flags, check_only_flags, golden_report_flags, golden_file_flags,
              source_flags, store_flags, shard_flags, arithmetic_flags, sweep_flags, engine_flags},
    .max_operands = -1,
    .run = check_suite,
};
