#include "request/dialect/dialect.h"

#include "base/json_field.h"

const api_dialect *const dialects[] = {&messages_dialect, &responses_dialect,
                                       &rerank_dialect,   &embeddings_dialect,
                                       &chat_dialect,     &completions_dialect};
const size_t n_dialects = COUNT_OF(dialects);

const char *const model_kind_names[HEAD_TYPES] = {
    [HEAD_LOGITS] = "generation", [HEAD_VECTOR] = "embeddings", [HEAD_SCORE] = "rerank"};

status dialect_check_model(const api_dialect *d, const arch *a, diag *err)
{
    static const char *const does[HEAD_TYPES] = {[HEAD_LOGITS] = "generates text",
                                                 [HEAD_VECTOR] = "makes embeddings",
                                                 [HEAD_SCORE] = "reranks documents"};
    if (d->head == a->head.type)
        return OK;
    buf ways = {0};
    for (size_t i = 0; i < n_dialects; i++)
        if (dialects[i]->head == a->head.type && !dialects[i]->claims)
            buf_printf(&ways, "%s`%s` (%s)", ways.n ? " or " : "", dialects[i]->asks_in,
                       dialects[i]->path);
    if (d == &embeddings_dialect && a->head.type == HEAD_LOGITS)
        buf_printf(&ways, ". For a response to `input`, the url is %s", responses_dialect.path);
    diag_field(err, "model", "this request needs a model that %s, but this one %s; it takes %s",
               does[d->head], does[a->head.type], ways.at);
    buf_free(&ways);
    return ERR_BAD_INPUT;
}

const api_dialect *dialect_of_body(const json_t *body)
{
    for (size_t i = 0; i < n_dialects; i++)
        if (dialects[i]->claims && dialects[i]->claims(body))
            return dialects[i];
    if (json_member(body, chat_dialect.asks_in))
        return &chat_dialect;
    for (size_t i = n_dialects; i--;)
        if (json_member(body, dialects[i]->asks_in))
            return dialects[i];
    return &completions_dialect;
}

status dialect_by_name(const json_t *object, const char *key, const api_dialect **out, diag *err)
{
    buf names = {0};
    const char *name = "";
    for (size_t i = n_dialects; i--;)
        buf_printf(&names, "%s%s", dialects[i]->name, i ? ", " : "");
    status s = field_word(object, key, names.at, &name, err);
    for (size_t i = 0; i < n_dialects; i++)
        if (strcmp(name, dialects[i]->name) == 0)
            *out = dialects[i];
    buf_free(&names);
    return s;
}

status dialect_by_path(const json_t *object, const char *key, const api_dialect **out, diag *err)
{
    const json_t *path = json_member(object, key);
    if (!path)
        return OK;
    for (size_t i = 0; i < n_dialects; i++) {
        if (span_is(json_span(path), dialects[i]->path)) {
            *out = dialects[i];
            return OK;
        }
    }
    buf paths = {0};
    for (size_t i = 0; i < n_dialects; i++)
        buf_printf(&paths, "%s%s", i ? " or " : "", dialects[i]->path);
    diag_field(err, key, "%s is \"%.80s\", but must be %s", key, json_span(path).at, paths.at);
    buf_free(&paths);
    return ERR_BAD_INPUT;
}
