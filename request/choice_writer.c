#include "request/choice_writer.h"

#include "base/json_write.h"

choice_writer choice_writer_for(const api_request *r, size_t index)
{
    return (choice_writer){.request = r, .index = index, .reader = message_reader_new(r, index)};
}

void choice_writer_free(choice_writer *w)
{
    message_reader_free(w->reader);
    *w = (choice_writer){0};
}

static bool calls_grew(const choice_writer *w)
{
    const message *m = w->message;
    return m->calls.n > w->calls ||
           (w->calls && m->calls.at[w->calls - 1].arguments.n > w->arguments);
}

bool choice_writer_read(choice_writer *w, const outcome *o)
{
    const choice *c = &o->choices.at[w->index];
    const message *m = w->message = message_read(w->reader, c);
    bool shows_tokens = w->request->job.logprobs >= 0 || w->request->delivery.return_token_ids;
    /* Before the first token, the prompt's scores may be incomplete. */
    if (!m->finish && !c->rows.tokens.n)
        return false;
    return m->finish || m->content.n > w->content || m->reasoning.n > w->reasoning ||
           calls_grew(w) || (shows_tokens && c->rows.tokens.n > w->tokens);
}

/* The part of `text` past *written, which moves to its end. */
static span unwritten(const buf *text, size_t *written)
{
    span rest = {buf_span(text).at + *written, text->n - *written};
    *written = text->n;
    return rest;
}

static void write_calls(choice_writer *w, bool streamed, buf *out)
{
    jw_array(out, "tool_calls");
    for (size_t i = w->calls ? w->calls - 1 : 0; i < w->message->calls.n; i++) {
        const tool_call *call = &w->message->calls.at[i];
        bool is_new = i >= w->calls;
        if (is_new)
            w->arguments = 0;
        else if (call->arguments.n == w->arguments)
            continue;
        jw_object(out, NULL);
        if (streamed)
            jw_int(out, "index", (int64_t)i);
        if (is_new) {
            jw_text(out, "id", call->id);
            jw_text(out, "type", "function");
        }
        jw_object(out, "function");
        if (is_new)
            jw_span(out, "name", buf_span(&call->name));
        jw_span(out, "arguments", unwritten(&call->arguments, &w->arguments));
        jw_object_end(out);
        jw_object_end(out);
    }
    jw_array_end(out);
    w->calls = w->message->calls.n;
}

static void write_message(choice_writer *w, bool streamed, buf *out)
{
    span content = unwritten(&w->message->content, &w->content);
    span thought = unwritten(&w->message->reasoning, &w->reasoning);
    jw_object(out, streamed ? "delta" : "message");
    if (!w->begun && !w->introduced)
        jw_text(out, "role", "assistant");
    if (content.n || (!w->begun && !w->message->calls.n))
        jw_span(out, "content", content);
    else if (!w->begun)
        jw_null(out, "content");
    if (!streamed)
        jw_null(out, "refusal");
    if (thought.n)
        jw_span(out, "reasoning", thought);
    if (calls_grew(w))
        write_calls(w, streamed, out);
    jw_object_end(out);
}

void choice_role_write(buf *out, size_t index)
{
    jw_object(out, NULL);
    jw_int(out, "index", (int64_t)index);
    jw_object(out, "delta");
    jw_text(out, "role", "assistant");
    jw_object_end(out);
    jw_null(out, "logprobs");
    jw_null(out, "finish_reason");
    jw_object_end(out);
}

/* vLLM's member: the stop string or token that ended the choice, unless it was the model's own. */
static void write_stop_reason(const api_request *r, const choice *c, buf *out)
{
    bool own = c->stop_token < 0;
    for (size_t i = 0; i < r->front->eos.n; i++)
        own |= c->stop_token == r->front->eos.at[i];
    if (c->stop_string >= 0)
        jw_span(out, "stop_reason", buf_span(&r->job.stop.strings.at[c->stop_string]));
    else if (!own)
        jw_int(out, "stop_reason", c->stop_token);
    else
        jw_null(out, "stop_reason");
}

static void write_prompt_ids(buf *out, const api_request *r, size_t prompt_index)
{
    const token_list *prompt = &r->job.prompts.at[prompt_index];
    if (r->delivery.return_token_ids)
        jw_ints(out, "prompt_token_ids", prompt->at, prompt->n);
}

void prompt_members_write(buf *out, const api_request *r, const outcome *o, size_t prompt_index)
{
    write_prompt_ids(out, r, prompt_index);
    if (r->delivery.prompt_logprobs >= 0)
        prompt_logprobs_write(out, r, o, prompt_index);
}

void choice_writer_write(choice_writer *w, const outcome *o, bool streamed, buf *out)
{
    const api_request *r = w->request;
    const choice *c = &o->choices.at[w->index];
    size_t prompt = w->index / (size_t)r->job.samples, n_tokens = c->rows.tokens.n;
    bool chat = r->delivery.endpoint == ENDPOINT_CHAT;
    jw_object(out, NULL);
    jw_int(out, "index", (int64_t)w->index);
    if (chat)
        write_message(w, streamed, out);
    else
        jw_span(out, "text", unwritten(&w->message->content, &w->content));
    logprobs_write(out, r, o, w->index, &w->logprobs);
    jw_text(out, "finish_reason", w->message->finish);
    if (w->message->finish) {
        write_stop_reason(r, c, out);
        jw_text(out, "fingerprint", digest_hex(trace_fingerprint(&c->rows)).text);
        if (prompt < o->prompts.n)
            jw_text(out, "prompt_fingerprint",
                    digest_hex(trace_fingerprint(&o->prompts.at[prompt])).text);
    }
    if (r->delivery.return_token_ids)
        jw_ints(out, "token_ids", n_tokens ? c->rows.tokens.at + w->tokens : NULL,
                n_tokens - w->tokens);
    if (!w->begun && chat)
        write_prompt_ids(out, r, prompt);
    else if (!w->begun)
        prompt_members_write(out, r, o, prompt);
    jw_object_end(out);
    w->tokens = n_tokens;
    w->begun = true;
}
