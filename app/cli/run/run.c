#include "app/cli/run/run.h"

#include "app/cli/command.h"
#include "app/cli/lookout.h"
#include "app/cli/progress.h"
#include "app/cli/wakeup.h"
#include "base/file.h"
#include "base/json_write.h"
#include "library/flags/engine_flags.h"
#include "library/flags/selection_flags.h"
#include "library/flags/service_flags.h"

static const flag run_flags[] = {
    {.name = "input",
     .value = "FILE",
     .help = "answer a file of requests, one a line; - is standard input"},
    {.name = "batch-output", .help = "with --input, print lines as OpenAI's Batch API writes them"},
    {.name = "route", .value = "NAME", .help = "the route in --policies to run under"},
    {.name = "json", .help = "print the whole response, with its receipt"},
    {.name = "stats", .value = "FILE", .help = "write the engine's counters there, as JSON"},
    {0},
};

static double rate(uint64_t tokens, double seconds)
{
    return seconds > 0 ? (double)tokens / seconds : 0;
}

/* Written in place, since it may be a pipe or /dev/stderr. */
static status save_stats(engine_stats s, const char *path, diag *err)
{
    const struct {
        const char *name;
        uint64_t value;
    } counters[] = {
        {"steps", s.steps},
        {"mixed_steps", s.mixed_steps},
        {"max_batch", s.max_batch},
        {"prefill_chunks", s.prefill_chunks},
        {"cache_hits", s.cache_hits},
        {"cache_hit_tokens", s.cache_hit_tokens},
        {"snapshot_hits", s.snapshot_hits},
        {"preemptions", s.preemptions},
        {"drafts", s.drafts},
        {"accepted_drafts", s.accepted_drafts},
        {"passes", s.sweeps},
        {"prefill_tokens", s.prefill_tokens},
        {"decode_tokens", s.decode_tokens},
        {"peak_kv_bytes", s.peak_kv_bytes},
        {"gathers", s.gathers},
    };
    buf out = {0};
    jw_object(&out, NULL);
    for (size_t i = 0; i < COUNT_OF(counters); i++)
        jw_int(&out, counters[i].name, (int64_t)counters[i].value);
    jw_real(&out, "prefill_tokens_per_s", rate(s.prefill_tokens, s.prefill_seconds));
    jw_real(&out, "decode_tokens_per_s", rate(s.decode_tokens, s.decode_seconds));
    jw_array(&out, "devices");
    for (const share_bytes *own = s.shares; own < s.shares + MAX_SHARES && own->weights; own++) {
        jw_object(&out, NULL);
        jw_int(&out, "weight_bytes", (int64_t)own->weights);
        jw_int(&out, "state_bytes", (int64_t)own->states);
        jw_int(&out, "working_bytes", (int64_t)own->working);
        jw_object_end(&out);
    }
    jw_array_end(&out);
    buf_add_text(&out, "}\n");
    status saved = file_overwrite(path, buf_span(&out), MODE_SHARED, err);
    buf_free(&out);
    return saved;
}

static status open_input(const args *a, json_lines **out, diag *err)
{
    if (a->operands.n)
        return diag_set(err, ERR_BAD_INPUT, "give a prompt or --input, not both");
    for (const flag *f = turn_flags; f->name; f++)
        if (args_has(a, f->name))
            return diag_set(err, ERR_BAD_INPUT,
                            "--%s is for a single prompt; with --input, set it in each request "
                            "or in a policy",
                            f->name);
    return json_lines_open(args_text(a, "input"), out, err);
}

static status read_prompt(const args *a, buf *body, diag *err)
{
    if (args_has(a, "max-memory"))
        return diag_set(err, ERR_BAD_INPUT,
                        "--max-memory cannot generate; it is for scoring, with --input and "
                        "requests whose max_tokens is 0 or 1, or that embed or rerank");
    if (args_has(a, "batch-output"))
        return diag_set(err, ERR_BAD_INPUT, "--batch-output goes with --input");
    return turn_body(a, body, err);
}

static status answer(const args *a, service *p, json_lines *input, span body, diag *err)
{
    TRY(wakeup_start(err));
    const char *route = args_text(a, "route"), *stats = args_text(a, "stats");
    status s = input ? run_requests(p, input, route, args_has(a, "batch-output"), err)
                     : run_turn(p, body, route, err);
    diag later;
    status saved = stats ? save_stats(engine_get_stats(service_model(p)->engine), stats,
                                      s == OK ? err : &later)
                         : OK;
    return s == OK ? saved : s;
}

static status run(const args *a, diag *err)
{
    json_lines *input = NULL;
    service *p = NULL;
    buf body = {0};
    lookout l = {0};
    status s = args_has(a, "input") ? open_input(a, &input, err) : read_prompt(a, &body, err);
    service_config config = {0};
    if (s == OK && input)
        config.engine.sweep = sweep_rule_for(args_text(a, "input"), args_has(a, "policies"));
    if (s == OK)
        s = service_from_command(a, config, &p, err);
    if (s == OK) {
        l.writer = service_recorder(p);
        s = lookout_start(&l, err);
    }
    if (s == OK)
        s = answer(a, p, input, buf_span(&body), err);
    lookout_note_closing(&l);
    service_close(p);
    lookout_stop(&l);
    json_lines_close(input);
    buf_free(&body);
    return s;
}

const command run_command = {
    .name = "run",
    .summary = "Answers one prompt, or a file of requests, and signs a receipt for each answer.",
    .usage = "-m MODEL [FLAGS] PROMPT\n-m MODEL [FLAGS] --input FILE",
    .details =
        "A prompt is one chat turn; - reads it from standard input. The answer streams to stdout,\n"
        "and its receipt's id goes to stderr. A model that makes embeddings prints the text's "
        "vector.\n\n"
        "Each line of --input is a request body, with `messages`, `prompt`, `input` or `query`, or "
        "a\n"
        "Batch line. Each gives one line of output, in order: a response, or an error. A bad line\n"
        "costs only itself, and makes the status 2. Embedding, reranking, and scoring with a\n"
        "max_tokens of 0 or 1, work even with a model that does not fit in memory.",
    .examples = "verbatim run -m HuggingFaceTB/SmolLM2-135M-Instruct \"Why is the sky blue?\"\n"
                "verbatim run -m ./model --temperature 0.8 --seed 7 --json \"Name a colour.\"\n"
                "verbatim run -m ./model --input requests.jsonl > responses.jsonl",
    .flags = {model_flags, adapter_flags, template_flags, run_flags, turn_flags, store_flags,
              recorder_flags, arithmetic_flags, memory_flags, sweep_flags, engine_flags},
    .max_operands = 1,
    .run = run,
};
