#include "request/dialect/messages_input.h"

#include "base/json_read.h"
#include "base/mem.h"
#include "request/context.h"

static void scan(input_reader *r, span arguments)
{
    for (; r->scanned < arguments.n; r->scanned++) {
        char c = arguments.at[r->scanned];
        r->quoted ^= c == '"';
        r->scanned += r->quoted && c == '\\';
        if (r->quoted || !char_in(c, "{[]},"))
            continue;
        r->settled = r->scanned + (c != ',');
        json_decref(r->settled_input);
        r->settled_input = NULL;
        if (c == '{' || c == '[')
            buf_add_char(&r->closers, c == '{' ? '}' : ']');
        else if (c != ',' && r->closers.n)
            buf_truncate(&r->closers, r->closers.n - 1);
        r->depth = MAX(r->depth, r->closers.n);
    }
}

/* `text` with its open brackets closed; or NULL if that is no object. */
static json_t *parse_closed(input_reader *r, span text)
{
    buf whole = {0};
    json_t *value = NULL;
    diag ignored;
    buf_add_span(&whole, text);
    for (size_t i = r->closers.n; i--;)
        buf_add_char(&whole, r->closers.at[i]);
    r->parsed += whole.n;
    json_allowance room = {.mebibytes = API_MAX_TREE_MIB};
    /* A model may write a key twice. As in the clients' parsers, the last then counts. */
    if (json_allow(&room, buf_span(&whole), &ignored) == OK &&
        json_parse(buf_span(&whole), JSON_AS_SENT, &value, &ignored) != OK)
        value = json_loadb(buf_span(&whole).at, whole.n, JSON_ALLOW_NUL, NULL);
    buf_free(&whole);
    if (json_is_object(value))
        return value;
    json_decref(value);
    return NULL;
}

json_t *input_read(input_reader *r, span arguments)
{
    scan(r, arguments);
    if (r->depth > MESSAGES_MAX_INPUT_DEPTH)
        return json_object();
    json_t *whole = r->quoted ? NULL : parse_closed(r, arguments);
    if (whole)
        return whole;
    if (!r->settled_input)
        r->settled_input = parse_closed(r, (span){arguments.at, r->settled});
    if (!r->settled_input)
        r->settled_input = json_object();
    return json_incref(r->settled_input);
}

void input_reader_free(input_reader *r)
{
    buf_free(&r->closers);
    json_decref(r->settled_input);
    *r = (input_reader){0};
}

json_t *messages_input_of(span arguments)
{
    input_reader r = {0};
    json_t *input = input_read(&r, arguments);
    input_reader_free(&r);
    return input;
}
