#include <stdio.h>

#include "app/cli/command.h"
#include "base/file.h"
#include "base/json_read.h"
#include "base/json_write.h"
#include "base/utf8.h"
#include "engine/decode/grammar/constraint.h"
#include "text/grammar/compile.h"

enum { MAX_FILE_BYTES = 16 << 20, EXCERPT_BYTES = 40 };

static const flag check_flags[] = {
    {.name = "json", .help = "print {ok, grammar_bytes, instances: [{file, ok, offset}]}"},
    {0},
};

static status compile_file(const char *path, buf *grammar, diag *err)
{
    json_t *schema;
    TRY(json_parse_file(path, MAX_FILE_BYTES, JSON_AS_SENT, &schema, err));
    status s = compile_schema(schema, grammar, err);
    json_decref(schema);
    return s == OK ? OK : diag_prefix(err, "%s is refused", path);
}

/* Valid JSON without whitespace, and with no more escapes than it needs. Numbers stay as they are
 * spelled, since reading them would round them. */
static void add_compactly(buf *out, span json)
{
    for (size_t i = 0; i < json.n; i++) {
        if (json.at[i] != '"') {
            if (!strchr(" \t\r\n", json.at[i]))
                buf_add_char(out, json.at[i]);
            continue;
        }
        size_t start = i++;
        while (json.at[i] != '"')
            i += json.at[i] == '\\' ? 2 : 1;
        json_t *text =
            json_loadb(json.at + start, i + 1 - start, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
        json_quote(out, json_span(text));
        json_decref(text);
    }
}

static status read_instance(const char *path, buf *compact, diag *err)
{
    buf file = {0};
    json_t *value = NULL;
    status s = file_read(path, MAX_FILE_BYTES, &file, err);
    if (s == OK && json_parse(buf_span(&file), JSON_KEEP_LONG, &value, err) != OK)
        s = diag_prefix(err, "%s", path);
    if (s == OK)
        add_compactly(compact, skip_byte_order_mark(buf_span(&file)));
    json_decref(value);
    buf_free(&file);
    return s;
}

typedef struct {
    bool fits;
    size_t offset; /* the bytes that could be generated */
} fit;

static fit judge(constraint *c, span text)
{
    size_t n = 0;
    constraint_rewind(c, 0);
    while (n < text.n && constraint_advance_bytes(c, (span){text.at + n, 1}))
        n++;
    return (fit){n == text.n && constraint_is_complete(c), n};
}

static void describe(buf *report, const char *path, span text, fit v)
{
    if (v.fits) {
        buf_printf(report, "%s: could be generated\n", path);
        return;
    }
    size_t end = MIN(v.offset + 1, text.n), start = end - MIN(end, (size_t)EXCERPT_BYTES);
    while (start < end && utf8_valid_prefix(text.at + start, text.n - start) == 0)
        start++;
    while (end < text.n && utf8_valid_prefix(text.at + end, text.n - end) == 0)
        end++;
    buf_printf(report, "%s: could not be generated; it leaves the grammar at the end of: %s%.*s\n",
               path, start ? "..." : "", (int)(end - start), text.at + start);
}

/* Adds a line or a JSON object to `report` for each instance, and counts those that do not fit. */
static status check_instances(const args *a, constraint *c, buf *report, size_t *failed, diag *err)
{
    for (size_t i = 1; i < a->operands.n; i++) {
        const char *path = a->operands.at[i];
        buf text = {0};
        TRY(read_instance(path, &text, err));
        fit v = judge(c, buf_span(&text));
        *failed += !v.fits;
        if (args_has(a, "json")) {
            jw_object(report, NULL);
            jw_text(report, "file", path);
            jw_bool(report, "ok", v.fits);
            jw_int(report, "offset", (int64_t)v.offset);
            jw_object_end(report);
        } else {
            describe(report, path, buf_span(&text), v);
        }
        buf_free(&text);
    }
    return OK;
}

static status report_on(const args *a, constraint *c, size_t grammar_bytes, diag *err)
{
    buf report = {0};
    size_t failed = 0;
    status s = check_instances(a, c, &report, &failed, err);
    if (s == OK && args_has(a, "json"))
        printf("{\"ok\":%s,\"grammar_bytes\":%zu,\"instances\":[%s]}\n", failed ? "false" : "true",
               grammar_bytes, buf_span(&report).at);
    else if (s == OK)
        printf("%s: supported\n%s", a->operands.at[0], buf_span(&report).at);
    buf_free(&report);
    if (s == OK && failed)
        return diag_set(err, ERR_CHECK_FAILED,
                        "%zu of %zu instances could not be generated: each breaks the schema, or "
                        "orders its members or spells a number otherwise than the grammar does",
                        failed, a->operands.n - 1);
    return s;
}

static status check(const args *a, diag *err)
{
    if (!a->operands.n)
        return diag_set(err, ERR_BAD_INPUT, "name a SCHEMA; see `verbatim grammar check --help`");
    buf grammar = {0};
    TRY(compile_file(a->operands.at[0], &grammar, err));
    vocab *no_tokens = vocab_from_list(NULL, NULL, 0);
    constraint_cache *cache = constraint_cache_new(no_tokens);
    constraint *c = NULL;
    status s = constraint_new(cache, buf_span(&grammar), &c, err);
    if (s == OK)
        s = report_on(a, c, grammar.n, err);
    constraint_free(c);
    constraint_cache_free(cache);
    vocab_free(no_tokens);
    buf_free(&grammar);
    return s;
}

static const command check_command = {
    .name = "check",
    .summary = "Says whether a JSON Schema is supported, and whether instances could be generated.",
    .usage = "SCHEMA [INSTANCE...] [--json]",
    .details = "Each file holds one JSON value. An instance is checked as written compactly, with\n"
               "its members in their order and its numbers as spelled. No model is needed.\n"
               "\n"
               "Exit status: 2 if the schema is refused; 1 if an instance could not be generated.",
    .examples = "verbatim grammar check invoice.schema.json\n"
                "verbatim grammar check invoice.schema.json samples/*.json",
    .flags = {check_flags},
    .max_operands = -1,
    .run = check,
};

const command grammar_command = {
    .name = "grammar",
    .summary = "Checks JSON Schemas for constrained decoding.",
    .usage = "check SCHEMA [INSTANCE...]",
    .examples = "verbatim grammar check invoice.schema.json invoice.json",
    .subcommands = (const command *const[]){&check_command, NULL},
};
