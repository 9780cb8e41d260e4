#include "replay/replay_session.h"

#include <locale.h>
#include <sodium.h>

#include "audit/store/store.h"
#include "audit/verify/verify.h"
#include "base/device/cpu.h"
#include "base/number.h"
#include "base/terminal.h"
#include "service/options/engine_flags.h"

enum { FOLLOW_ATTEST_SECONDS = 60 };

const flag replay_session_flags[] = {
    {.name = "all", .help = "every receipt in the store"},
    {"sample", "N|P%", .help = "a random N receipts of the selection, or each with a chance of P%"},
    {"seed", "N", .help = "the sample's seed (default: drawn, and printed)"},
    {"model", "MODEL", .letter = 'm', .repeats = true,
     .help = "where the model is, if it has moved; may be repeated"},
    {"model-archive", "DIR",
     .help = "look for models there too (default: $VERBATIM_MODEL_ARCHIVE)"},
    {.name = "attest", .help = "sign a record of what matched on this machine, into the store"},
    {"signing-key", "FILE", .help = "the store's key, for --attest, if it has moved"},
    {"container-digest", "DIGEST",
     .help = "this container's image (default: $VERBATIM_CONTAINER_DIGEST)"},
    {0},
};

/* ---- Opening ---- */

static status read_sample(const args *a, sampling_rule *rule, diag *err)
{
    const char *text = args_text(a, "sample");
    if (!text)
        return args_has(a, "seed") ? diag_set(err, ERR_BAD_INPUT, "--seed goes with --sample") : OK;
    char *end;
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0); /* a host's may want a comma */
    double percent = strtod_l(text, &end, plain);
    freelocale(plain);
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

static status read_models(replay_session *s, diag *err)
{
    for (const char *name; (name = args_nth(s->args, "model", s->models.n));) {
        char *folder;
        TRY(s->host.resolve(name, NULL, &folder, err));
        vec_push(&s->models, folder);
    }
    s->config.places = (model_places){(const char *const *)s->models.at, s->models.n,
                                      model_archive_from_args(s->args)};
    return OK;
}

static status open_attestation(replay_session *s, diag *err)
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

status replay_session_open(const args *a, const replay_host *host, replay_session *out, diag *err)
{
    replay_session *s = out;
    *s = (replay_session){.args = a, .host = *host};
    TRY(read_sample(a, &s->rule, err));
    TRY(read_shard(a, &s->part, err));
    TRY(engine_config_from_args(a, &s->config.engine, err));
    TRY(container_from_args(a, &s->config.container, err));
    TRY(selection_open(a, &s->chosen, err));
    TRY(check_choice(a, &s->chosen, err));
    s->summary = (replay_summary){.sampled = args_has(a, "sample"), .seed = s->rule.seed};
    TRY(read_models(s, err));
    if (args_has(a, "attest"))
        TRY(open_attestation(s, err));
    TRY(replay_feed_open(s->chosen.reader, &s->chosen.filter, s->rule, &s->feed, err));
    s->summary.unsearched = s->part.index == 0 ? replay_feed_unsearched(s->feed) : 0;
    if (s->part.count)
        s->summary.shard = replay_feed_shard(s->feed, &s->part);
    return OK;
}

void replay_session_close(replay_session *s)
{
    attestation_close(s->attestation);
    replay_feed_close(s->feed);
    str_list_free(&s->models);
    selection_close(&s->chosen);
    shard_free(&s->part);
    json_decref(s->summary.shard);
    buf_free(&s->summary.log.why);
    buf_free(&s->excuse);
}

/* ---- Replaying ---- */

/* Each receipt is verified as it is loaded, which cannot show that one is missing. A store is held
 * to its own keys here, so that the trust file may list other replicas' logs. */
static status verify_whole_logs(replay_session *s, diag *err)
{
    verify_options options = {.trust_file =
                                  s->chosen.has_bundle ? args_text(s->args, "trust") : NULL,
                              .threads = cpu_usable_cores()};
    audit_report *v;
    TRY(verify_logs((const char *const *)s->chosen.paths.at, s->chosen.paths.n, &options, &v, err));
    status found = audit_report_status(v);
    if (found == OK)
        s->summary.log.value = VERDICT_PASS;
    else
        replay_verdict_set(&s->summary.log,
                           found == ERR_CHECK_FAILED ? VERDICT_FAIL : VERDICT_UNCHECKED, "%s",
                           v->findings.n ? v->findings.at[0].message : "no verdict");
    audit_report_free(v);
    return OK;
}

static void on_result(void *user, const replay_result *r)
{
    replay_session *s = user;
    replay_standing standing = replay_standing_of(r);
    replay_count(&s->summary.counts, r);
    s->results++;
    if (!s->excuse.n &&
        (standing == REPLAY_UNCHECKED || (standing == REPLAY_EXEMPT && s->chosen.ids.n)))
        terminal_text(&s->excuse, replay_first_reason(r), false);
    s->host.on_result(s->host.user, r);
    if (s->attestation && s->attestation_error.code == OK)
        attestation_add(s->attestation, r, &s->attestation_error);
}

static void attest(replay_session *s)
{
    if (s->attestation && s->attestation_error.code == OK)
        attestation_sign(s->attestation, &s->attestation_error);
    s->attested_at = clock_seconds();
}

static status feed_all(replay_session *s, replayer *r, diag *err)
{
    bool follows = args_has(s->args, "follow");
    while (s->attestation_error.code == OK) {
        bool ended;
        TRY(replay_feed_next(s->feed, r, &ended, err));
        if (ended && !follows)
            break;
        if (ended)
            replayer_drain(r);
        if (s->host.carries_on && !s->host.carries_on(s->host.user, ended))
            break;
        if (follows && clock_seconds() - s->attested_at > FOLLOW_ATTEST_SECONDS)
            attest(s);
    }
    return OK;
}

static status judge(const replay_session *s, diag *err)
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
static void note_shard_ending(const replay_session *s)
{
    diag ending = {0};
    int exit = status_exit_code(judge(s, &ending));
    json_object_set_new(s->summary.shard, "status", json_integer(exit));
    json_object_set_new(s->summary.shard, "message", json_string(ending.message));
}

status replay_session_run(replay_session *s, diag *err)
{
    if (s->part.index == 0 && !s->chosen.narrowed && !s->summary.sampled &&
        !args_has(s->args, "follow"))
        TRY(verify_whole_logs(s, err));
    s->config.on_result = on_result;
    s->config.user = s;
    replayer *r = replayer_new(&s->config);
    if (feed_all(s, r, err) != OK)
        s->trouble = *err;
    replayer_free(r);
    if (s->summary.shard)
        note_shard_ending(s);
    attest(s);
    if (s->trouble.code == OK)
        s->trouble = s->attestation_error;
    return OK;
}

status replay_session_conclude(const replay_session *s, diag *err)
{
    status found = judge(s, err);
    if (found == ERR_CHECK_FAILED || s->trouble.code == OK)
        return found;
    *err = s->trouble;
    return err->code;
}
