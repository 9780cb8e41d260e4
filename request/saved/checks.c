#include "request/saved/checks.h"

#include <math.h>
#include <stdio.h>

#include "base/json_field.h"

status saved_require(bool holds, const char *key, diag *err)
{
    return holds ? OK : diag_set(err, ERR_CHECK_FAILED, "its %s is not what was sent", key);
}

status saved_require_span(const json_t *object, const char *key, span text, diag *err)
{
    const json_t *value = json_member(object, key);
    return saved_require(json_is_string(value) && span_equal(json_span(value), text), key, err);
}

status saved_require_text(const json_t *object, const char *key, const char *text, diag *err)
{
    return text ? saved_require_span(object, key, span_of(text), err)
                : saved_require(!json_member(object, key), key, err);
}

status saved_require_none(const json_t *object, const char *keys, diag *err)
{
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)object, key, value)
        if (word_listed(keys, span_of(key)) && !json_is_null(value) &&
            !(json_is_array(value) && !json_array_size(value)))
            return diag_set(err, ERR_CHECK_FAILED, "it has a %s, which was never sent", key);
    return OK;
}

bool saved_same_value(const json_t *a, const json_t *b)
{
    const char *key;
    json_t *item;
    size_t i;
    if (json_is_number(a) && json_is_number(b) && fabs(json_number_value(a)) < 0x1p53)
        return json_number_value(a) == json_number_value(b);
    if (json_is_array(a) && json_is_array(b)) {
        json_array_foreach (a, i, item)
            if (!saved_same_value(item, json_array_get(b, i)))
                return false;
        return json_array_size(a) == json_array_size(b);
    }
    if (json_is_object(a) && json_is_object(b)) {
        json_object_foreach ((json_t *)a, key, item)
            if (!saved_same_value(item, json_object_get(b, key)))
                return false;
        return json_object_size(a) == json_object_size(b);
    }
    return json_equal(a, b);
}

status saved_require_parsed(const json_t *object, const char *key, span text, diag *err)
{
    json_t *value = NULL;
    if (!json_member(object, key))
        return OK;
    bool same = json_parse(text, JSON_AS_SENT, &value, err) == OK &&
                saved_same_value(value, json_member(object, key));
    json_decref(value);
    return same ? OK
                : diag_set(err, ERR_CHECK_FAILED,
                           "its %s differs from the text that was sent; if the client changed it, "
                           "save the response without that member",
                           key);
}

status saved_add_call(const json_t *part, const char *id_key, message *m, diag *err)
{
    tool_call call = {0};
    span id = json_span(json_member(part, id_key));
    TRY(saved_require(id.n < sizeof call.id && strlen(id.at) == id.n, id_key, err));
    snprintf(call.id, sizeof call.id, "%s", id.at);
    vec_push(&m->calls, call);
    return OK;
}

status saved_keep_proof(const json_t *response, json_t *audit, saved_response *out,
                        const char **finish, diag *err)
{
    const char *id = "";
    TRY(field_text(response, "id", SIZE_MAX, &id, err));
    out->id = str_copy(id);
    if (!json_is_object(audit))
        return OK;
    out->audit = json_incref(audit);
    TRY(field_text(audit, "finish_reason", SIZE_MAX, finish, err));
    return saved_require(*finish != NULL, "audit.finish_reason", err);
}
