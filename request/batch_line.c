#include "request/batch_line.h"

#include "base/json_read.h"
#include "base/json_write.h"
#include "base/mem.h"
#include "request/body.h"
#include "request/dialect/dialect.h"
#include "request/json_extent.h"

/* Cuts a key or a value, and the separator after it, from the inside of an object. One with no
 * separator may have been cut short, so it counts as empty. */
static span cut_value(span *rest)
{
    nesting n = {0};
    size_t length = 0;
    while (length < rest->n && !ends_value(&n, rest->at[length]))
        length++;
    if (length == rest->n)
        return *rest = span_of("");
    span value = trimmed((span){rest->at, length});
    *rest = (span){rest->at + length + 1, rest->n - length - 1};
    return value;
}

/* The body's own bytes: the member "body" of a Batch line, else every member but "custom_id".
 * Returns the text of that one. */
static span extract_body(batch_line *b, span text, json_t *object, bool wrapped)
{
    span rest = trimmed(text), custom_id = span_of("null");
    rest = (span){rest.at + 1, rest.n - 1};
    const char *name;
    json_t *member;
    if (!wrapped)
        jw_object(&b->body, NULL);
    json_object_foreach (object, name, member) { /* in the order of the text */
        cut_value(&rest);
        span value = cut_value(&rest);
        if (strcmp(name, "custom_id") == 0)
            custom_id = value;
        else if (!wrapped)
            jw_raw(&b->body, name, value);
        else if (strcmp(name, "body") == 0)
            buf_add_span(&b->body, value);
    }
    if (!wrapped)
        jw_object_end(&b->body);
    return custom_id;
}

status batch_line_read(batch_line *b, span text, json_line *out, diag *err)
{
    json_allowance room = {.mebibytes = API_MAX_TREE_MIB};
    TRY(json_parse_within(&room, trimmed(text), JSON_AS_SENT, &b->parsed, err));
    json_t *object = b->parsed;
    if (!json_is_object(object))
        return diag_set(err, ERR_BAD_INPUT, "a request must be a JSON object");
    json_t *body = json_object_get(object, "body");
    out->body = trimmed(text);
    out->parsed = body ? body : object;
    if (!body && !json_object_get(object, "custom_id"))
        return OK;

    if (json_parse(extract_body(b, text, object, body != NULL), JSON_AS_SENT, &b->custom_id, err) !=
        OK)
        return diag_prefix(err, "custom_id");
    out->body = buf_span(&b->body);
    out->custom_id = json_is_null(b->custom_id) ? NULL : b->custom_id;
    if (body && !json_is_object(body))
        return diag_field(err, "body", "body must be a JSON object");
    json_object_del(object, "custom_id");
    if (body)
        TRY(dialect_by_path(object, "url", &out->dialect, err));
    return body_check_length(out->body, err); /* its keys were written anew */
}

void batch_line_salvage(batch_line *b, span text, json_line *out)
{
    if (!span_starts_with(text, span_of("{")))
        return;
    diag ignored;
    json_allowance room = {.mebibytes = API_MAX_TREE_MIB};
    for (span rest = {text.at + 1, text.n - 1}; rest.n && !b->custom_id;) {
        span key = cut_value(&rest), value = cut_value(&rest);
        if (span_is(key, "\"custom_id\""))
            json_parse_within(&room, value, JSON_AS_SENT, &b->custom_id, &ignored);
    }
    out->custom_id = json_is_null(b->custom_id) ? NULL : b->custom_id;
}

void batch_line_clear(batch_line *b)
{
    buf_free(&b->body);
    json_decref(b->parsed);
    json_decref(b->custom_id);
    b->parsed = b->custom_id = NULL;
}
