#include "request/parameter_parser.h"

#include "base/json_write.h"

static span from(span text, size_t at)
{
    return (span){text.at + at, text.n - at};
}

/* Whether `text` is too short to tell if it starts with `marker`. */
static bool may_become(span text, const char *marker)
{
    return text.n < strlen(marker) && span_starts_with(span_of(marker), text);
}

static bool skip(span text, size_t *at, const char *marker)
{
    bool found = span_starts_with(from(text, *at), span_of(marker));
    *at += found ? strlen(marker) : 0;
    return found;
}

/* Moves *at to where `marker` starts, and returns true; or as far as it surely does not. */
static bool seek(span text, size_t *at, const char *marker)
{
    for (; !may_become(from(text, *at), marker); ++*at)
        if (span_starts_with(from(text, *at), span_of(marker)))
            return true;
    return false;
}

static void add_string(parameter_parser *p, span fresh, bool whole, buf *json)
{
    buf quoted = {0};
    json_quote(&quoted, fresh);
    buf_add(json, quoted.at + p->quoted, quoted.n - p->quoted - !whole);
    p->quoted = true;
    buf_free(&quoted);
}

/* JSON's word for a value that begins as one of Python's; or NULL. */
static const char *json_word(span value)
{
    int first = value.n ? *value.at : 0;
    return first == 'T' ? "true" : first == 'F' ? "false" : first == 'N' ? "null" : NULL;
}

/* `value` is all of it so far. It waits until its kind is known. */
static void add_value(parameter_parser *p, span value, bool whole, buf *json)
{
    value_kind kind = value_read(&p->value, value, whole);
    if (kind == VALUE_UNDECIDED)
        return;
    if (kind == VALUE_STRING)
        add_string(p, from(value, p->sent), whole, json);
    else if (!json_word(value))
        buf_add_span(json, from(value, p->sent));
    else if (!p->sent)
        buf_add_text(json, json_word(value));
    p->sent = value.n;
}

/* Each read_* returns false to wait for more. */

static bool read_key(parameter_parser *p, span function, span answer, size_t *at, buf *json)
{
    if (!seek(answer, at, p->form->middle))
        return false;
    span key = {answer.at + p->start, *at - p->start};
    buf_add_text(json, json->n > 1 ? ", " : "");
    json_quote(json, key);
    buf_add_text(json, ": ");
    *at += strlen(p->form->middle);
    *p = (parameter_parser){p->form, p->readings, IN_PARAMETER_VALUE, *at,
                            .value = value_reader_for(p->readings, function, key)};
    return true;
}

static bool read_value(parameter_parser *p, span answer, size_t *at, buf *json)
{
    span all = from(answer, p->start);
    if (may_become(all, p->form->empty_close))
        return false;
    bool is_empty = span_starts_with(all, span_of(p->form->empty_close));
    const char *close = is_empty ? p->form->empty_close : p->form->close;
    bool whole = seek(answer, at, close);
    add_value(p, (span){all.at, *at - p->start}, whole, json);
    if (skip(answer, at, close))
        p->state = BEFORE_PARAMETER;
    return whole;
}

static bool read_open(parameter_parser *p, span answer, size_t *at)
{
    span rest = from(answer, *at);
    if (may_become(rest, p->form->open) || may_become(rest, p->form->end))
        return false;
    if (skip(answer, at, p->form->open))
        p->state = IN_PARAMETER_KEY;
    else
        ++*at; /* what comes after a parameter */
    p->start = *at;
    return true;
}

bool parameter_parser_read(parameter_parser *p, span function, span answer, size_t *at, buf *json)
{
    if (!json->n)
        buf_add_char(json, '{');
    for (bool going = true; going;) {
        if (p->state == BEFORE_PARAMETER && skip(answer, at, p->form->end)) {
            buf_add_char(json, '}');
            return true;
        }
        going = p->state == BEFORE_PARAMETER   ? read_open(p, answer, at)
                : p->state == IN_PARAMETER_KEY ? read_key(p, function, answer, at, json)
                                               : read_value(p, answer, at, json);
    }
    return false;
}
