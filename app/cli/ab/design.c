#include "app/cli/ab/design.h"

#include "base/json_read.h"
#include "base/number.h"
#include "library/flags/selection_flags.h"

#define QUICK_TIERS "1,8,64"

/* The published experiment's. */
enum { TIERS = 30, HIGHEST_LOAD = 250, REPEATS = 20, SEED = 42 };

enum {
    QUICK_REPEATS = 6,
    OWN_PROMPT_REPEATS = 2,
    FILLER_TOKENS = 48,
    TRAFFIC_PROMPTS = 100,
    LEAST_PAIRS = 6, /* of timed loads, for an interval worth reading */
};

const flag ab_design_flags[] = {
    {"quick", .help = "a short form: tiers " QUICK_TIERS ", with 6 repeats"},
    {"tiers", "N,N...", .help = "the loads, as requests in flight (default: 30 from 1 to 250)"},
    {"repeats", "N", .help = "answers to each prompt in each tier (default: 20)"},
    {"rounds", "N",
     .help = "running loads that share a tier's repeats (default: 6 in all, or 1 a tier)"},
    {"prompt", "TEXT", .help = "the control prompt"},
    {"chat", .help = "send the control and the fillers as chat messages"},
    {"input", "FILE", .help = "measure these requests, one a line, in place of the control"},
    {"traffic", .help = "measure requests from the store; the selection flags choose them"},
    {"limit", "N", .help = "take only the first N requests (default for --traffic: 100)"},
    {"max-tokens", "N", .help = "the length of each measured answer (default for the control: 10)"},
    {"temperature", "T", .help = "for each measured request (default: its own, else 0)"},
    {"seed", "N", .help = "for the fillers, and for requests that have none (default: 42)"},
    {"filler-tokens", "N", .help = "the longest answer to a filler (default: 48)"},
    {"no-logprobs", .help = "ask for no logprobs, for a server that refuses them"},
    {0},
};

/* ---- Loads ---- */

static status read_tiers(const char *text, ab_design *d, diag *err)
{
    bool wanted[CLIENT_MAX_LOAD + 1] = {0};
    for (const char *at = text;; at++) {
        at += strspn(at, " ");
        size_t n = strcspn(at, ",");
        uint64_t load;
        if (!decimal_parse((span){at, n}, &load) || load < 1 || load > CLIENT_MAX_LOAD)
            return diag_set(err, ERR_BAD_INPUT,
                            "--tiers is \"%s\", but must be loads from 1 to %d, such as %s", text,
                            CLIENT_MAX_LOAD, QUICK_TIERS);
        wanted[load] = true;
        if (!*(at += n))
            break;
    }
    for (int32_t load = 1; load <= CLIENT_MAX_LOAD; load++)
        if (wanted[load])
            vec_push(&d->tiers, load);
    if (d->tiers.n > AB_MAX_TIERS)
        return diag_set(err, ERR_BAD_INPUT, "--tiers has more than %d loads", AB_MAX_TIERS);
    return OK;
}

static status read_loads(const args *a, ab_design *d, diag *err)
{
    bool own = args_has(a, "input") || args_has(a, "traffic"), quick = args_has(a, "quick");
    if (args_has(a, "tiers") || own || quick)
        TRY(read_tiers(args_has(a, "tiers") ? args_text(a, "tiers") : QUICK_TIERS, d, err));
    else
        for (int32_t i = 0; i < TIERS; i++)
            vec_push(&d->tiers, 1 + i * (HIGHEST_LOAD - 1) / (TIERS - 1));
    d->repeats = own ? OWN_PROMPT_REPEATS : quick ? QUICK_REPEATS : REPEATS;
    TRY(args_int(a, "repeats", 1, AB_MAX_REPEATS, &d->repeats, err));
    d->rounds = MIN(d->repeats, CEIL_DIV(LEAST_PAIRS, (int32_t)d->tiers.n));
    TRY(args_int(a, "rounds", 1, d->repeats, &d->rounds, err));
    return args_int(a, "filler-tokens", 1, AB_MAX_FILLER_TOKENS, &d->filler_tokens, err);
}

/* ---- Prompts ---- */

static status add_traffic(const args *a, size_t limit, ab_design *d, diag *err)
{
    selection receipts;
    status s = selection_open(a, &receipts, err);
    if (s == OK)
        s = ab_add_traffic(d, &receipts, limit, err);
    selection_close(&receipts);
    if (s == ERR_CHECK_FAILED) /* status 1 is kept for an invariant arm that diverges */
        return err->code = ERR_UNAVAILABLE;
    if (s == OK && !d->prompts.n)
        return diag_set(err, ERR_BAD_INPUT,
                        "--traffic selects no completed request that generates");
    return s;
}

static status check_sources(const args *a, diag *err)
{
    bool control = args_has(a, "prompt") || args_has(a, "chat");
    if (control + args_has(a, "input") + args_has(a, "traffic") > 1)
        return diag_set(err, ERR_BAD_INPUT,
                        "choose one of --input, --traffic, and the control (--prompt, --chat)");
    for (const flag *f = selection_flags; f->name; f++)
        if (args_has(a, f->name) && !args_has(a, "traffic"))
            return diag_set(err, ERR_BAD_INPUT, "--%s selects receipts, so it needs --traffic",
                            f->name);
    return OK;
}

static status read_prompts(const args *a, ab_design *d, diag *err)
{
    int32_t limit = args_has(a, "traffic") ? TRAFFIC_PROMPTS : INT32_MAX, max_tokens = 0;
    double temperature = -1;
    TRY(check_sources(a, err));
    TRY(args_int(a, "limit", 1, AB_MAX_PROMPTS, &limit, err));
    TRY(args_int(a, "max-tokens", 1, INT32_MAX, &max_tokens, err));
    TRY(args_real(a, "temperature", 0, 2, &temperature, err));
    if (args_has(a, "input"))
        TRY(ab_add_input(d, args_text(a, "input"), (size_t)limit, err));
    else
        TRY(args_has(a, "traffic")
                ? add_traffic(a, (size_t)limit, d, err)
                : ab_add_control(d, args_text(a, "prompt"),
                                 args_has(a, "chat") ? &chat_dialect : &completions_dialect, err));
    vec_foreach (ab_prompt, p, &d->prompts) {
        if (max_tokens) {
            json_object_del(p->body, "max_completion_tokens");
            json_object_set_new(p->body, "max_tokens", json_integer(max_tokens));
        }
        if (temperature >= 0)
            json_object_set_new(p->body, "temperature", json_real(temperature));
    }
    return OK;
}

status ab_design_from_args(const args *a, ab_design *out, diag *err)
{
    int32_t seed = SEED;
    *out = (ab_design){.filler_tokens = FILLER_TOKENS, .logprobs = !args_has(a, "no-logprobs")};
    TRY(args_int(a, "seed", 0, INT32_MAX, &seed, err));
    out->seed = (uint64_t)seed;
    TRY(read_loads(a, out, err));
    TRY(read_prompts(a, out, err));
    if (out->prompts.n * out->tiers.n * (size_t)out->repeats > AB_MAX_ANSWERS)
        return diag_set(err, ERR_BAD_INPUT,
                        "prompts times tiers times repeats is past the limit of %d answers",
                        AB_MAX_ANSWERS);
    return OK;
}
