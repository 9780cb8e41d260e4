#include "audit/archive/xml.h"

#include <stdio.h>

#include "base/mem.h"

bool xml_next(span *text, const char *name, span *inside)
{
    char opens[48], closes[48];
    size_t n_opens = (size_t)snprintf(opens, sizeof opens, "<%s", name);
    size_t n_closes = (size_t)snprintf(closes, sizeof closes, "</%s>", name);
    const char *end = text->at + text->n;
    for (const char *at = text->at; (at = memmem(at, (size_t)(end - at), opens, n_opens));) {
        at += n_opens;
        if (at == end || !char_in(*at, "> \t\r\n"))
            continue;
        const char *start = memchr(at, '>', (size_t)(end - at));
        const char *stop = start ? memmem(start, (size_t)(end - start), closes, n_closes) : NULL;
        if (!stop)
            return false;
        *inside = (span){start + 1, (size_t)(stop - start - 1)};
        *text = (span){stop + n_closes, (size_t)(end - stop) - n_closes};
        return true;
    }
    return false;
}

span xml_find(span text, const char *name)
{
    span inside = span_of("");
    xml_next(&text, name, &inside);
    return inside;
}

char *xml_text(span text, const char *name)
{
    /* Servers write no others, for the characters that an archive's names can have. */
    static const struct {
        const char *reference;
        char stands_for;
    } known[] = {{"&amp;", '&'},   {"&lt;", '<'},  {"&gt;", '>'},  {"&quot;", '"'},
                 {"&apos;", '\''}, {"&#34;", '"'}, {"&#39;", '\''}};
    buf out = {0};
    for (span rest = xml_find(text, name); rest.n;) {
        char c = rest.at[0];
        size_t n = 1;
        for (size_t i = 0; rest.at[0] == '&' && i < COUNT_OF(known); i++)
            if (span_starts_with(rest, span_of(known[i].reference))) {
                c = known[i].stands_for;
                n = strlen(known[i].reference);
            }
        buf_add_char(&out, c);
        rest = (span){rest.at + n, rest.n - n};
    }
    return buf_release(&out);
}
