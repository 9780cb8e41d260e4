#include "library/flags/check_flags.h"

#include <sodium.h>

#include "audit/store/store.h"
#include "base/device/cpu.h"
#include "base/number.h"
#include "base/pool.h"
#include "library/flags/engine_flags.h"

const flag replay_session_flags[] = {
    {.name = "all", .help = "every receipt in the store"},
    {"sample", "N|P%", .help = "a random N receipts of the selection, or each with a chance of P%"},
    {"seed", "N", .help = "the sample's seed (default: drawn, and printed)"},
    {.name = "attest", .help = "sign a record of what matched on this machine, into the store"},
    {"signing-key", "FILE", .help = "the store's key, for --attest, if it has moved"},
    {"container-digest", "DIGEST",
     .help = "this container's image (default: $VERBATIM_CONTAINER_DIGEST)"},
    {0},
};

const flag model_place_flags[] = {
    {"model", "MODEL", .letter = 'm', .repeats = true,
     .help = "where the model is, if it has moved; may be repeated"},
    {"model-archive", "DIR",
     .help = "look for models there too (default: $VERBATIM_MODEL_ARCHIVE)"},
    {0},
};

const flag shard_flags[] = {
    {"shard", "I/N", .help = "do only part I of N, from 0; parts are balanced by tokens"},
    {0},
};

const flag verification_flags[] = {
    {"checkpoint", "FILE", .repeats = true,
     .help = "a checkpoint kept elsewhere, which the log must extend; may be repeated"},
    {"anchored-since", "TIME",
     .help = "when anchoring began, so that older receipts do not count as overdue"},
    {"resume", "FILE",
     .help = "read only the records written since the verification that this file notes, and note "
             "this one there"},
    {"threads", "N", .help = "threads that check a store's records (default: every core)"},
    {0},
};

const flag outsider_flags[] = {
    {"timestamp-ca", "FILE", .help = "check timestamps against these authorities' certificates"},
    {"witnesses", "FILE", .help = "check cosignatures against the quorum in this C2SP tlog-policy"},
    {"max-anchor-delay", "AGE",
     .help = "how long after its time a receipt may be anchored (default: 1d)"},
    {0},
};

status anchor_options_from_args(const args *a, anchor_options *out, diag *err)
{
    static const char *const details[] = {"max-anchor-delay", "anchored-since"};
    *out = (anchor_options){args_text(a, "timestamp-ca"), .witnesses = args_text(a, "witnesses")};
    for (size_t i = 0; i < COUNT_OF(details); i++)
        if (args_has(a, details[i]) && !out->timestamp_ca && !out->witnesses)
            return diag_set(err, ERR_BAD_INPUT, "--%s goes with --timestamp-ca or --witnesses",
                            details[i]);
    TRY(args_duration(a, "max-anchor-delay", &out->max_delay_ms, err));
    return args_time(a, "anchored-since", &out->since_ms, err);
}

status shard_from_args(const args *a, shard *out, diag *err)
{
    *out = (shard){0};
    const char *text = args_text(a, "shard");
    if (!text)
        return OK;
    const char *slash = strchr(text, '/');
    uint64_t index, count;
    if (!slash || !decimal_parse((span){text, (size_t)(slash - text)}, &index) ||
        !decimal_parse(span_of(slash + 1), &count) || index >= count || count > SHARD_MAX_COUNT)
        return diag_set(err, ERR_BAD_INPUT,
                        "--shard is \"%s\", but must be I/N, with I from 0 to N - 1 and N up to %d",
                        text, SHARD_MAX_COUNT);
    *out = (shard){.index = index, .count = count};
    return OK;
}

/* ---- Replaying ---- */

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
    rule->asked = true;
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

status check_bundles_have_trust(const args *a, const selection *chosen, diag *err)
{
    for (size_t i = 0; i < chosen->paths.n; i++)
        if (args_has(a, "follow") && is_archive_url(chosen->paths.at[i]))
            return diag_set(err, ERR_BAD_INPUT,
                            "an archive is read once, so --follow needs a store's folder");
    for (size_t i = 0; chosen->has_bundle && i < chosen->paths.n; i++)
        if (!args_has(a, "trust") && !is_store(chosen->paths.at[i]))
            return diag_set(
                err, ERR_UNAVAILABLE,
                "a bundle cannot vouch for its own key; name a trust file with --trust");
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
    return check_bundles_have_trust(a, chosen, err);
}

status replay_choice_from_args(const args *a, replay_session *s, diag *err)
{
    s->follows = args_has(a, "follow");
    s->trust_file = args_text(a, "trust");
    s->signing_key = args_text(a, "signing-key");
    s->config.places.archive = model_archive_from_args(a);
    TRY(read_sample(a, &s->rule, err));
    TRY(read_shard(a, &s->part, err));
    TRY(engine_config_from_args(a, &s->config.engine, err));
    TRY(container_from_args(a, &s->config.container, err));
    TRY(selection_open(a, &s->chosen, err));
    return check_choice(a, &s->chosen, err);
}

status model_places_from_args(const args *a, const model_progress *downloads, str_list *folders,
                              diag *err)
{
    size_t n = args_count(a, "model");
    for (size_t i = 0; i < n; i++)
        TRY(model_places_add(args_nth(a, "model", i), n == 1, downloads, folders, err));
    return OK;
}

status replay_session_from_args(const args *a, const model_progress *downloads, replay_session *s,
                                diag *err)
{
    TRY(replay_choice_from_args(a, s, err));
    TRY(model_places_from_args(a, downloads, &s->models, err));
    if (args_has(a, "attest"))
        TRY(store_folder_from_args(a, &s->attesting_store, err));
    return replay_session_open(s, err);
}

/* ---- Verifying ---- */

status verification_open(const args *a, verification *out, diag *err)
{
    *out = (verification){0};
    for (const char *path; (path = args_nth(a, "checkpoint", out->checkpoints.n));)
        vec_push(&out->checkpoints, path);
    out->options = (verify_options){args_text(a, "trust"), out->checkpoints.at,
                                    out->checkpoints.n,    cpu_usable_cores(),
                                    .keys = &out->keys,    .resume_file = args_text(a, "resume")};
    TRY(key_options_from_args(a, &out->keys, err));
    TRY(anchor_options_from_args(a, &out->options.anchors, err));
    return args_int(a, "threads", 1, POOL_MAX_THREADS, &out->options.threads, err);
}

status verification_check_logs(verification *v, const args *a, diag *err)
{
    for (size_t i = 0; i < a->operands.n; i++)
        vec_push(&v->paths, str_copy(a->operands.at[i]));
    if (v->paths.n == 0)
        TRY(store_paths_from_args(a, &v->paths, err));
    vec_foreach (char *, path, &v->paths) {
        working_copy *copy;
        if (!is_archive_url(*path))
            continue;
        TRY(working_copy_open(*path, &copy, err));
        vec_push(&v->archives, copy);
    }
    return verify_logs((const char *const *)v->paths.at, v->paths.n, &v->options, &v->report, err);
}
