#include "app/eval/golden/suite.h"

#include "request/json_lines.h"

static status read_id(const json_t *id, char **out, diag *err)
{
    span text = json_span(id);
    if (json_is_integer(id))
        *out = str_format("%" JSON_INTEGER_FORMAT, json_integer_value(id));
    else if (text.n && text.n <= SUITE_MAX_ID_BYTES && strlen(text.at) == text.n)
        *out = str_copy(text.at);
    else
        return diag_set(err, ERR_BAD_INPUT,
                        "each case needs a custom_id: a whole number, or text of 1 to %d bytes",
                        SUITE_MAX_ID_BYTES);
    return OK;
}

static status add_case(suite *s, const json_line *line, diag *err)
{
    if (line->error.code != OK) {
        *err = line->error;
        return err->code;
    }
    vec_push(&s->cases, (suite_case){.line = line->line, .dialect = line->dialect});
    suite_case *c = &s->cases.at[s->cases.n - 1];
    TRY(read_id(line->custom_id, &c->id, err));
    const json_t *earlier = json_object_get(s->lines, c->id);
    if (earlier)
        return diag_set(err, ERR_BAD_INPUT, "the custom_id \"%s\" is on line %lld too", c->id,
                        json_integer_value(earlier));
    json_object_set_new(s->lines, c->id, json_integer((json_int_t)c->line));
    c->body = json_incref((json_t *)line->parsed);
    if (!c->dialect)
        c->dialect = dialect_of_body(c->body);
    return OK;
}

static status read_cases(json_lines *input, suite *s, diag *err)
{
    size_t bytes = 0;
    json_allowance room = {.mebibytes = JSON_MAX_TREE_MIB};
    for (json_line line; json_lines_next(input, &line);) {
        bytes += line.body.n;
        if (s->cases.n == SUITE_MAX_CASES || bytes > SUITE_MAX_BYTES)
            return diag_set(err, ERR_BAD_INPUT,
                            "%s: a suite may have %d cases and %d MiB; split it",
                            json_lines_name(input), SUITE_MAX_CASES, SUITE_MAX_BYTES >> 20);
        if (json_allow(&room, line.body, err) != OK || add_case(s, &line, err) != OK)
            return diag_prefix(err, "%s, line %zu", json_lines_name(input), line.line);
    }
    return OK;
}

status suite_read(const char *path, suite *out, diag *err)
{
    *out = (suite){.lines = json_object()};
    json_lines *input;
    TRY(json_lines_open(path, &input, err));
    status s = read_cases(input, out, err);
    json_lines_close(input);
    return s;
}

void suite_free(suite *s)
{
    for (size_t i = 0; i < s->cases.n; i++) {
        free(s->cases.at[i].id);
        json_decref(s->cases.at[i].body);
    }
    vec_free(&s->cases);
    json_decref(s->lines);
    s->lines = NULL;
}

char *suite_neighbour(const char *path, const char *ending)
{
    const char *dot = strrchr(path, '.');
    bool has_extension = dot && (strcmp(dot, ".jsonl") == 0 || strcmp(dot, ".json") == 0);
    return str_format("%.*s%s", (int)(has_extension ? (size_t)(dot - path) : strlen(path)), path,
                      ending);
}

json_t *body_without_references(const json_t *body)
{
    static const char *const names[] = {"model",      "stream",           "stream_options",
                                        "user",       "request_id",       "metadata",
                                        "cache_salt", "safety_identifier"};
    json_t *copy = json_copy((json_t *)body);
    for (size_t i = 0; i < COUNT_OF(names); i++)
        json_object_del(copy, names[i]);
    return copy;
}
