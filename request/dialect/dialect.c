#include "request/dialect/dialect.h"

#include "request/policy/field.h"

const api_dialect *const dialects[] = {&chat_dialect, &completions_dialect};
const size_t n_dialects = COUNT_OF(dialects);

const api_dialect *dialect_of_body(const json_t *body)
{
    return json_member(body, "messages") ? &chat_dialect : &completions_dialect;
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
