#include "app/cli/run/run.h"

#include <semaphore.h>
#include <stdatomic.h>

#include "app/cli/command.h"
#include "app/cli/progress.h"
#include "app/cli/stuck_store.h"
#include "app/cli/wakeup.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/json_write.h"
#include "base/workers.h"
#include "library/flags/engine_flags.h"
#include "library/flags/selection_flags.h"
#include "library/flags/service_flags.h"

static const flag run_flags[] = {
    {.name = "input",
     .value = "FILE",
     .help = "answer a file of requests, one a line; - is standard input"},
    {.name = "route", .value = "NAME", .help = "the route in --policies to run under"},
    {.name = "json", .help = "print the whole response, with its receipt"},
    {.name = "stats", .value = "FILE", .help = "write the engine's counters there, as JSON"},
    {0},
};

static double rate(uint64_t tokens, double seconds)
{
    return seconds > 0 ? (double)tokens / seconds : 0;
}

static void stats_write(buf *out, engine_stats s)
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
        {"preemptions", s.preemptions},
        {"drafts", s.drafts},
        {"accepted_drafts", s.accepted_drafts},
        {"prefill_tokens", s.prefill_tokens},
        {"decode_tokens", s.decode_tokens},
        {"peak_kv_bytes", s.peak_pages_in_use * s.page_bytes},
    };
    jw_object(out, NULL);
    for (size_t i = 0; i < COUNT_OF(counters); i++)
        jw_int(out, counters[i].name, (int64_t)counters[i].value);
    jw_real(out, "prefill_tokens_per_s", rate(s.prefill_tokens, s.prefill_seconds));
    jw_real(out, "decode_tokens_per_s", rate(s.decode_tokens, s.decode_seconds));
    jw_object_end(out);
}

/* Written in place, since it may be a pipe or /dev/stderr. */
static status save_stats(service *p, const char *path, diag *err)
{
    buf text = {0};
    stats_write(&text, engine_get_stats(service_model(p)->engine));
    buf_add_char(&text, '\n');
    status s = file_overwrite(path, buf_span(&text), MODE_SHARED, err);
    buf_free(&text);
    return s;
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

/* The main thread waits for the store in several places, so another sees to it that a stop ends. */
typedef struct {
    store_vigil vigil;
    workers *thread;
    sem_t alarm;
    atomic_bool closed;
} lookout;

static void look_out(void *self)
{
    static const double look_seconds = 0.2;
    lookout *l = self;
    for (double unasked_at = clock_seconds(); !l->closed;) {
        if (!stop_was_asked())
            unasked_at = clock_seconds();
        else if (clock_seconds() - unasked_at > LAST_WORDS_SECONDS &&
                 vigil_finds_store_stuck(&l->vigil))
            leave_stuck_store(span_of(str_format("verbatim: %s\n", stuck_store_message)));
        struct timespec until = clock_deadline(CLOCK_MONOTONIC, look_seconds);
        sem_clockwait(&l->alarm, CLOCK_MONOTONIC, &until);
    }
}

static status lookout_start(lookout *l, const service *p, diag *err)
{
    l->vigil.writer = service_recorder(p);
    sem_init(&l->alarm, 0, 0);
    TRY(workers_start("lookout", 1, 1, &l->thread, err));
    workers_run(l->thread, 0, look_out, l);
    return OK;
}

static void lookout_stop(lookout *l)
{
    l->closed = true;
    if (l->thread)
        sem_post(&l->alarm);
    workers_stop(l->thread);
}

static status answer(const args *a, service *p, json_lines *input, span body, diag *err)
{
    TRY(wakeup_start(err));
    const char *route = args_text(a, "route"), *stats = args_text(a, "stats");
    status s = input ? run_requests(p, input, route, err) : run_turn(p, body, route, err);
    diag later;
    status saved = stats ? save_stats(p, stats, s == OK ? err : &later) : OK;
    return s == OK ? saved : s;
}

static status run(const args *a, diag *err)
{
    json_lines *input = NULL;
    service *p = NULL;
    buf body = {0};
    lookout l = {.vigil.lock = PTHREAD_MUTEX_INITIALIZER};
    status s = args_has(a, "input") ? open_input(a, &input, err) : turn_body(a, &body, err);
    if (s == OK)
        s = service_from_command(a, (service_config){0}, &p, err);
    if (s == OK)
        s = lookout_start(&l, p, err);
    if (s == OK)
        s = answer(a, p, input, buf_span(&body), err);
    vigil_note_closing(&l.vigil);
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
        "and its receipt's id goes to stderr.\n\n"
        "Each line of --input is an OpenAI request body, with `messages` or `prompt`, or a Batch\n"
        "line. Each gives one line of output, in order: a response, or an error. A bad line costs\n"
        "only itself, and makes the status 2.",
    .examples = "verbatim run -m HuggingFaceTB/SmolLM2-135M-Instruct \"Why is the sky blue?\"\n"
                "verbatim run -m ./model --temperature 0.8 --seed 7 --json \"Name a colour.\"\n"
                "verbatim run -m ./model --input requests.jsonl > responses.jsonl",
    .flags = {model_flags, run_flags, turn_flags, store_flags, recorder_flags, arithmetic_flags,
              memory_flags, engine_flags},
    .max_operands = 1,
    .run = run,
};
