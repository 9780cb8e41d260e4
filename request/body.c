#include "request/body.h"

#include "base/json_read.h"
#include "base/mem.h"

status body_check_length(span text, diag *err)
{
    if (text.n > API_MAX_BODY_BYTES)
        return diag_set(err, ERR_BAD_INPUT, "the request has %zu bytes; the limit is %d", text.n,
                        API_MAX_BODY_BYTES);
    return OK;
}

status body_parse(span text, json_t **out, diag *err)
{
    *out = NULL;
    TRY(body_check_length(text, err));
    json_allowance room = {.mebibytes = API_MAX_TREE_MIB};
    TRY(json_parse_within(&room, text, JSON_AS_SENT, out, err));
    if (json_is_object(*out))
        return OK;
    json_decref(*out);
    *out = NULL;
    return diag_set(err, ERR_BAD_INPUT, "a request must be a JSON object");
}

status body_token_ids(const json_t *list, const char *field, int32_t vocab_size, token_list *out,
                      diag *err)
{
    const json_t *item;
    size_t i;
    if (!json_is_array(list))
        return diag_field(err, field, "%s must be a list of token ids", field);
    json_array_foreach (list, i, item) {
        int64_t token;
        if (!json_whole(item, &token) || token < 0 || token >= vocab_size)
            return diag_field(err, field, "%s: item %zu is not a token id from 0 to %d", field, i,
                              vocab_size - 1);
        vec_push(out, (int32_t)token);
    }
    return OK;
}
