#include "request/channel_parser.h"

#include "request/call_parser.h"

channel_parser channel_parser_for(const delivery *d)
{
    return (channel_parser){d, d->in_answer ? IN_CONTENT : IN_HEADER, .begun = d->in_answer};
}

/* Where `text` is in `turn`, from `first` on; or the turn's length. */
static size_t find(span turn, size_t first, const char *text)
{
    const char *found = memmem(turn.at + first, turn.n - first, text, strlen(text));
    return found ? (size_t)(found - turn.at) : turn.n;
}

/* Whether the last channel that `header` names is the one of `plain`, whatever follows the name. */
static bool names_channel(span header, const char *plain)
{
    span name = {plain, strlen(plain) - MARK_BYTES};
    for (size_t n = MARK_BYTES; n <= header.n; n++) {
        span rest = {header.at + header.n - n, n};
        if (memcmp(rest.at, name.at, MARK_BYTES) == 0)
            return span_starts_with(rest, name);
    }
    return false;
}

/* What is meant for a tool that nobody offered is not meant for the user. */
static bool heads_thought(const channel_syntax *channels, span header)
{
    return names_channel(header, channels->thought) ||
           (find(header, 0, channels->recipient) < header.n &&
            !names_channel(header, channels->answers[0]));
}

/* Each step_* moves on, or returns false to wait for more. */

static bool step_header(channel_parser *p, span turn, bool final, message *out)
{
    const channel_syntax *channels = p->delivery->syntax->channels;
    size_t end = p->searched = find(turn, MAX(p->at, p->searched), channels->body);
    if (end == turn.n) {
        if (final && !memchr(turn.at, MARK_LEAD, turn.n)) { /* the model wrote no message at all */
            buf_add_span(&out->content, turn);
            p->at = turn.n;
        }
        return false;
    }
    span start = span_of(channels->start);
    if (span_starts_with((span){turn.at + p->at, end - p->at}, start))
        p->at += start.n;
    span header = {turn.at + p->at, end + MARK_BYTES - p->at};
    if (p->delivery->calls != CALLS_NONE && call_parser_sees_call(p->delivery, header)) {
        p->state = IN_CALL;
        return true;
    }
    bool is_thought = heads_thought(channels, header);
    p->state = is_thought ? IN_THOUGHT : IN_CONTENT;
    p->thoughts = is_thought ? p->ended + 1 : p->thoughts;
    p->at += header.n;
    p->begun = false;
    return true;
}

static bool step_text(channel_parser *p, span turn, message *out)
{
    size_t end = find(turn, p->at, p->delivery->syntax->channels->end);
    buf fresh = {0}, *text = p->state == IN_THOUGHT ? &out->reasoning : &out->content;
    /* A response has its reasoning before its text. */
    if (p->state == IN_CONTENT || !(p->delivery->hides_reasoning || out->content.n))
        marks_strip(&fresh, (span){turn.at + p->at, end - p->at});
    if (fresh.n) {
        buf_add_text(text, text->n && !p->begun ? "\n\n" : "");
        buf_add_span(text, buf_span(&fresh));
        p->begun = true;
    }
    buf_free(&fresh);
    p->at = end;
    if (end == turn.n)
        return false;
    p->at += MARK_BYTES;
    p->ended++;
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
