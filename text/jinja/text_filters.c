/* The filters that make or change text. */
#include "text/jinja/builtin.h"
#include "text/jinja/format.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/unicode.h"

static value run_string(jinja_state *s, const arguments *a)
{
    return jv_str(s, a->self);
}

static value run_safe(jinja_state *s, const arguments *a)
{
    value result = jv_str(s, a->self);
    result.markup = true;
    return result;
}

static value run_escape(jinja_state *s, const arguments *a)
{
    return jv_escape(s, a->self);
}

static value run_default(jinja_state *s, const arguments *a)
{
    (void)s;
    bool replace = a->self.kind == V_UNDEFINED || (jv_truth(a->at[1]) && !jv_truth(a->self));
    return replace ? jv_or(a->at[0], jv_literal("")) : a->self;
}

static value run_replace(jinja_state *s, const arguments *a)
{
    return jinja_replace(s, jv_str(s, a->self).text, jv_str(s, a->at[0]).text,
                         jv_str(s, a->at[1]).text, a->at[2]);
}

static value run_format(jinja_state *s, const arguments *a)
{
    if (a->n && a->named)
        jinja_fail(s, "format takes positional or named arguments, but not both");
    sequence positional = jinja_positional(a);
    value operand = a->named ? (value){.kind = V_DICT, .dict = a->named}
                             : (value){.kind = V_TUPLE, .seq = &positional};
    return jinja_percent_format(s, jinja_subject(s, a), operand);
}

/* A string, or that many spaces. */
static span indentation(jinja_state *s, value width)
{
    return width.kind == V_STRING
               ? width.text
               : jv_binary(s, OP_MULTIPLY, jv_literal(" "), jv_int(jv_as_whole(s, width))).text;
}

static value run_indent(jinja_state *s, const arguments *a)
{
    span indent = indentation(s, jv_or(a->at[0], jv_int(4)));
    bool first = jv_truth(a->at[1]), blank = jv_truth(a->at[2]);
    value ended = jv_binary(s, OP_ADD, a->self, jv_literal("\n"));
    const sequence *lines = jinja_lines(s, ended.text, false).seq;
    value out = jv_literal("");
    for (size_t i = 0; i < lines->n; i++) {
        span line = jv_at(lines, i).text;
        if (i)
            jv_add_text(s, &out, "\n");
        if (i ? blank || line.n : first)
            jv_add_span(s, &out, indent);
        jv_add_span(s, &out, line);
    }
    out.markup = a->self.markup;
    return out;
}

static value run_truncate(jinja_state *s, const arguments *a)
{
    if (a->self.kind == V_UNDEFINED)
        return a->self;
    jv_as_text(s, a->self);
    span text = jinja_subject(s, a), end = jv_as_text(s, jv_or(a->at[2], jv_literal("...")));
    int64_t length = jv_as_whole(s, jv_or(a->at[0], jv_int(255)));
    int64_t leeway = jv_is_given(a->at[3]) ? jv_as_whole(s, a->at[3]) : 5;
    int64_t end_length = (int64_t)jinja_length(s, end);
    if (length < end_length || leeway < 0)
        jinja_fail(s, "truncate needs room for its ending, and a leeway of at least 0");
    if ((int64_t)jinja_length(s, text) - length <= leeway)
        return a->self;
    text.n = jinja_offset(s, text, length - end_length);
    const char *space = jv_truth(a->at[1]) ? NULL : jinja_find_last(s, text, span_of(" "));
    if (space)
        text.n = (size_t)(space - text.at);
    return jv_binary(s, OP_ADD, jv_string(text), jv_string(end));
}

static value run_wordcount(jinja_state *s, const arguments *a)
{
    span text = jv_str(s, a->self).text;
    int64_t count = 0;
    bool in_word = false;
    jinja_spend(s, text.n);
    for (size_t at = 0; at < text.n;) {
        int32_t c = character_next(text, &at);
        bool is_word = c == '_' || jinja_is_alphanumeric(c);
        count += is_word && !in_word;
        in_word = is_word;
    }
    return jv_int(count);
}

/* transformers' own, which is json.dumps. */
static value run_tojson(jinja_state *s, const arguments *a)
{
    span indent;
    json_style style = {.ensure_ascii = jv_truth(a->at[0]),
                        .sort_keys = jv_truth(a->at[3]),
                        .comma = span_of(", "),
                        .colon = span_of(": ")};
    if (jv_is_given(a->at[1])) {
        indent = indentation(s, a->at[1]);
        style.indent = &indent;
        style.comma = span_of(",");
    }
    if (jv_is_given(a->at[2])) {
        sequence separators = jv_iterate(s, a->at[2]);
        if (separators.n != 2)
            jinja_fail(s, "tojson needs two separators");
        style.comma = jv_as_text(s, jv_at(&separators, 0));
        style.colon = jv_as_text(s, jv_at(&separators, 1));
    }
    return jv_to_json(s, a->self, &style);
}

const builtin jinja_text_filters[] = {
    {"tojson", run_tojson, "ensure_ascii indent separators sort_keys", 0, 0},
    {"string", run_string, "", 0, 0},
    {"safe", run_safe, "", 0, 0},
    {"escape", run_escape, "", 0, 0},
    {"e", run_escape, "", 0, 0},
    {"default", run_default, "default_value boolean", 0, 0},
    {"d", run_default, "default_value boolean", 0, 0},
    {"trim", jinja_run_strip, "chars", 0, SIDE_BOTH},
    {"lower", jinja_run_recase, "", 0, CASE_LOWER},
    {"upper", jinja_run_recase, "", 0, CASE_UPPER},
    {"capitalize", jinja_run_recase, "", 0, CASE_CAPITALIZE},
    {"title", jinja_run_recase, "", 0, CASE_TITLE_WORDS},
    {"center", jinja_run_pad, "width", 0, 'c'},
    {"replace", run_replace, "old new count", 2, 0},
    {"format", run_format, NULL, 0, 0},
    {"indent", run_indent, "width first blank", 0, 0},
    {"truncate", run_truncate, "length killwords end leeway", 0, 0},
    {"wordcount", run_wordcount, "", 0, 0},
    {0},
};
