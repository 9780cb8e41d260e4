#include "pipeline/api/call_parser.h"

typedef enum { MATCH_NO, MATCH_SO_FAR, MATCH_WHOLE } match;

/* Moves *at past a whole match. */
static match match_literal(span text, size_t *at, const char *literal)
{
    size_t n = strlen(literal), have = MIN(n, text.n - *at);
    if (memcmp(text.at + *at, literal, have) != 0)
        return MATCH_NO;
    if (have < n)
        return MATCH_SO_FAR;
    *at += n;
    return MATCH_WHOLE;
}

/* All of a call that comes before its arguments. */
static match match_head(const call_syntax *syntax, span text, size_t *at, span *name)
{
    match m = match_literal(text, at, syntax->open);
    if (m != MATCH_WHOLE)
        return m;
    *name = (span){text.at + *at, 0};
    for (; *at < text.n && text.at[*at] != '"' && name->n < TOOL_MAX_NAME; ++*at)
        name->n++;
    return match_literal(text, at, syntax->middle);
}

static void send_text(call_parser *p, span answer, message *out)
{
    buf_add(&out->content, answer.at + p->sent, p->at - p->sent);
    p->sent = p->at;
}

/* Each step_* takes a byte or more, or returns false to wait for the next. */

static bool step_text(call_parser *p, span answer, bool final, message *out)
{
    size_t end = p->at;
    span name;
    bool may_open = p->placement == CALLS_AFTER_TEXT || p->at == 0 || out->calls.n;
    match m = may_open ? match_head(p->syntax, answer, &end, &name) : MATCH_NO;
    if (m == MATCH_SO_FAR && !final)
        return false;
    if (m == MATCH_WHOLE) {
        tool_call call = {0};
        buf_add_span(&call.name, name);
        vec_push(&out->calls, call);
        p->at = end;
        p->state = IN_ARGUMENTS;
        return true;
    }
    char c = answer.at[p->at++];
    if (c != ' ' && c != '\n')
        send_text(p, answer, out);
    return true;
}

static bool step_arguments(call_parser *p, span answer, message *out)
{
    char c = answer.at[p->at++];
    buf_add_char(&out->calls.at[out->calls.n - 1].arguments, c);
    if (p->escaped)
        p->escaped = false;
    else if (c == '"')
        p->quoted = !p->quoted;
    else if (p->quoted)
        p->escaped = c == '\\';
    else if (c == '{')
        p->depth++;
    else if (c == '}' && --p->depth == 0)
        p->state = IN_CLOSE;
    return true;
}

static bool step_close(call_parser *p, span answer)
{
    if (match_literal(answer, &p->at, p->syntax->close) == MATCH_SO_FAR)
        return false;
    p->sent = p->at;
    p->state = IN_TEXT;
    return true;
}

void call_parser_read(call_parser *p, span answer, bool final, message *out)
{
    bool going = true;
    while (going && p->at < answer.n)
        going = p->state == IN_TEXT        ? step_text(p, answer, final, out)
                : p->state == IN_ARGUMENTS ? step_arguments(p, answer, out)
                                           : step_close(p, answer);
    if (final && !out->calls.n)
        send_text(p, answer, out);
}
