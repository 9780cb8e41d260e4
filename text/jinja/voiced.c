#include "text/jinja/voiced.h"

enum { FIRST_SWITCH = 0xf8 };

static bool is_switch(char c)
{
    return (unsigned char)c >= FIRST_SWITCH && (unsigned char)c <= FIRST_SWITCH + VOICE_CONTROL;
}

bool is_voiced(span text)
{
    return text.n && is_switch(*text.at);
}

void voiced_add(buf *out, span text, voice v)
{
    if (text.n && !is_voiced(text))
        buf_add_char(out, (char)(FIRST_SWITCH + v));
    buf_add_span(out, text);
}

json_t *voiced_json(span text, voice v)
{
    buf voiced = {0};
    voiced_add(&voiced, text, v);
    json_t *string = json_stringn_nocheck(buf_span(&voiced).at, voiced.n);
    buf_free(&voiced);
    return string;
}

span voiced_next(span *rest, voice *v)
{
    span run = {rest->at + 1, 0};
    *v = (unsigned char)*rest->at - FIRST_SWITCH;
    while (1 + run.n < rest->n && !is_switch(run.at[run.n]))
        run.n++;
    *rest = (span){run.at + run.n, rest->n - 1 - run.n};
    return run;
}
