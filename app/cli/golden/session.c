#include "app/cli/golden/session.h"

#include <fnmatch.h>

#include "app/cli/golden/golden.h"
#include "app/eval/golden/runner.h"
#include "audit/verify/trust.h"
#include "base/file.h"
#include "base/json_write.h"
#include "kernels_invariant/profile.h"
#include "library/flags/selection_flags.h"
#include "request/policy/policy_file.h"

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

static status check_flags(const golden_session *s, diag *err)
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

static status choose_arithmetic(golden_session *s, diag *err)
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
static status keep_chosen(golden_session *s, diag *err)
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

static digest digest_of_work(const golden_session *s)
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

static void keep_own_shard(golden_session *s)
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

static status reach_server(golden_session *s, diag *err)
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

status golden_session_plan(golden_session *s, diag *err)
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

void golden_session_free(golden_session *s)
{
    json_decref(s->runtime);
    golden_plan_free(&s->plan);
    policy_file_release(s->policies);
    client_free(s->server);
    golden_file_free(&s->expected);
    suite_free(&s->cases);
    shard_free(&s->part);
    free(s->path);
}
