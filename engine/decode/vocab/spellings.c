#include "engine/decode/vocab/spellings.h"

#include "base/json_read.h"

typedef struct {
    spelling_list *list;
    size_t bytes;
} reader;

static status list_token(reader *r, span spelling, int64_t id, uint8_t roles, diag *err)
{
    if (id < 0 || id >= SPELLINGS_MAX_IDS)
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

/* -1 if it is no whole number. */
static int64_t id_of(const json_t *number)
{
    int64_t id;
    return json_whole(number, &id) ? id : -1;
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
        TRY(list_token(r, content, id_of(json_member(token, "id")),
                       TOKEN_ADDED | (special ? TOKEN_SPECIAL : 0), err));
    }
    return OK;
}

static status list_mapped(reader *r, json_t *ids, diag *err)
{
    if (!json_is_object(ids))
        return diag_set(err, ERR_BAD_MODEL, "model.vocab is not a map from tokens to ids");
    for (void *it = json_object_iter(ids); it; it = json_object_iter_next(ids, it)) {
        span spelling = span_of(json_object_iter_key(it)); /* jansson refuses NUL in a key */
        TRY(list_token(r, spelling, id_of(json_object_iter_value(it)), TOKEN_IN_MODEL, err));
    }
    return OK;
}

static status list_scored(reader *r, const json_t *list, diag *err)
{
    if (!json_is_array(list))
        return diag_set(err, ERR_BAD_MODEL, "model.vocab is not a list of tokens and scores");
    size_t id;
    const json_t *entry;
    json_array_foreach (list, id, entry) {
        const json_t *spelling = json_array_get(entry, 0);
        if (!json_is_string(spelling))
            return diag_set(err, ERR_BAD_MODEL, "model.vocab[%zu] has no token", id);
        TRY(list_token(r, json_span(spelling), (int64_t)id, TOKEN_IN_MODEL, err));
    }
    return OK;
}

const char *spellings_model_type(const json_t *file)
{
    const json_t *model = json_member(file, "model");
    if (json_member_text(model, "type"))
        return json_member_text(model, "type");
    if (json_is_array(json_member(model, "vocab")))
        return "Unigram";
    bool pieces = json_member(model, "max_input_chars_per_word") && !json_member(model, "merges");
    return pieces ? "WordPiece" : "BPE";
}

bool spellings_model_is(const json_t *file, const char *type)
{
    return strcmp(spellings_model_type(file), type) == 0;
}

status spellings_read(const json_t *file, spelling_list *out, diag *err)
{
    json_t *listed = json_member(json_member(file, "model"), "vocab");
    reader r = {.list = out};
    TRY(spellings_model_is(file, "Unigram") ? list_scored(&r, listed, err)
                                            : list_mapped(&r, listed, err));
    return list_added(&r, json_member(file, "added_tokens"), err);
}
