#include "app/cli/vllm/config_file.h"

#include <yaml.h>

#include "base/file.h"
#include "base/json_field.h"

enum { CONFIG_MAX_BYTES = 256 << 10, CONFIG_MAX_DEPTH = 16, CONFIG_MAX_FLAGS = 1024 };

typedef struct {
    yaml_parser_t parser;
    yaml_event_t event; /* the last that was read */
} reader;

static span scalar_of(const reader *r)
{
    return (span){(const char *)r->event.data.scalar.value, r->event.data.scalar.length};
}

static status refuse(const reader *r, const char *what, diag *err)
{
    return diag_set(err, ERR_BAD_INPUT, "line %zu: %s", r->event.start_mark.line + 1, what);
}

static status advance(reader *r, diag *err)
{
    yaml_event_delete(&r->event);
    if (!yaml_parser_parse(&r->parser, &r->event))
        return diag_set(err, ERR_BAD_INPUT, "line %zu is not YAML: %s",
                        r->parser.problem_mark.line + 1,
                        r->parser.problem ? r->parser.problem : "there is no memory to read it");
    if (r->event.type == YAML_ALIAS_EVENT)
        return refuse(r, "an alias is not read; write its value out", err);
    if (r->event.type == YAML_SCALAR_EVENT && strlen(scalar_of(r).at) < scalar_of(r).n)
        return refuse(r, "it has a NUL", err);
    return OK;
}

static status skip_mapping(reader *r, diag *err)
{
    for (int depth = 1; depth;) {
        TRY(advance(r, err));
        yaml_event_type_t type = r->event.type;
        depth += type == YAML_MAPPING_START_EVENT || type == YAML_SEQUENCE_START_EVENT;
        depth -= type == YAML_MAPPING_END_EVENT || type == YAML_SEQUENCE_END_EVENT;
        if (depth > CONFIG_MAX_DEPTH)
            return diag_set(err, ERR_BAD_INPUT, "a value nests deeper than %d", CONFIG_MAX_DEPTH);
    }
    return OK;
}

static status read_list(reader *r, vllm_option *o, diag *err)
{
    TRY(advance(r, err));
    while (r->event.type == YAML_SCALAR_EVENT) {
        vec_push(&o->values, str_copy(scalar_of(r).at));
        TRY(advance(r, err));
    }
    if (r->event.type != YAML_SEQUENCE_END_EVENT || !o->values.n)
        return refuse(r, "a list must have one or more plain values", err);
    return OK;
}

/* As PyYAML reads them. */
static bool is_plainly(const reader *r, const char *words)
{
    return r->event.data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
           word_listed(words, scalar_of(r));
}

static status read_value(reader *r, vllm_option *o, diag *err)
{
    TRY(advance(r, err));
    o->is_nested = r->event.type == YAML_MAPPING_START_EVENT;
    if (o->is_nested)
        return skip_mapping(r, err);
    if (r->event.type == YAML_SEQUENCE_START_EVENT)
        return read_list(r, o, err);
    if (is_plainly(r, "false, False, FALSE, no, No, NO, off, Off, OFF")) {
        char *negated = str_format("--no-%s", o->name + 2);
        free(o->name);
        o->name = negated;
    } else if (!scalar_of(r).n || is_plainly(r, "null, Null, NULL, ~")) {
        return refuse(r, "a flag has no value; give one, or leave the line out", err);
    } else if (!is_plainly(r, "true, True, TRUE, yes, Yes, YES, on, On, ON")) {
        vec_push(&o->values, str_copy(scalar_of(r).at));
    }
    return OK;
}

static status read_document(reader *r, vllm_options *out, diag *err)
{
    static const char form[] = "the file must be one mapping, with lines such as `port: 8000`";
    TRY(advance(r, err));
    TRY(advance(r, err));
    if (r->event.type == YAML_STREAM_END_EVENT) /* as a failed copy leaves it, without its keys */
        return diag_set(err, ERR_BAD_INPUT, "the file has no flags");
    TRY(advance(r, err));
    if (r->event.type != YAML_MAPPING_START_EVENT)
        return refuse(r, form, err);
    TRY(advance(r, err));
    while (r->event.type == YAML_SCALAR_EVENT) {
        if (out->n == CONFIG_MAX_FLAGS)
            return diag_set(err, ERR_BAD_INPUT, "the limit is %d flags", CONFIG_MAX_FLAGS);
        /* Without its space, `api-key:KEY` would be quoted as an unknown flag. */
        if (!is_simple_name(scalar_of(r), SIZE_MAX, "_-"))
            return refuse(r, "a flag's name has only letters, digits, - and _", err);
        TRY(read_value(r, vllm_options_add(out, "--", scalar_of(r)), err));
        TRY(advance(r, err));
    }
    if (r->event.type != YAML_MAPPING_END_EVENT)
        return refuse(r, form, err);
    TRY(advance(r, err));
    TRY(advance(r, err));
    return r->event.type == YAML_STREAM_END_EVENT ? OK : refuse(r, form, err);
}

status vllm_config_read(const char *path, vllm_options *out, diag *err)
{
    buf text = {0};
    reader r = {0};
    status s = file_read_text(path, CONFIG_MAX_BYTES, &text, err);
    if (s == OK) {
        if (!yaml_parser_initialize(&r.parser))
            abort(); /* as for any small allocation */
        yaml_parser_set_input_string(&r.parser, (const unsigned char *)buf_span(&text).at, text.n);
        if ((s = read_document(&r, out, err)) != OK)
            diag_prefix(err, "%s", path);
        yaml_event_delete(&r.event);
        yaml_parser_delete(&r.parser);
    }
    buf_free(&text);
    return s;
}
