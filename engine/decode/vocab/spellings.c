#include "engine/decode/vocab/spellings.h"

#include "base/json_read.h"

typedef struct {
    spelling_list *list;
    size_t bytes;
} reader;

static status list_token(reader *r, span spelling, const json_t *number, uint8_t roles, diag *err)
{
    int64_t id;
    if (!json_whole(number, &id) || id < 0 || id >= SPELLINGS_MAX_IDS)
        return diag_set(err, ERR_BAD_MODEL, "the id of token \"%.80s\" is not from 0 to %d",
                        spelling.at, SPELLINGS_MAX_IDS - 1);
    if ((r->bytes += spelling.n) > SPELLINGS_MAX_BYTES)
        return diag_set(err, ERR_BAD_MODEL, "the tokens hold more than %d bytes",
                        SPELLINGS_MAX_BYTES);
    while (r->list->n <= (size_t)id)
        vec_push(r->list, (listed_token){0});

    listed_token *token = &r->list->at[id];
    if (token->roles && !span_equal(listed_spelling(*token), spelling))
        return diag_set(err, ERR_BAD_MODEL, "tokens \"%.80s\" and \"%.80s\" both have id %d",
                        token->at, spelling.at, (int)id);
    *token = (listed_token){spelling.at, (uint32_t)spelling.n, token->roles | roles};
    return OK;
}

static status list_added(reader *r, const json_t *added, diag *err)
{
    if (added && !json_is_array(added))
        return diag_set(err, ERR_BAD_MODEL, "added_tokens is not a list");
    size_t i;
    const json_t *token;
    json_array_foreach (added, i, token) {
        span content = json_span(json_member(token, "content"));
        if (!content.n)
            return diag_set(err, ERR_BAD_MODEL, "added_tokens[%zu] has no content", i);
        bool special = json_is_true(json_member(token, "special"));
        TRY(list_token(r, content, json_member(token, "id"),
                       TOKEN_ADDED | (special ? TOKEN_SPECIAL : 0), err));
    }
    return OK;
}

status spellings_read(const json_t *file, spelling_list *out, diag *err)
{
    json_t *ids = json_member(json_member(file, "model"), "vocab");
    if (!json_is_object(ids))
        return diag_set(err, ERR_BAD_MODEL, "model.vocab is not a map from tokens to ids");

    reader r = {.list = out};
    for (void *it = json_object_iter(ids); it; it = json_object_iter_next(ids, it)) {
        span spelling = span_of(json_object_iter_key(it)); /* jansson refuses NUL in a key */
        TRY(list_token(&r, spelling, json_object_iter_value(it), TOKEN_IN_MODEL, err));
    }
    return list_added(&r, json_member(file, "added_tokens"), err);
}
