#include "request/channel_parser.h"

#include "request/call_parser.h"

#define BLANKS " \n"

channel_parser channel_parser_for(const delivery *d)
{
    return (channel_parser){d, d->in_answer ? IN_CONTENT : IN_HEADER, .begun = d->in_answer};
}

static span less_body(const char *header)
{
    return (span){header, strlen(header) - MARK_BYTES};
}

/* Whether the turn has, at `at`, the mark that `pattern` starts with. */
static bool has_mark(span turn, size_t at, const char *pattern)
{
    return span_starts_with((span){turn.at + at, turn.n - at}, (span){pattern, MARK_BYTES});
}

/* Whether the last channel that `header` names is the one of `plain`, whatever follows the name.
 * The mark before the name may be missing, or followed by blanks. */
static bool names_channel(span header, const char *plain)
{
    span name = less_body(plain);
    size_t first = header.n;
    while (first && !(first >= MARK_BYTES && has_mark(header, first - MARK_BYTES, plain)))
        first--;
    return span_starts_with(span_trim(span_between(header, first, header.n), BLANKS),
                            span_between(name, MARK_BYTES, name.n));
}

/* What is meant for a tool that nobody offered is not meant for the user. */
static bool heads_thought(const channel_syntax *channels, span header)
{
    return names_channel(header, channels->thought) ||
           (memmem(header.at, header.n, channels->recipient, strlen(channels->recipient)) &&
            !names_channel(header, channels->answers[0]));
}

/* Whether `text` starts with `word`, or is cut short inside it. If so, moves it past that. */
static bool skip(span *text, span word)
{
    size_t n = MIN(text->n, word.n);
    if (memcmp(text->at, word.at, n) != 0)
        return false;
    *text = (span){text->at + n, text->n - n};
    return true;
}

/* A model with no grammar may leave out the mark that ends a header, or all of one. This is the
 * text that it then meant for the user. What follows the name of another channel may not be. */
static span text_in_header(const channel_syntax *channels, span header)
{
    bool has_start = skip(&header, span_of(channels->start)), has_channel = false;
    if (skip(&header, less_body(channels->thought)))
        return span_of("");
    for (size_t i = CALL_SPELLINGS; i-- && !has_channel;) /* the longer are later */
        has_channel = channels->answers[i] && skip(&header, less_body(channels->answers[i]));
    has_channel = has_channel || skip(&header, less_body(channels->preamble));
    if (skip(&header, span_of(channels->recipient)))
        return span_of("");
    while ((has_start || has_channel) && header.n && char_in(*header.at, BLANKS))
        header = (span){header.at + 1, header.n - 1};
    const char *other = memmem(header.at, header.n, channels->thought, MARK_BYTES);
    return (span){header.at, other ? (size_t)(other - header.at) : header.n};
}

/* Adds the next piece of a message's text, with a blank line after an earlier message's. */
static void add_text(channel_parser *p, span piece, buf *text)
{
    buf fresh = {0};
    marks_strip(&fresh, piece);
    if (fresh.n) {
        buf_add_text(text, text->n && !p->begun ? "\n\n" : "");
        buf_add_span(text, buf_span(&fresh));
        p->begun = true;
    }
    buf_free(&fresh);
}

static void add_thought(channel_parser *p, span piece, message *out)
{
    if (!p->delivery->hides_reasoning && !out->content.n) /* a response has it first */
        add_text(p, piece, &out->reasoning);
}

/* Reasoning may only quote a mark, so it takes a whole header to end it. */
static bool is_whole_header(const channel_syntax *channels, span header)
{
    return heads_thought(channels, header) || names_channel(header, channels->preamble) ||
           names_channel(header, channels->answers[0]);
}

/* Each step_* moves on, or returns false to wait for more. */

static bool step_header(channel_parser *p, span turn, bool final, message *out)
{
    const channel_syntax *channels = p->delivery->syntax->channels;
    size_t end = MAX(p->at, p->searched);
    while (end < turn.n && !has_mark(turn, end, channels->body) &&
           !has_mark(turn, end, channels->end))
        end++;
    p->searched = end;
    if (end == turn.n && !final)
        return false;
    span header = {turn.at + p->at, end - p->at};
    bool has_body = has_mark(turn, end, channels->body);
    if (p->unclosed && !(has_body && is_whole_header(channels, header))) {
        add_thought(p, header, out);
        p->at = end;
        p->state = IN_THOUGHT;
        return true;
    }
    p->begun = p->unclosed = false;
    if (!has_body) {
        add_text(p, text_in_header(channels, header), &out->content);
        p->at = MIN(end + MARK_BYTES, turn.n);
        return true;
    }
    span start = span_of(channels->start);
    p->at += span_starts_with(header, start) ? start.n : 0;
    header = (span){turn.at + p->at, end + MARK_BYTES - p->at};
    if (p->delivery->calls != CALLS_NONE && call_parser_sees_call(p->delivery, header)) {
        p->state = IN_CALL;
        return true;
    }
    p->state = heads_thought(channels, header) ? IN_THOUGHT : IN_CONTENT;
    p->at += header.n;
    return true;
}

/* The next header ends a text too, for a model that leaves out the mark for that. */
static bool step_text(channel_parser *p, span turn, message *out)
{
    const channel_syntax *channels = p->delivery->syntax->channels;
    size_t end = p->at;
    while (end < turn.n && !has_mark(turn, end, channels->end) &&
           !has_mark(turn, end, channels->start) && !has_mark(turn, end, channels->thought))
        end++;
    span piece = {turn.at + p->at, end - p->at};
    if (p->state == IN_CONTENT)
        add_text(p, piece, &out->content);
    else
        add_thought(p, piece, out);
    p->at = end;
    if (end == turn.n)
        return false;
    if (p->state == IN_THOUGHT)
        p->thought_end = end + MARK_BYTES;
    bool closed = has_mark(turn, end, channels->end);
    p->unclosed = p->state == IN_THOUGHT && !closed;
    p->at += closed ? MARK_BYTES : 0;
    p->state = IN_HEADER;
    return true;
}

void channel_parser_read(channel_parser *p, span turn, bool final, message *out, buf *call)
{
    bool going = true;
    while (going && p->at < turn.n && p->state != IN_CALL)
        going = p->state == IN_HEADER ? step_header(p, turn, final, out) : step_text(p, turn, out);
    if (p->state == IN_CALL) {
        buf_add(call, turn.at + p->at, turn.n - p->at);
        p->at = turn.n;
    }
}
