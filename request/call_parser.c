#include "request/call_parser.h"

#include "base/json_field.h"

typedef enum { MATCH_NO, MATCH_SO_FAR, MATCH_WHOLE } match;

static bool is_blank(char c)
{
    return c == ' ' || c == '\n';
}

static bool is_simple(const char *c, const char *others)
{
    return is_simple_name((span){c, 1}, 1, others);
}

/* Moves *at past a whole match. */
static match match_pattern(span text, size_t *at, const char *pattern)
{
    size_t next = *at;
    for (; *pattern; pattern++) {
        while (*pattern == CALL_BLANKS && next < text.n && is_blank(text.at[next]))
            next++;
        if (next == text.n)
            return MATCH_SO_FAR;
        if (*pattern == CALL_BLANKS)
            continue;
        if (*pattern == CALL_ALNUM ? !is_simple(text.at + next, "") : text.at[next] != *pattern)
            return MATCH_NO;
        next++;
    }
    *at = next;
    return MATCH_WHOLE;
}

static match match_any(span text, size_t *at, pattern_list patterns)
{
    match best = MATCH_NO;
    for (size_t i = 0; i < CALL_SPELLINGS && patterns[i] && best != MATCH_WHOLE; i++) {
        match m = match_pattern(text, at, patterns[i]);
        best = MAX(best, m);
    }
    return best;
}

/* All of a call that comes before its arguments. */
static match match_head(const delivery *d, bool is_first, span text, size_t *at, span *name)
{
    const call_syntax *syntax = d->syntax;
    if (syntax->known_by_name && match_pattern(text, at, syntax->trigger) == MATCH_SO_FAR)
        return MATCH_SO_FAR;
    match m =
        match_any(text, at, is_first || !syntax->reopens[0] ? syntax->opens : syntax->reopens);
    if (m != MATCH_WHOLE)
        return m;
    *name = (span){text.at + *at, 0};
    for (; *at < text.n && is_simple(text.at + *at, TOOL_NAME_SIGNS) && name->n < TOOL_MAX_NAME;
         ++*at)
        name->n++;
    if (*at == text.n)
        return MATCH_SO_FAR;
    m = match_any(text, at, syntax->middles);
    bool unlisted = syntax->known_by_name && !json_object_getn(d->callable, name->at, name->n);
    return m == MATCH_WHOLE && unlisted ? MATCH_NO : m;
}

bool call_parser_sees_call(const delivery *d, span text)
{
    span name;
    return match_head(d, true, text, &(size_t){0}, &name) == MATCH_WHOLE;
}

static void send_text(call_parser *p, span answer, message *out)
{
    span fresh = {answer.at + p->sent, p->at - p->sent};
    (p->delivery->has_marks ? marks_strip : buf_add_span)(&out->content, fresh);
    p->sent = p->at;
}

/* Each step_* takes a byte or more, or returns false to wait for the next. */

static bool step_text(call_parser *p, span answer, bool final, message *out)
{
    const call_syntax *syntax = p->delivery->syntax;
    size_t end = p->at;
    span name;
    if (syntax->ending && out->calls.n &&
        match_pattern(answer, &p->at, syntax->ending) == MATCH_WHOLE) {
        p->sent = p->at;
        return true;
    }
    bool may_open = p->delivery->calls == CALLS_AFTER_TEXT || p->at == 0 || out->calls.n;
    match m = may_open ? match_head(p->delivery, !out->calls.n, answer, &end, &name) : MATCH_NO;
    if (m == MATCH_SO_FAR && !final)
        return false;
    if (m == MATCH_WHOLE) {
        tool_call call = {0};
        buf_add_span(&call.name, name);
        vec_push(&out->calls, call);
        p->at = end;
        p->state = IN_ARGUMENTS;
        p->parameters = (parameter_parser){syntax->parameters, .readings = p->delivery->readings};
        p->terse.quote = syntax->quote;
        return true;
    }
    char c = answer.at[p->at];
    p->at += c == MARK_LEAD ? MARK_BYTES : 1;
    if (!is_blank(c))
        send_text(p, answer, out);
    return true;
}

static bool step_json(call_parser *p, span answer, tool_call *call)
{
    char c = answer.at[p->at++];
    buf_add_char(&call->arguments, c);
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

static bool step_arguments(call_parser *p, span answer, message *out)
{
    tool_call *call = &out->calls.at[out->calls.n - 1];
    if (!p->parameters.form && !p->terse.quote)
        return step_json(p, answer, call);
    if (p->terse.quote ? !terse_parser_read(&p->terse, answer, &p->at, &call->arguments)
                       : !parameter_parser_read(&p->parameters, buf_span(&call->name), answer,
                                                &p->at, &call->arguments))
        return false;
    p->state = IN_CLOSE;
    return true;
}

static bool step_close(call_parser *p, span answer)
{
    if (match_any(answer, &p->at, p->delivery->syntax->closes) == MATCH_SO_FAR)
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

void call_parser_free(call_parser *p)
{
    buf_free(&p->terse.open);
}
