#include "engine/model/added_tokens.h"

#include <inttypes.h>

#include "base/json_read.h"
#include "base/mem.h"
#include "base/number.h"
#include "engine/model/tokenizer_class.h"

static const char *const flags[] = {"single_word", "lstrip", "rstrip", "normalized", "special"};

typedef struct {
    const tokenizer_files *from;
    tokenizer_class kind;
    const json_t *decoder; /* added_tokens_decoder; added_tokens.json counts only without it */
    json_t *vocab;         /* from contents to ids */
    json_t *list;
    json_t *by_content;          /* the list's entries */
    json_t *named, *all_special; /* sets of contents */
    int64_t next_id;
} completion;

typedef struct {
    int64_t id;
    json_t *token; /* owned; it has every flag */
} declared;

typedef VEC(declared) declared_list;

const char *token_content(const json_t *token)
{
    span text = json_span(json_is_object(token) ? json_member(token, "content") : token);
    return text.n && strlen(text.at) == text.n ? text.at : NULL;
}

static bool has_flag(const json_t *token, const char *flag)
{
    return json_is_true(json_member(token, flag));
}

/* With the defaults of the library's AddedToken. `given` may be NULL. */
static json_t *token_new(const char *content, const json_t *given, bool special)
{
    json_t *token = json_pack("{ss}", "content", content);
    for (size_t i = 0; i < COUNT_OF(flags); i++)
        json_object_set_new(token, flags[i], json_boolean(has_flag(given, flags[i])));
    json_object_set_new(token, "special", json_boolean(special));
    if (!json_member(given, "normalized"))
        json_object_set_new(token, "normalized", json_boolean(!special));
    return token;
}

static bool same_flags(const json_t *a, const json_t *b)
{
    for (size_t i = 0; i < COUNT_OF(flags); i++)
        if (has_flag(a, flags[i]) != has_flag(b, flags[i]))
            return false;
    return true;
}

static bool is_new(const completion *c, const char *content)
{
    return !json_member(c->by_content, content) && !json_member(c->vocab, content);
}

/* As the library's add_tokens: a known text keeps its id, and takes the new flags. */
static void put(completion *c, json_t *token)
{
    const char *content = token_content(token);
    json_t *entry = json_member(c->by_content, content);
    if (!entry) {
        const json_t *id = json_member(c->vocab, content);
        entry = json_pack("{so}", "id", id ? json_deep_copy(id) : json_integer(c->next_id++));
        json_array_append_new(c->list, entry);
        json_object_set(c->by_content, content, entry);
    } else if (same_flags(entry, token)) {
        return;
    }
    json_object_update(entry, token);
}

static void put_special(completion *c, const char *content, const json_t *given)
{
    json_t *token = token_new(content, given, true);
    put(c, token);
    json_decref(token);
}

static int by_id(const void *left, const void *right)
{
    const declared *a = left, *b = right;
    return a->id != b->id ? (a->id > b->id) - (a->id < b->id)
                          : strcmp(token_content(a->token), token_content(b->token));
}

static status read_decoder(const completion *c, declared_list *out, diag *err)
{
    const char *key;
    json_t *token;
    if (!json_is_object(c->decoder))
        return diag_set(err, ERR_BAD_MODEL, "it must be an object");
    json_object_foreach ((json_t *)c->decoder, key, token) {
        uint64_t id;
        const char *content = token_content(token);
        if (!decimal_parse(span_of(key), &id) || id > INT32_MAX || !content)
            return diag_set(err, ERR_BAD_MODEL,
                            "\"%.80s\" must be a token id, and lead to a token with a content",
                            key);
        vec_push(out,
                 (declared){(int64_t)id, token_new(content, token, has_flag(token, "special"))});
    }
    return OK;
}

/* This file has no flags, so tokenizer.json's own entry for a token wins. */
static status read_added_file(const completion *c, declared_list *out, diag *err)
{
    const char *content;
    json_t *value;
    json_object_foreach (c->from->extras[EXTRA_ADDED_TOKENS], content, value) {
        int64_t id;
        if (!*content || !json_whole(value, &id) || id < 0 || id > INT32_MAX)
            return diag_set(err, ERR_BAD_MODEL, "\"%.80s\" must be a token, and lead to its id",
                            content);
        if (!json_member(c->by_content, content))
            vec_push(out, (declared){id, token_new(content, NULL,
                                                   json_member(c->all_special, content) != NULL)});
    }
    return OK;
}

/* transformers would give it the next id whatever the file says, and so another token's weights. */
static status add_declared(completion *c, const declared *d, diag *err)
{
    const char *content = token_content(d->token);
    if (is_new(c, content) && d->id != c->next_id)
        return diag_set(err, ERR_BAD_MODEL,
                        "\"%.80s\" has the id %" PRId64 ", but " FILE_TOKENIZER
                        " lacks that token, and its next free id is %" PRId64,
                        content, d->id, c->next_id);
    put(c, d->token);
    return OK;
}

static status add_all_declared(completion *c, diag *err)
{
    declared_list list = {0};
    status s = c->decoder ? read_decoder(c, &list, err) : read_added_file(c, &list, err);
    if (list.n)
        qsort(list.at, list.n, sizeof *list.at, by_id);
    vec_foreach (declared, d, &list) {
        if (s == OK)
            s = add_declared(c, d, err);
        json_decref(d->token);
    }
    vec_free(&list);
    if (s == OK)
        return OK;
    return diag_prefix(err, c->decoder ? FILE_TOKENIZER_CONFIG ": added_tokens_decoder"
                                       : FILE_ADDED_TOKENS);
}

/* A new token with no row in the embedding could be in no prompt, so its spelling stays text. */
static void add_special(completion *c, const json_t *token)
{
    const char *content = token_content(token);
    if (!content)
        return;
    const json_t *entry = json_member(c->by_content, content);
    if (is_new(c, content) && c->next_id >= c->from->rows)
        return;
    if (c->kind == CLASS_QWEN2) /* it adds each again, with no other flag */
        put_special(c, content, NULL);
    else if (!entry)
        put_special(c, content, token);
    else if (json_member(c->named, content))
        put_special(c, content, entry);
}

static void note_content(json_t *set, const json_t *token, json_t *value)
{
    if (token_content(token))
        json_object_set(set, token_content(token), value);
}

/* `additional_special_tokens` is the older name, and counts where the newer lists nothing. */
static json_t *unnamed_tokens(const tokenizer_files *f)
{
    const json_t *map = f->extras[EXTRA_SPECIAL_TOKENS];
    json_t *list = json_array();
    json_array_extend(list, json_member(f->config, "extra_special_tokens"));
    if (!json_array_size(list))
        json_array_extend(list, json_member(f->config, "additional_special_tokens"));
    json_array_extend(list, json_member(map, "extra_special_tokens"));
    if (!json_array_size(list))
        json_array_extend(list, json_member(map, "additional_special_tokens"));
    return list;
}

/* Unigram's vocabulary is a long list. This maps those of its tokens that the files mention. */
static json_t *mentioned_ids(const completion *c, const json_t *list)
{
    json_t *mentioned = json_copy(c->all_special), *ids = json_object(), *token;
    const char *key;
    size_t i;
    json_array_foreach (c->list, i, token)
        note_content(mentioned, token, json_true());
    json_object_foreach ((json_t *)c->decoder, key, token)
        note_content(mentioned, token, json_true());
    json_object_update(mentioned, c->from->extras[EXTRA_ADDED_TOKENS]);
    json_array_foreach (list, i, token) {
        const char *content = token_content(json_array_get(token, 0));
        if (content && json_object_get(mentioned, content))
            json_object_set_new(ids, content, json_integer((json_int_t)i));
    }
    json_decref(mentioned);
    return ids;
}

static void begin(completion *c, const tokenizer_files *from, const json_t *named,
                  const json_t *unnamed)
{
    const json_t *written = json_member(from->tokenizer, "added_tokens");
    *c = (completion){.from = from,
                      .kind = tokenizer_class_of(from->model_config, from->config, from->tokenizer),
                      .decoder = json_member(from->config, "added_tokens_decoder"),
                      .list = json_is_array(written) ? json_deep_copy(written) : json_array(),
                      .by_content = json_object(),
                      .named = json_object(),
                      .all_special = json_object()};
    size_t i;
    const char *name;
    json_t *token, *vocab = json_member(json_member(from->tokenizer, "model"), "vocab");
    json_object_foreach ((json_t *)named, name, token)
        note_content(c->named, token, json_true());
    json_object_update(c->all_special, c->named);
    json_array_foreach (unnamed, i, token)
        note_content(c->all_special, token, json_true());

    bool listed = json_is_array(vocab);
    c->vocab = listed ? mentioned_ids(c, vocab) : json_incref(vocab);
    c->next_id = (int64_t)(listed ? json_array_size(vocab) : json_object_size(vocab));
    json_array_foreach (c->list, i, token) {
        if (json_is_object(token) && token_content(token)) {
            c->next_id += is_new(c, token_content(token));
            note_content(c->by_content, token, token);
        }
    }
}

status added_tokens_complete(const tokenizer_files *files, const json_t *named, json_t **out,
                             diag *err)
{
    completion c;
    size_t i;
    const char *name;
    json_t *token, *unnamed = unnamed_tokens(files);
    begin(&c, files, named, unnamed);
    status s = add_all_declared(&c, err);
    json_object_foreach ((json_t *)named, name, token)
        add_special(&c, token);
    json_array_foreach (unnamed, i, token)
        add_special(&c, token);
    *out = s == OK ? json_incref(c.list) : NULL;
    json_decref(unnamed);
    json_decref(c.vocab);
    json_decref(c.list);
    json_decref(c.by_content);
    json_decref(c.named);
    json_decref(c.all_special);
    return s;
}
