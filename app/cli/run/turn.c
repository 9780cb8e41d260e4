/* `run PROMPT`: one chat turn, or one text to embed. */
#include <float.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "app/cli/run/run.h"
#include "app/cli/wakeup.h"
#include "base/file.h"
#include "base/json_write.h"
#include "base/utf8.h"
#include "request/body.h"

const flag turn_flags[] = {
    {.name = "system", .value = "TEXT", .help = "a system message"},
    {.name = "max-tokens", .value = "N", .help = "the longest answer (default: all that fits)"},
    {.name = "temperature", .value = "X", .help = "0 always takes the likeliest token"},
    {.name = "top-p", .value = "X", .help = "keep the likeliest tokens up to this probability"},
    {.name = "top-k", .value = "N", .help = "keep this many of the likeliest tokens"},
    {.name = "min-p", .value = "X", .help = "drop tokens below this share of the likeliest"},
    {.name = "repetition-penalty", .value = "X", .help = "above 1 discourages tokens seen before"},
    {.name = "frequency-penalty", .value = "X", .help = "from -2 to 2, for each use of a token"},
    {.name = "presence-penalty", .value = "X", .help = "from -2 to 2, once a token is used"},
    {.name = "seed", .value = "N", .help = "the sampler's seed (default: drawn, and recorded)"},
    {.name = "stop", .value = "TEXT", .help = "end the answer at this text", .repeats = true},
    {.name = "metadata",
     .value = "KEY=VALUE",
     .help = "a reference of your own, to find the receipt by",
     .repeats = true},
    {0},
};

/* ---- The request ---- */

static status write_message(buf *out, const char *role, const char *what, span text, diag *err)
{
    jw_object(out, NULL);
    jw_text(out, "role", role);
    jw_span(out, "content", text);
    jw_object_end(out);
    return utf8_check(what, text, err);
}

static status write_messages(const args *a, buf *out, diag *err)
{
    const char *system = args_text(a, "system"), *prompt = a->operands.at[0];
    jw_array(out, "messages");
    if (system)
        TRY(write_message(out, "system", "--system", span_of(system), err));
    buf piped = {0};
    bool is_piped = strcmp(prompt, "-") == 0;
    status s = is_piped
                   ? file_read_open(STDIN_FILENO, "standard input", API_MAX_BODY_BYTES, &piped, err)
                   : OK;
    span text = is_piped ? skip_byte_order_mark(buf_span(&piped)) : span_of(prompt);
    if (s == OK)
        s = write_message(out, "user", "the prompt", text, err);
    jw_array_end(out);
    buf_free(&piped);
    return s;
}

/* Ranges are the request parser's to judge. */
static status write_numbers(const args *a, buf *out, diag *err)
{
    static const struct {
        const char *flag, *field;
        bool whole;
    } settings[] = {
        {"max-tokens", "max_tokens", true},
        {"temperature", "temperature", false},
        {"top-p", "top_p", false},
        {"top-k", "top_k", true},
        {"min-p", "min_p", false},
        {"repetition-penalty", "repetition_penalty", false},
        {"frequency-penalty", "frequency_penalty", false},
        {"presence-penalty", "presence_penalty", false},
    };
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        int32_t whole = 0;
        double real = 0;
        if (!args_has(a, settings[i].flag))
            continue;
        if (settings[i].whole) {
            TRY(args_int(a, settings[i].flag, 0, INT32_MAX, &whole, err));
            jw_int(out, settings[i].field, whole);
        } else {
            TRY(args_real(a, settings[i].flag, -FLT_MAX, FLT_MAX, &real, err));
            jw_real(out, settings[i].field, real);
        }
    }
    uint64_t seed = 0;
    TRY(args_u64(a, "seed", &seed, err));
    if (args_has(a, "seed"))
        jw_decimal(out, "seed", seed);
    return OK;
}

static void write_stops(const args *a, buf *out)
{
    jw_array(out, "stop");
    for (size_t i = 0; args_nth(a, "stop", i); i++)
        jw_text(out, NULL, args_nth(a, "stop", i));
    jw_array_end(out);
}

static status write_metadata(const args *a, buf *out, diag *err)
{
    jw_object(out, "metadata");
    for (size_t i = 0; args_nth(a, "metadata", i); i++) {
        const char *pair = args_nth(a, "metadata", i), *equals = strchr(pair, '=');
        if (!equals || equals == pair)
            return diag_set(err, ERR_BAD_INPUT, "--metadata is \"%s\", but must be KEY=VALUE",
                            pair);
        jw_key(out, (span){pair, (size_t)(equals - pair)});
        jw_text(out, NULL, equals + 1);
    }
    jw_object_end(out);
    return OK;
}

status turn_body(const args *a, buf *out, diag *err)
{
    if (a->operands.n == 0)
        return diag_set(err, ERR_BAD_INPUT, "give a prompt, or a file of requests with --input");
    jw_object(out, NULL);
    TRY(write_messages(a, out, err));
    TRY(write_numbers(a, out, err));
    if (args_has(a, "stop"))
        write_stops(a, out);
    if (args_has(a, "metadata"))
        TRY(write_metadata(a, out, err));
    jw_bool(out, "stream", !args_has(a, "json"));
    jw_object_end(out);
    return OK;
}

/* Makes an embeddings request of a turn's. Settings stay in it, to be refused by name. */
static status turn_to_embed(span turn, buf *out, bool *streams, diag *err)
{
    json_t *body;
    TRY(body_parse(turn, &body, err));
    const json_t *messages = json_member(body, "messages");
    bool has_system = json_array_size(messages) > 1;
    *streams = json_is_true(json_member(body, "stream"));
    json_object_set(body, "input", json_member(json_array_get(messages, 0), "content"));
    json_object_del(body, "messages");
    json_object_del(body, "stream");
    jw_value(out, NULL, body);
    json_decref(body);
    return has_system ? diag_set(err, ERR_BAD_INPUT,
                                 "--system is for a chat, and this model makes embeddings")
                      : OK;
}

/* ---- The answer ---- */

/* What the service's threads leave for the main one, which alone may wait on the terminal. */
typedef struct {
    pthread_mutex_t lock;
    buf content, reasoning;
    bool only_vector; /* is printed, of the response */
    bool done, signed_for;
    diag error;
} inbox;

static void on_events(void *user, event_list *events)
{
    inbox *box = user;
    pthread_mutex_lock(&box->lock);
    buf_add_span(&box->content, buf_span(&events->content));
    buf_add_span(&box->reasoning, buf_span(&events->reasoning));
    pthread_mutex_unlock(&box->lock);
    wakeup_send();
}

static void write_vector(buf *out, const choice *c)
{
    jw_array(out, NULL);
    vec_foreach (const float, value, &c->values)
        jw_f32(out, NULL, *value);
    jw_array_end(out);
}

static void on_done(void *user, const service_result *result)
{
    inbox *box = user;
    on_events(box, result->events);
    pthread_mutex_lock(&box->lock);
    if (result->error)
        box->error = *result->error;
    else if (box->only_vector)
        write_vector(&box->content, &result->outcome->choices.at[0]);
    else
        buf_add_span(&box->content, result->body);
    box->signed_for = result->outcome != NULL;
    box->done = true;
    pthread_mutex_unlock(&box->lock);
    wakeup_send();
}

/* A stream of text, and whether its last line is open. */
typedef struct {
    FILE *file;
    bool mid_line;
} printer;

static void print(printer *to, span text)
{
    fwrite(text.at, 1, text.n, to->file);
    if (text.n)
        to->mid_line = text.at[text.n - 1] != '\n';
}

static void end_line(printer *to)
{
    print(to, span_of(to->mid_line ? "\n" : ""));
}

/* The answer goes to stdout, and the model's reasoning to stderr. */
static void follow(service_request *r, inbox *box)
{
    printer answer = {.file = stdout}, thoughts = {.file = stderr};
    for (bool done = false; !done;) {
        wakeup_wait(-1, -1);
        pthread_mutex_lock(&box->lock);
        buf content = box->content, thought = box->reasoning;
        box->content = box->reasoning = (buf){0};
        done = box->done;
        pthread_mutex_unlock(&box->lock);

        print(&thoughts, buf_span(&thought));
        if (content.n)
            end_line(&thoughts);
        print(&answer, buf_span(&content));
        buf_free(&content);
        buf_free(&thought);
        if (fflush(stdout) != 0 || stop_was_asked())
            service_cancel(r);
    }
    end_line(&thoughts);
    end_line(&answer);
    fflush(stdout);
}

static status conclude(const service_summary *summary, const inbox *box, diag *err)
{
    if (summary->tally.finishes[FINISH_LENGTH])
        fputs("The answer stopped at the token limit.\n", stderr);
    if (box->signed_for)
        fprintf(stderr, "receipt %s\n", summary->id);
    if (box->error.code != OK) {
        *err = box->error;
        return err->code;
    }
    if (ferror(stdout))
        return diag_set(err, ERR_UNAVAILABLE, "cannot write the output");
    if (summary->tally.finishes[FINISH_CANCELLED])
        return diag_set(err, ERR_UNAVAILABLE, "cancelled; the receipt covers the answer so far");
    return OK;
}

status run_turn(service *p, span body, const char *route, diag *err)
{
    head_type head = service_model(p)->model->arch.head.type;
    if (head == HEAD_SCORE)
        return diag_set(err, ERR_BAD_INPUT,
                        "this model reranks documents; give it requests such as "
                        "{\"query\": \"...\", \"documents\": [\"...\"]} with --input");
    service_request *r = NULL;
    inbox box = {.lock = PTHREAD_MUTEX_INITIALIZER};
    buf embedding = {0};
    status s = head == HEAD_VECTOR ? turn_to_embed(body, &embedding, &box.only_vector, err) : OK;
    service_input input = {.body = embedding.n ? buf_span(&embedding) : body,
                           .arrival.route = route};
    if (s == OK)
        s = service_prepare(p, &input, &r, err);
    buf_free(&embedding);
    if (s == OK) {
        service_submit(r, &(service_listener){on_events, on_done, .user = &box});
        follow(r, &box);
        s = conclude(service_request_summary(r), &box, err);
    }
    service_request_release(r);
    return s;
}
