/* Requests, from a body to a job and from a made-up answer to a response; and policy files. */
#include <math.h>

#include "app/cli/command.h"
#include "app/server/http/sse.h"
#include "engine/decode/grammar/form.h"
#include "engine/job/job_encoding.h"
#include "request/body.h"
#include "request/error.h"
#include "request/footprint.h"
#include "request/output.h"
#include "request/policy/diff.h"
#include "request/response.h"
#include "request/tokenize.h"
#include "tests/fuzz/fuzz.h"

enum { MAX_ANSWERED_CHOICES = 4, MAX_ANSWER_TOKENS = 256 };

static front_end *open_front(const char *folder)
{
    model *m;
    vocab *v;
    front_end *front;
    require_ok(model_open(prepared(folder), &m, &err));
    if (arch_pools(&m->arch))
        v = vocab_new(m->arch.vocab);
    else
        require_ok(vocab_from_tokenizer(m->tokenizer, m->arch.vocab, &v, &err));
    require_ok(front_end_open(m, v, &front, &err));
    model_close(m);
    return front;
}

/* As if its template asked for tool calls in a format of tokens, with that family's reasoning. */
static const front_end *front_with_marks(tool_format tools)
{
    static front_end *own, variant;
    if (!own)
        own = open_front("caller");
    variant = *own;
    variant.can.tools = tools;
    variant.think = &think_syntaxes[tools == TOOLS_HARMONY ? 0 : tools == TOOLS_GEMMA4 ? 2 : 1];
    variant.think_start = front_end_token(own, variant.think->start);
    variant.think_end = front_end_token(own, variant.think->end);
    return &variant;
}

/* That of a tiny model with this head, as if its template asked for tool calls in this format. */
static const front_end *front_for(head_type head, tool_format tools)
{
    static const char *const folders[HEAD_TYPES] = {
        [HEAD_LOGITS] = "model", [HEAD_VECTOR] = "embedder", [HEAD_SCORE] = "reranker"};
    static front_end *own[HEAD_TYPES], variant;
    if (head == HEAD_LOGITS && call_syntax_of(tools, false)->marks[0])
        return front_with_marks(tools);
    if (!own[head])
        own[head] = open_front(folders[head]);
    variant = *own[head];
    variant.can.tools = tools;
    return &variant;
}

/* ---- The job ---- */

/* Replay makes the request again from the encoded context, and holds it against the encoded job. */
static void require_replayable(const api_request *r, span body, const request_context *context)
{
    buf encoded = {0}, field = {0};
    request_context decoded;
    api_request rebuilt;
    job recorded;
    context_encode(context, &encoded);
    require_ok(context_decode(buf_span(&encoded), &decoded, &err));
    require_ok(api_request_parse(r->front, body, &decoded, &rebuilt, &err));
    buf_truncate(&encoded, 0);
    job_encode(&r->job, &encoded);
    require_ok(job_decode(buf_span(&encoded), &recorded, &err));
    require(!job_difference(&recorded, &rebuilt.job, &field));
    form grammar = {0};
    if (recorded.grammar.n)
        require_ok(form_decode(buf_span(&recorded.grammar), &grammar, &err));
    form_free(&grammar);
    job_free(&recorded);
    api_request_free(&rebuilt);
    context_free(&decoded);
    buf_free(&encoded);
}

/* ---- The response ---- */

static void add_row(row_trace *rows, int32_t token, bool scored)
{
    vec_push(&rows->tokens, token);
    vec_push(&rows->hashes, 0);
    if (!scored)
        return;
    vec_push(&rows->logprobs, -1);
    vec_push(&rows->ranks, 1);
    for (int32_t k = 0; k < rows->top_count; k++)
        vec_push(&rows->top, (scored_token){k, -2});
}

/* Every choice gets `tokens`, one at a time, and each step is streamed. */
static outcome answer(const api_request *r, const token_list *tokens, response_stream *stream,
                      event_list *events)
{
    outcome o = outcome_for(&r->job);
    for (size_t i = 0; i < o.prompts.n; i++)
        for (size_t k = 1; k < r->job.prompts.at[i].n; k++)
            add_row(&o.prompts.at[i], r->job.prompts.at[i].at[k], true);
    for (size_t i = 0; i < o.choices.n; i++) {
        choice *c = &o.choices.at[i];
        for (size_t k = 0; k < MIN(tokens->n, (size_t)r->job.stop.max_tokens); k++) {
            response_stream_update(stream, &o, i, events);
            add_row(&c->rows, tokens->at[k], r->job.logprobs >= 0);
            buf_add_span(&c->text, message_token_text(r, tokens->at[k]));
            c->settled = c->text.n;
        }
        c->finish = tokens->n % 2 ? FINISH_STOP : FINISH_LENGTH;
    }
    return o;
}

static void require_shows(const buf *response, const buf *signed_output)
{
    saved_response saved;
    require_ok(saved_response_read(buf_span(response), &saved, &err));
    require(span_equal(buf_span(&saved.output), buf_span(signed_output)));
    saved_response_free(&saved);
}

static void require_no_marks(const api_request *r, const choice *c)
{
    message_reader *reader = message_reader_new(r, 0);
    const message *m = message_read(reader, c);
    require(!memchr(buf_span(&m->content).at, MARK_LEAD, m->content.n));
    require(!memchr(buf_span(&m->reasoning).at, MARK_LEAD, m->reasoning.n));
    message_reader_free(reader);
}

static const response_head test_head = {.id = "receipt", .model = "tiny"};

/* The values are `bytes`, over and over. With none, every input is cancelled. */
static void respond_with_values(const api_request *r, span bytes)
{
    if (job_choices(&r->job) > MAX_ANSWERED_CHOICES)
        return;
    outcome o = outcome_for(&r->job);
    size_t at = 0;
    vec_foreach (choice, c, &o.choices) {
        c->finish = bytes.n ? FINISH_STOP : FINISH_CANCELLED;
        for (int32_t i = 0; bytes.n && i < job_values(&r->job); i++) {
            float value;
            for (size_t k = 0; k < sizeof value; k++)
                ((char *)&value)[k] = bytes.at[at++ % bytes.n];
            vec_push(&c->values, isfinite(value) ? value : 0);
        }
    }
    buf output = {0}, whole = {0};
    response_write(&whole, r, &o, &test_head, span_of("{}"));
    require(whole.n <= response_length(r, &o));
    output_write(&output, r, &o);
    require_shows(&whole, &output);
    outcome_free(&o);
    buf_free(&output);
    buf_free(&whole);
}

/* Whole or streamed, a response shows the output that is signed. */
static void respond(const api_request *r, span text)
{
    token_list tokens = {0};
    if (job_choices(&r->job) > MAX_ANSWERED_CHOICES ||
        !accepted(
            tokenizer_encode(r->front->tokenizer, text, false, MAX_ANSWER_TOKENS, &tokens, &err))) {
        vec_free(&tokens);
        return;
    }
    buf output = {0}, whole = {0};
    event_list events = {0};
    response_stream *stream = response_stream_new(r, &test_head);
    outcome o = answer(r, &tokens, stream, &events);
    response_stream_end(stream, &o, span_of("{}"), &events);
    response_write(&whole, r, &o, &test_head, span_of("{}"));
    output_write(&output, r, &o);
    require_shows(&whole, &output);
    if (r->delivery.has_marks && !r->delivery.echo)
        require_no_marks(r, &o.choices.at[0]);
    buf framed = sse_frame(&events);
    require_shows(&framed, &output);
    response_stream_free(stream);
    outcome_free(&o);
    vec_free(&tokens);
    buf_free(&output);
    buf_free(&whole);
    buf_free(&framed);
}

static void serve(const front_end *front, span body, const json_t *parsed,
                  const request_context *context, span answered)
{
    api_request r;
    buf out = {0};
    diag refusal = {0};
    if (sometimes(is_accepted(api_request_make(front, parsed, context, &r, &refusal), &refusal))) {
        require_replayable(&r, body, context);
        (arch_pools(&front->model) ? respond_with_values : respond)(&r, answered);
        api_request_free(&r);
    } else {
        api_error shown = api_error_from(&refusal);
        api_error_write(&out, &shown, NULL);
        require(shown.http_status == 400 && is_json(buf_span(&out)));
    }
    buf_truncate(&out, 0);
    if (accepted(api_tokenize(front, parsed, context, &out, &err)) ||
        accepted(api_detokenize(front, parsed, &out, &err)))
        require(is_json(buf_span(&out)));
    buf_truncate(&out, 0);
    if (context->dialect->converses &&
        accepted(api_count_tokens(front, parsed, context, &out, &err)))
        require(is_json(buf_span(&out)));
    buf_free(&out);
}

/* Parts: a body, what the model answers, a digit for its format of tool calls, a policy file. */
void fuzz_request(span input)
{
    span body = next_part(&input), answered = next_part(&input), format = next_part(&input);
    tool_format tools = format.n ? (uint8_t)(format.at[0] - '0') % TOOL_FORMATS : TOOLS_QWEN;
    policy_file *policies = NULL;
    if (input.n && !sometimes(accepted(policy_file_parse(next_part(&input), &policies, &err))))
        return;
    reading_size size = reading_footprint(body, body.n % 3, 64);
    require(size.most == 0 || size.at_once <= size.most);
    json_t *parsed;
    request_context context;
    if (sometimes(
            accepted(body_parse(body, &parsed, &err)) &&
            accepted(context_make(parsed, &(api_arrival){.policies = policies}, &context, &err)))) {
        context.drawn_seed = 1; /* so that a run repeats */
        context.clock_ms = 0;
        serve(front_for(context.dialect->head, tools), body, parsed, &context, answered);
        context_free(&context);
    }
    json_decref(parsed);
    policy_file_release(policies);
}

/* ---- Policies ---- */

/* A receipt holds a policy's content, from which replay makes the same policy. */
static void require_content_gives(const policy *p)
{
    policy *again;
    require_ok(policy_parse(policy_id(p), policy_resolved(p), &again, &err));
    require(span_equal(policy_content(again), policy_content(p)));
    policy_release(again);
}

/* A server shows each caller a view of its file, which a client reads as a policy file. */
static void require_view_parses(const policy_file *file, const char *caller)
{
    buf text = {0};
    policy_file *view;
    policy_file_write_view(file, caller, &text);
    require_ok(policy_file_parse(buf_span(&text), &view, &err));
    policy_file_release(view);
    buf_free(&text);
}

static void use_policies(const policy_file *file)
{
    require_view_parses(file, NULL);
    require_view_parses(file, "staging");
    for (size_t i = 0; i < policy_file_count(file); i++)
        require_content_gives(policy_file_at(file, i));
    const char *route;
    json_t *variants;
    json_object_foreach ((json_t *)policy_file_routes(file), route, variants) {
        policy_query queries[] = {{route, .random = UINT64_MAX}, {route, "staging", "user", 0}};
        for (size_t i = 0; i < COUNT_OF(queries); i++) {
            policy *chosen;
            if (accepted(policy_choose(file, &queries[i], &chosen, &err)))
                policy_release(chosen);
        }
    }
    accepted(policy_file_check_runtimes(file, &(policy_runtime){.mode = "invariant"}, 1, &err));
    json_t *changes = policy_file_diff(file, file);
    require(json_array_size(changes) == 0);
    json_decref(changes);
}

/* Parts: a policy file, and its next version. */
void fuzz_policy(span input)
{
    span first = next_part(&input), second = next_part(&input);
    policy_file *file;
    if (!sometimes(accepted(policy_file_parse(first, &file, &err))))
        return;
    use_policies(file);
    policy_file_release(file);
    const char *old = scratch_file("old.json", first), *new = scratch_file("new.json", second);
    const char *form = first.n % 2 ? "--json" : "--";
    require(RUN(policy_command, "show", old, form));
    RUN(policy_command, "diff", old, new, form);
    RUN(policy_command, "check", new, "--previous", old, form);
}
