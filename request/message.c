#include "request/message.h"

#include <stdio.h>

#include "base/utf8.h"
#include "engine/decode/emit.h"
#include "request/call_parser.h"
#include "request/channel_parser.h"
#include "request/dialect/dialect.h"

/* A stretch of the choice's text, on its way to being whole characters. */
typedef struct {
    size_t at;       /* the next byte to take */
    bool begun;      /* it has had something other than a leading newline */
    size_t newlines; /* trailing ones that wait */
} stretch;

struct message_reader {
    const api_request *request;
    size_t index;
    message message;

    /* Where the tags are tokens, reasoning is found by token, as the engine finds it. */
    size_t tokens, token_bytes; /* those seen so far */
    bool undecided;             /* the text so far may be the start of a tag */
    bool in_reasoning;
    size_t reasoning_end, answer_start; /* the second only after a tag that is text */
    span label;                         /* what the reasoning may yet start with, to be left out */
    stretch reasoning, answer;

    buf turn; /* all the text, where it has channels */
    channel_parser channels;

    buf unparsed; /* the answer, if it may hold calls */
    call_parser parser;
};

static bool has_token_tags(const api_request *r)
{
    return r->delivery.dialect->converses && r->job.reasoning.end_token >= 0;
}

static text_thought text_tags(const api_request *r)
{
    return r->delivery.dialect->converses ? r->delivery.thought : THOUGHT_NONE;
}

/* Where a grammar reads the tags, it allows no second reasoning. */
static bool may_reopen(const api_request *r)
{
    return r->delivery.dialect->converses && r->front->think->reopens && !r->delivery.thought;
}

static bool has_channels(const api_request *r)
{
    return r->delivery.has_marks && r->delivery.syntax->channels;
}

message_reader *message_reader_new(const api_request *r, size_t choice_index)
{
    message_reader *m = mem_new(1, sizeof *m);
    size_t prompt = choice_index / (size_t)r->job.samples;
    m->request = r;
    m->index = choice_index;
    m->undecided = text_tags(r) == THOUGHT_MAY_OPEN;
    m->in_reasoning = has_token_tags(r) ? r->job.reasoning.open : text_tags(r) == THOUGHT_OPEN;
    bool has_tokens = has_token_tags(r) || r->delivery.tags == &marked_think;
    m->answer.begun = !has_tokens || r->delivery.constrained;
    m->parser = (call_parser){.delivery = &r->delivery};
    m->channels = channel_parser_for(&r->delivery);
    if (prompt < r->delivery.echoed.n)
        buf_add_span(&m->message.content, buf_span(&r->delivery.echoed.at[prompt]));
    return m;
}

void message_free(message *m)
{
    for (size_t i = 0; i < m->calls.n; i++) {
        buf_free(&m->calls.at[i].name);
        buf_free(&m->calls.at[i].arguments);
    }
    vec_free(&m->calls);
    buf_free(&m->content);
    buf_free(&m->reasoning);
}

void message_reader_free(message_reader *m)
{
    if (!m)
        return;
    message_free(&m->message);
    buf_free(&m->turn);
    buf_free(&m->unparsed);
    call_parser_free(&m->parser);
    free(m);
}

span message_token_text(const api_request *r, int32_t token)
{
    return job_token_text(&r->job, r->front->vocab, token);
}

static void pass_token(message_reader *m, const token_list *tokens)
{
    m->token_bytes += message_token_text(m->request, tokens->at[m->tokens++]).n;
}

/* The next token is the start tag. */
static void open_reasoning(message_reader *m, const token_list *tokens)
{
    pass_token(m, tokens);
    m->message.reasoning_tokens++;
    m->in_reasoning = true;
    m->reasoning = (stretch){m->token_bytes, .newlines = m->message.reasoning.n ? 2 : 0};
    m->label = span_of(m->request->front->think->label);
}

static void follow_token_tags(message_reader *m, const token_list *tokens)
{
    const api_request *r = m->request;
    if (!m->in_reasoning && !m->tokens && tokens->n &&
        tokens->at[0] == r->job.reasoning.start_token)
        open_reasoning(m, tokens);
    while (m->in_reasoning && m->tokens < tokens->n) {
        size_t before = m->token_bytes;
        m->in_reasoning = tokens->at[m->tokens] != r->front->think_end;
        pass_token(m, tokens);
        m->message.reasoning_tokens++;
        if (!m->in_reasoning) {
            m->reasoning_end = before;
            m->answer.at = m->token_bytes;
        }
    }
}

/* Whether a start tag comes before *end. Lowers *end to what is known to come before any. */
static bool find_reopening(message_reader *m, const token_list *tokens, size_t *end, bool final)
{
    for (; m->tokens < tokens->n; pass_token(m, tokens)) {
        int32_t token = tokens->at[m->tokens];
        bool is_there = m->token_bytes + message_token_text(m->request, token).n <= *end;
        if (!is_there && final)
            return false;
        if (!is_there || token == m->request->front->think_start) {
            *end = MIN(*end, m->token_bytes);
            return is_there;
        }
    }
    return false;
}

/* Where `tag` starts, from `first` on; else where the text's end may be its start; else that end.
 */
static size_t find_tag(span text, size_t first, span tag, bool final)
{
    const char *found = memmem(text.at + first, text.n - first, tag.at, tag.n);
    if (found)
        return (size_t)(found - text.at);
    size_t held = final ? 0 : MIN(tag.n - 1, text.n - first);
    while (held && !span_starts_with(tag, (span){text.at + text.n - held, held}))
        held--;
    return text.n - held;
}

/* Returns how much of `text` is known to be no part of what ends the reasoning. */
static size_t follow_text_tags(message_reader *m, span text, bool final)
{
    const delivery *d = &m->request->delivery;
    span start = span_of(d->tags->start), end = span_of(d->tags->end);
    if (m->undecided) {
        size_t space = text.n && *text.at == ' ';
        span rest = {text.at + space, text.n - space};
        m->in_reasoning = span_starts_with(rest, start);
        m->undecided = !m->in_reasoning && !final && span_starts_with(start, rest);
        m->reasoning.at = m->in_reasoning ? space + start.n : 0;
        m->label = span_of(m->in_reasoning ? m->request->front->think->label : "");
    }
    if (!m->in_reasoning)
        return text.n;
    const char *call = delivery_call_in_thought(d);
    size_t at_tag = find_tag(text, m->reasoning.at, end, final);
    size_t at_call = call ? find_tag(text, m->reasoning.at, span_of(call), final) : text.n;
    bool by_call = at_call < at_tag;
    size_t known = MIN(at_tag, at_call);
    if (text.n - known >= (by_call ? strlen(call) : end.n)) {
        m->in_reasoning = false;
        m->reasoning_end = known;
        m->answer_start = known + (by_call ? 0 : end.n);
        m->answer = (stretch){m->answer_start, .begun = d->constrained};
    }
    return known;
}

/* The tokens that start before the end of the end tag. */
static size_t count_reasoning_tokens(const message_reader *m, const token_list *tokens)
{
    size_t n = 0;
    for (size_t at = 0; n < tokens->n && at < m->answer_start; n++)
        at += message_token_text(m->request, tokens->at[n]).n;
    return m->in_reasoning ? tokens->n : n;
}

/* Appends the stretch up to `end`, less its leading newlines. */
static void take(stretch *s, const buf *text, size_t end, bool final, buf *out)
{
    while (!s->begun && s->at < end && text->at[s->at] == '\n')
        s->at++;
    if (s->at >= end)
        return;
    s->begun = true;
    s->at += utf8_add_lossy(out, (span){text->at + s->at, end - s->at}, final);
}

/* The same, less any marks. */
static void take_unmarked(const message_reader *m, stretch *s, const buf *text, size_t end,
                          bool final, buf *out)
{
    if (!m->request->delivery.has_marks) {
        take(s, text, end, final, out);
        return;
    }
    buf marked = {0};
    take(s, text, end, final, &marked);
    marks_strip(out, buf_span(&marked));
    buf_free(&marked);
}

/* Returns false to wait for more. A label that is cut short goes too. */
static bool skip_label(message_reader *m, const buf *text, size_t end, bool final)
{
    size_t at = m->reasoning.at, n = MIN(m->label.n, end - MIN(at, end));
    bool fits = !n || memcmp(text->at + at, m->label.at, n) == 0;
    if (fits && n < m->label.n && !final)
        return false;
    m->reasoning.at += fits ? n : 0;
    m->label.n = 0;
    return true;
}

static void take_reasoning(message_reader *m, const buf *text, size_t end, bool final)
{
    buf fresh = {0}, *out = &m->message.reasoning;
    if (skip_label(m, text, end, final))
        take_unmarked(m, &m->reasoning, text, end, final, &fresh);
    /* A response has its reasoning before its text. */
    bool shown = !m->request->delivery.hides_reasoning && !m->message.content.n;
    for (size_t i = 0; i < fresh.n && shown; i++) {
        if (fresh.at[i] == '\n') {
            m->reasoning.newlines++;
            continue;
        }
        for (; m->reasoning.newlines; m->reasoning.newlines--)
            buf_add_char(out, '\n');
        buf_add_char(out, fresh.at[i]);
    }
    buf_free(&fresh);
}

/* The prompt holds the calls so far, so no id comes twice in a conversation. The seed plays no
 * part, so greedy answers agree in full. */
static void name_call(const message_reader *m, size_t index)
{
    const token_list *prompt = &m->request->job.prompts.at[0];
    uint64_t place[] = {m->index, index};
    sha256_stream *hash = sha256_begin();
    sha256_add(hash, place, sizeof place);
    sha256_add(hash, prompt->at, prompt->n * sizeof *prompt->at);
    tool_call *call = &m->message.calls.at[index];
    snprintf(call->id, sizeof call->id,
             m->request->delivery.syntax->short_ids ? "%.9s" : "call_%.24s",
             digest_hex(sha256_end(hash)).text);
}

static void parse_calls(message_reader *m, bool final)
{
    size_t named = m->message.calls.n;
    call_parser_read(&m->parser, buf_span(&m->unparsed), final, &m->message);
    for (; named < m->message.calls.n; named++)
        name_call(m, named);
}

static void take_answer(message_reader *m, const buf *text, size_t end, bool final)
{
    const delivery *d = &m->request->delivery;
    if (d->trims_space && !d->constrained && m->answer.at == 0 && end && *text->at == ' ')
        m->answer.at++;
    if (d->calls == CALLS_NONE) {
        take_unmarked(m, &m->answer, text, end, final, &m->message.content);
        return;
    }
    take(&m->answer, text, end, final, &m->unparsed);
    parse_calls(m, final);
}

/* The tokens up to the end of the last message that is reasoning. They are found by their marks. */
static size_t count_thought_tokens(const message_reader *m, const token_list *tokens)
{
    if (m->channels.state == IN_THOUGHT)
        return tokens->n;
    size_t marks = 0, n = 0;
    for (size_t i = 0; i < m->channels.thought_end; i++)
        marks += m->turn.at[i] == MARK_LEAD;
    for (; n < tokens->n && marks; n++) {
        span text = message_token_text(m->request, tokens->at[n]);
        marks -= text.n && *text.at == MARK_LEAD;
    }
    return n;
}

static void read_channels(message_reader *m, const choice *so_far, size_t end, bool final)
{
    take(&m->answer, &so_far->text, end, final, &m->turn);
    channel_parser_read(&m->channels, buf_span(&m->turn), final, &m->message, &m->unparsed);
    if (m->unparsed.n)
        parse_calls(m, final);
    if (final)
        m->message.reasoning_tokens = count_thought_tokens(m, &so_far->rows.tokens);
}

/* Returns true if it stopped at more reasoning, which is then open. */
static bool read_thought_and_answer(message_reader *m, const choice *so_far, size_t end, bool final)
{
    const token_list *tokens = &so_far->rows.tokens;
    size_t known = end;
    if (text_tags(m->request)) {
        known = follow_text_tags(m, (span){buf_span(&so_far->text).at, end}, final);
        if (final)
            m->message.reasoning_tokens = count_reasoning_tokens(m, tokens);
    } else if (m->request->delivery.dialect->converses) {
        follow_token_tags(m, tokens);
    }
    bool closed = !m->in_reasoning && end >= m->reasoning_end;
    take_reasoning(m, &so_far->text, closed ? m->reasoning_end : known, closed || final);
    if (m->in_reasoning || m->undecided)
        return false;
    bool reopened = may_reopen(m->request) && find_reopening(m, tokens, &end, final);
    take_answer(m, &so_far->text, end, final && !reopened);
    if (reopened)
        open_reasoning(m, tokens);
    return reopened;
}

const message *message_read(message_reader *m, const choice *so_far)
{
    bool final = so_far->finish != FINISH_NONE;
    size_t end = final ? so_far->text.n : MIN(so_far->settled, so_far->text.n);
    if (has_channels(m->request))
        read_channels(m, so_far, end, final);
    else
        while (read_thought_and_answer(m, so_far, end, final))
            continue;
    bool called = m->message.calls.n && m->parser.state != IN_ARGUMENTS;
    m->message.finish =
        so_far->finish == FINISH_STOP && called ? "tool_calls" : finish_name(so_far->finish);
    return &m->message;
}
