#include "text/jinja/print.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "base/json_write.h"
#include "base/number.h"
#include "text/jinja/compare.h"
#include "text/jinja/unicode.h"

static void add_number(jinja_state *s, value *out, value number, const char *infinity,
                       const char *not_a_number)
{
    buf *text = &s->scratch;
    buf_truncate(text, 0);
    jinja_spend(s, number.kind == V_FLOAT ? 64 : 8); /* printf is slow */
    if (number.kind != V_FLOAT)
        buf_printf(text, "%" PRId64, number.whole);
    else if (number.digits)
        buf_add_text(text, number.digits);
    else if (isnan(number.real))
        buf_add_text(text, not_a_number);
    else if (isinf(number.real))
        buf_printf(text, "%s%s", number.real < 0 ? "-" : "", infinity);
    else
        number_format(text, number.real);
    /* A template may number its tokens, and no token is a number alone. */
    jv_add_voiced(s, out, buf_span(text), VOICE_CONTROL);
}

static void add_hex_escape(jinja_state *s, value *out, char letter, int digits, int32_t c)
{
    char text[16];
    snprintf(text, sizeof text, "\\%c%0*x", letter, digits, (unsigned)c);
    jv_add_text(s, out, text);
}

static void add_string_repr(jinja_state *s, value *out, span text)
{
    char quote = memchr(text.at, '\'', text.n) && !memchr(text.at, '"', text.n) ? '"' : '\'';
    size_t start = out->text.n;
    jinja_add_char(s, out, quote);
    for (size_t at = 0; at < text.n;) {
        int32_t c = character_next(text, &at);
        if (c == quote || c == '\\')
            jv_add_text(s, out, "\\");
        if (jinja_is_printable(c))
            jinja_add_char(s, out, c);
        else if (c == '\n' || c == '\r' || c == '\t')
            jv_add_text(s, out, c == '\n' ? "\\n" : c == '\r' ? "\\r" : "\\t");
        else if (c < 0x100)
            add_hex_escape(s, out, 'x', 2, c);
        else
            add_hex_escape(s, out, c < 0x10000 ? 'u' : 'U', c < 0x10000 ? 4 : 8, c);
    }
    jinja_add_char(s, out, quote);
    jv_revoice(s, *out, start, jinja_least_voice(s, text));
}

static void add_repr(jinja_state *s, value *out, value v);

static void add_items_repr(jinja_state *s, value *out, const char *open, const sequence *q,
                           const char *close)
{
    jv_add_text(s, out, open);
    for (size_t i = 0; i < q->n; i++) {
        jv_add_text(s, out, i ? ", " : "");
        add_repr(s, out, jv_at(q, i));
    }
    jv_add_text(s, out, close);
}

static void add_dict_repr(jinja_state *s, value *out, const char *open, const dict *d,
                          const char *close)
{
    jv_add_text(s, out, open);
    for (size_t i = 0; i < d->n; i++) {
        jv_add_text(s, out, i ? ", " : "");
        add_repr(s, out, d->entries[i].key);
        jv_add_text(s, out, ": ");
        add_repr(s, out, d->entries[i].item);
    }
    jv_add_text(s, out, close);
}

static void add_repr(jinja_state *s, value *out, value v)
{
    jinja_descend(s);
    switch (v.kind) {
    case V_UNDEFINED:
        jv_add_text(s, out, "Undefined");
        break;
    case V_NONE:
        jv_add_text(s, out, "None");
        break;
    case V_BOOL:
        jv_add_text(s, out, v.whole ? "True" : "False");
        break;
    case V_INT:
    case V_FLOAT:
        add_number(s, out, v, "inf", "nan");
        break;
    case V_STRING:
        jv_add_text(s, out, v.markup ? "Markup(" : "");
        add_string_repr(s, out, v.text);
        jv_add_text(s, out, v.markup ? ")" : "");
        break;
    case V_LIST:
        add_items_repr(s, out, "[", v.seq, "]");
        break;
    case V_TUPLE:
        add_items_repr(s, out, "(", v.seq, v.seq->n == 1 ? ",)" : ")");
        break;
    case V_VIEW:
        jv_add_text(s, out, v.seq->view_name);
        add_items_repr(s, out, "([", v.seq, "])");
        break;
    case V_DICT:
        add_dict_repr(s, out, "{", v.dict, "}");
        break;
    case V_NAMESPACE:
        add_dict_repr(s, out, "<Namespace {", v.dict, "}>");
        break;
    default: /* for most of these Python prints an address */
        jinja_refuse(s, "printing %s", jv_type_name(v));
    }
    jinja_ascend(s);
}

value jv_repr(jinja_state *s, value v)
{
    value out = jv_literal("");
    add_repr(s, &out, v);
    return out;
}

value jv_str(jinja_state *s, value v)
{
    return v.kind == V_STRING ? v : v.kind == V_UNDEFINED ? jv_literal("") : jv_repr(s, v);
}

value jv_escape(jinja_state *s, value v)
{
    static const char special[] = "&<>'\"";
    static const char *const entities[] = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
    if (v.markup)
        return v;
    span text = jv_str(s, v).text;
    value out = jv_literal("");
    for (size_t i = 0; i < text.n; i++) {
        const char *found = memchr(special, text.at[i], sizeof special - 1);
        jv_add_span(s, &out, found ? span_of(entities[found - special]) : (span){text.at + i, 1});
    }
    out.markup = true;
    return out;
}

typedef struct {
    jinja_state *s;
    const json_style *style;
    value out;
    int level;
} json_printer;

static void add_json_string(json_printer *p, span text)
{
    jinja_state *s = p->s;
    jinja_spend_bytes(s, text.n);
    buf_truncate(&s->scratch, 0);
    json_quote(&s->scratch, text);
    span quoted = buf_span(&s->scratch);
    size_t start = p->out.text.n;
    if (!p->style->ensure_ascii)
        jv_add_span(s, &p->out, quoted);
    for (size_t at = 0; p->style->ensure_ascii && at < quoted.n;) {
        int32_t c = character_next(quoted, &at);
        if (c < 0x7f) {
            jinja_add_char(s, &p->out, c);
        } else if (c < 0x10000) {
            add_hex_escape(s, &p->out, 'u', 4, c);
        } else {
            add_hex_escape(s, &p->out, 'u', 4, 0xd800 + ((c - 0x10000) >> 10));
            add_hex_escape(s, &p->out, 'u', 4, 0xdc00 + (c & 0x3ff));
        }
    }
    jv_revoice(s, p->out, start, jinja_least_voice(s, text));
}

static void new_line(json_printer *p)
{
    if (!p->style->indent)
        return;
    jv_add_text(p->s, &p->out, "\n");
    jv_add_repeated(p->s, &p->out, *p->style->indent, p->level);
}

static void begin_member(json_printer *p, size_t index)
{
    if (index)
        jv_add_span(p->s, &p->out, p->style->comma);
    else
        p->level++;
    new_line(p);
}

static void end_members(json_printer *p, size_t count, const char *close)
{
    if (count) {
        p->level--;
        new_line(p);
    }
    jv_add_text(p->s, &p->out, close);
}

static void add_json(json_printer *p, value v);

static void add_json_object(json_printer *p, const dict *d)
{
    jinja_state *s = p->s;
    dict_entry *entries = d->entries;
    if (p->style->sort_keys && d->n) {
        entries = memcpy(jinja_new(s, d->n, sizeof *entries), entries, d->n * sizeof *entries);
        jv_sort(s, entries, d->n, false);
    }
    jv_add_text(s, &p->out, "{");
    for (size_t i = 0; i < d->n; i++) {
        value key = entries[i].key;
        if (jv_is_number(key) || key.kind == V_NONE)
            key = jv_to_json(s, key, p->style);
        begin_member(p, i);
        add_json_string(p, jv_as_text(s, key));
        jv_add_span(s, &p->out, p->style->colon);
        add_json(p, entries[i].item);
    }
    end_members(p, d->n, "}");
}

static void add_json_array(json_printer *p, const sequence *q)
{
    jv_add_text(p->s, &p->out, "[");
    for (size_t i = 0; i < q->n; i++) {
        begin_member(p, i);
        add_json(p, jv_at(q, i));
    }
    end_members(p, q->n, "]");
}

static void add_json(json_printer *p, value v)
{
    jinja_descend(p->s);
    if (v.kind == V_NONE)
        jv_add_text(p->s, &p->out, "null");
    else if (v.kind == V_BOOL)
        jv_add_text(p->s, &p->out, v.whole ? "true" : "false");
    else if (jv_is_number(v))
        add_number(p->s, &p->out, v, "Infinity", "NaN");
    else if (v.kind == V_STRING)
        add_json_string(p, v.text);
    else if (jv_is_list(v))
        add_json_array(p, v.seq);
    else if (v.kind == V_DICT)
        add_json_object(p, v.dict);
    else
        jv_mismatch(p->s, "a value that JSON can hold", v);
    jinja_ascend(p->s);
}

value jv_to_json(jinja_state *s, value v, const json_style *style)
{
    json_printer p = {.s = s, .style = style, .out = jv_literal("")};
    add_json(&p, v);
    return p.out;
}
