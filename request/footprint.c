#include "request/footprint.h"

#include "base/json_read.h"
#include "request/dialect/dialect.h"
#include "request/message.h"
#include "text/grammar/limits.h"

enum {
    LIGHT_BODY_BYTES = 64 << 10,
    TOKENIZING_BYTES = 40, /* for each byte of one long word */
    USUAL_TOKEN_BYTES = 8,
    /* For each choice, what does not grow with its tokens. */
    CHOICE_STATE_BYTES = 640,
    CHOICE_TEXT_BYTES = 512,
};

/* ---- Reading ---- */

static bool has(span body, const char *text)
{
    return memmem(body.at, body.n, text, strlen(text)) != NULL;
}

/* A name may be spelled with escapes. */
static bool may_name(span body, const char *name)
{
    return has(body, name) || has(body, "\\u005f") || has(body, "\\u005F") || has(body, "\\u006") ||
           has(body, "\\u007");
}

static bool may_compile(span body)
{
    return may_name(body, "\"response_format\"") || has(body, "\"structured_outputs\"") ||
           has(body, "\"tools\"") || has(body, "\"guided_") || has(body, "\"format\"") ||
           has(body, "\"output_format\"");
}

bool body_is_heavy(span body)
{
    return body.n > LIGHT_BODY_BYTES || may_compile(body);
}

typedef struct {
    size_t longest_string, commas;
    size_t values_in_strings; /* were they JSON, as a schema or a call's arguments may be */
} body_counts;

static body_counts count_body(span body)
{
    body_counts counts = {0};
    const char *opened = NULL;
    for (const char *at = body.at; at < body.at + body.n; at++) {
        if (*at == '"') {
            counts.longest_string = MAX(counts.longest_string, opened ? (size_t)(at - opened) : 0);
            opened = opened ? NULL : at;
        }
        counts.commas += *at == ',' && !opened;
        counts.values_in_strings +=
            opened && (*at == ',' || *at == '{' || *at == '[' || *at == ':');
        at += *at == '\\';
    }
    return counts;
}

reading_size reading_footprint(span body, reading_kind kind, size_t longest_token)
{
    enum { VALUE_BYTES = 256, COPIES_OF_THE_TEXT = 10, COMPILING_BYTES = 4 * GRAMMAR_MAX_WORK };
    json_allowance tree = {.mebibytes = API_MAX_TREE_MIB};
    diag refused; /* then it is never parsed */
    if (!body_is_heavy(body) || json_allow(&tree, body, &refused) != OK)
        return (reading_size){0};
    body_counts counts = count_body(body);
    bool spells = kind == READ_TO_SPELL || may_name(body, "\"echo\"");
    size_t at_once = spells ? counts.commas * longest_token : 0;
    if (kind == READ_ALL_TEXT || may_name(body, "\"truncate_prompt_tokens\""))
        at_once += TOKENIZING_BYTES * counts.longest_string;
    size_t most = 2 * tree.used + COPIES_OF_THE_TEXT * body.n +
                  MIN(counts.values_in_strings * VALUE_BYTES, (size_t)API_MAX_TREE_MIB << 20) +
                  (may_compile(body) ? COMPILING_BYTES : 0);
    return (reading_size){most + at_once, at_once};
}

/* ---- Running ---- */

/* A request can see to it that every token is a long one. */
static size_t likely_token_bytes(const api_request *r)
{
    const sampling *s = &r->job.sampling;
    size_t longest = USUAL_TOKEN_BYTES;
    for (size_t i = 0; i < s->bias.n; i++)
        if (s->bias.at[i].bias > 0)
            longest = MAX(longest, vocab_bytes(r->front->vocab, s->bias.at[i].token).n);
    for (size_t i = 0; i < s->allowed.n; i++)
        longest = MAX(longest, vocab_bytes(r->front->vocab, s->allowed.at[i]).n);
    return longest;
}

typedef struct {
    size_t tokens, text;
} output_counts;

static output_counts count_output(const api_request *r, const outcome *o)
{
    size_t most = job_choices(&r->job) * (size_t)r->job.stop.max_tokens;
    if (!o)
        return (output_counts){most, most * likely_token_bytes(r)};
    output_counts counts = {0};
    vec_foreach (const choice, c, &o->choices) {
        counts.tokens += c->rows.tokens.n;
        counts.text += c->text.n;
    }
    return counts;
}

/* In all the choices of a model that pools. */
static size_t count_values(const job *j)
{
    return job_choices(j) * (size_t)job_values(j);
}

static size_t row_bytes(int32_t logprobs)
{
    return 16 + (logprobs < 0 ? 0 : (size_t)(1 + logprobs) * sizeof(scored_token));
}

size_t running_footprint(const api_request *r, int32_t batch)
{
    enum { GROWTH = 2, SEQUENCE_TOKEN_BYTES = 16, GRAMMAR_COPIES = 8, STOP_BYTES = 48 };
    const job *j = &r->job;
    output_counts output = count_output(r, NULL);
    size_t prompts = job_prompt_tokens(j), choices = job_choices(j), rest = 0, longest = 0;
    vec_foreach (const token_list, prompt, &j->prompts)
        longest = MAX(longest, prompt->n);
    vec_foreach (const buf, text, &r->delivery.echoed)
        rest += text->capacity;
    vec_foreach (const buf, text, &j->stop.strings)
        rest += STOP_BYTES * text->n;
    return GROWTH * (output.tokens * row_bytes(j->logprobs) + output.text +
                     count_values(j) * sizeof(float) +
                     prompts * (4 + (j->prompt_logprobs < 0 ? 0 : row_bytes(j->prompt_logprobs))) +
                     sizeof(token_bias) *
                         (j->sampling.bias.n + j->sampling.allowed.n + j->sampling.banned.n)) +
           MIN(choices, (size_t)batch) * (longest + (size_t)j->stop.max_tokens) *
               SEQUENCE_TOKEN_BYTES +
           choices * CHOICE_STATE_BYTES + GRAMMAR_COPIES * (j->grammar.n + j->grammar_prefix.n) +
           r->delivery.unenforced.capacity + r->delivery.repeated.capacity +
           parameter_readings_bytes(r->delivery.readings) + rest;
}

static size_t escaped_length(span bytes)
{
    size_t n = bytes.n;
    for (size_t i = 0; i < bytes.n; i++) {
        unsigned char c = (unsigned char)bytes.at[i];
        n += c < ' ' ? 5 : c > '~' ? 4 : c == '"' || c == '\\';
    }
    return n;
}

/* In all the choices. */
static size_t echoed_length(const api_request *r)
{
    size_t n = 0;
    vec_foreach (const buf, text, &r->delivery.echoed)
        n += escaped_length(buf_span(text));
    return n * (size_t)r->job.samples;
}

size_t receipt_footprint(const api_request *r, const outcome *o)
{
    enum { COPIES = 4, TOKEN_BYTES = 24 };
    output_counts output = count_output(r, o);
    size_t text = 3 * output.text + echoed_length(r);
    return COPIES * (output.tokens * TOKEN_BYTES + text + job_choices(&r->job) * CHOICE_TEXT_BYTES);
}

/* ---- The response ---- */

/* One token with its logprob, in the longest form that the request shows. */
static size_t entry_length(const api_request *r, bool of_prompt, size_t bytes, size_t escaped)
{
    enum { ID_NAME_BYTES = 16 };
    size_t name = r->delivery.tokens_as_ids ? ID_NAME_BYTES : escaped + 6;
    if (of_prompt)
        return (r->delivery.prompt_logprobs >= 0 ? name + 64 : 0) +
               (r->delivery.echo && r->job.logprobs >= 0 ? name + 24 : 0);
    return name + r->delivery.dialect->logprob_bytes + r->delivery.dialect->spelling_bytes * bytes;
}

static size_t scores_length(const api_request *r, bool of_prompt, const row_trace *rows)
{
    size_t n = 0;
    for (size_t i = 0; i < rows->top.n + 2 * rows->logprobs.n; i++) {
        span bytes =
            vocab_bytes(r->front->vocab, i < rows->top.n ? rows->top.at[i].token
                                                         : rows->tokens.at[(i - rows->top.n) / 2]);
        n += entry_length(r, of_prompt, bytes.n, escaped_length(bytes));
    }
    return n;
}

static size_t prompt_showings(const api_request *r)
{
    return r->delivery.dialect->repeats_prompt ? (size_t)r->job.samples : 1;
}

/* All but the choices' text and logprobs. */
static size_t plain_length(const api_request *r, size_t tokens)
{
    enum { AUDIT_BYTES = 8192, ID_BYTES = 8, NUMBER_BYTES = 20, BASE64_BYTES = 6 };
    const job *j = &r->job;
    size_t stop = 0;
    vec_foreach (const buf, text, &j->stop.strings)
        stop = MAX(stop, escaped_length(buf_span(text)));
    size_t ids =
        r->delivery.return_token_ids ? tokens + job_prompt_tokens(j) * prompt_showings(r) : 0;
    return AUDIT_BYTES + job_choices(j) * (CHOICE_TEXT_BYTES + stop) + echoed_length(r) +
           ID_BYTES * ids + r->delivery.unenforced.n +
           count_values(j) * (r->delivery.as_base64 ? BASE64_BYTES : NUMBER_BYTES);
}

/* `n` is the length with the answer once. Events say it again, and the body's members too. */
static size_t with_repeats(const api_request *r, size_t n)
{
    return (n + r->delivery.repeated.n) * (1 + r->delivery.dialect->more_copies);
}

/* Where each call has events of its own, with a text before it, and its arguments may be parsed. */
static size_t call_events_length(const api_request *r, const outcome *o)
{
    enum { CALL_BYTES = 3072 };
    if (!r->delivery.dialect->has_one_choice || r->delivery.calls == CALLS_NONE)
        return 0;
    message_reader *reader = message_reader_new(r, 0);
    const message *m = message_read(reader, &o->choices.at[0]);
    json_allowance parsed = {.mebibytes = API_MAX_TREE_MIB};
    diag too_large; /* then it is never parsed */
    vec_foreach (const tool_call, call, &m->calls)
        json_allow(&parsed, buf_span(&call->arguments), &too_large);
    size_t n = m->calls.n * CALL_BYTES + parsed.used;
    message_reader_free(reader);
    return n;
}

size_t response_length_roughly(const api_request *r, const outcome *o)
{
    const job *j = &r->job;
    output_counts output = count_output(r, o);
    size_t n = plain_length(r, output.tokens) + output.text;
    if (j->logprobs >= 0)
        n += output.tokens * (size_t)(2 + j->logprobs) *
             entry_length(r, false, USUAL_TOKEN_BYTES, USUAL_TOKEN_BYTES);
    if (j->prompt_logprobs >= 0)
        n += job_prompt_tokens(j) * prompt_showings(r) * (size_t)(2 + j->prompt_logprobs) *
             entry_length(r, true, USUAL_TOKEN_BYTES, USUAL_TOKEN_BYTES);
    return with_repeats(r, n);
}

size_t response_length(const api_request *r, const outcome *o)
{
    size_t n = plain_length(r, count_output(r, o).tokens);
    vec_foreach (const choice, c, &o->choices)
        n += escaped_length(buf_span(&c->text)) + scores_length(r, false, &c->rows);
    vec_foreach (const row_trace, rows, &o->prompts)
        n += scores_length(r, true, rows) * prompt_showings(r);
    return with_repeats(r, n) + call_events_length(r, o);
}
