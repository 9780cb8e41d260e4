/* Lets the Python tests use the compilers and the masks.
 *
 * In, a line each: {kind: schema | relaxed | regex | gbnf, source, texts, walks, seed}.
 * Out: {error} or {accepted: [bool], walks: [text, or null if it grew too long], dead_ends}.
 * A relaxed schema is for objects only, and adds {unenforced, tries}. Every grammar adds its
 * {digest}.
 *
 * With {parameters: json | python}, a schema's objects are written as in Qwen's XML calls, with
 * those words. Each walk is then given as the JSON that it parses to, and so is each of the texts,
 * in {parsed}. So it is with {parameters: terse}, for terse notation with QUOTE. */
#include <stdio.h>

#include "base/hash.h"
#include "base/json_read.h"
#include "base/json_write.h"
#include "base/mem.h"
#include "base/random.h"
#include "engine/decode/grammar/constraint.h"
#include "request/call_syntax.h"
#include "request/parameter_parser.h"
#include "request/terse_parser.h"
#include "tests/support/grammars.h"
#include "text/grammar/relax.h"

enum { WANDER = 60, LONGEST_WALK = 3000, MOST_TOKENS = 320 };

/* The first few tend to end what is open. */
static const char *const json_pieces[] = {
    "\"",   "}",   "]",   "@",  ":",  ",",  ".",    "\",\"", "\":",     "\"}",      "[{\"", "true",
    "null", "\\n", "\\u", "d8", "dc", "00", "12",   "99",    "0.",      "é",        "日本", "😀",
    "foo",  "bar", "a",   "b",  " ",  "\n", "\\\"", "e-",    "\\ud83d", "\xe6\x97",
};
static const char *const parameter_pieces[] = {
    "\n</parameter>",
    "</function>",
    ">\n",
    "\"",
    "}",
    "]",
    "@",
    "<parameter=",
    "</parameter>",
    "\n</parameter",
    "\n</",
    "\n",
    ">",
    ":",
    ",",
    ".",
    "[",
    "{",
    "[\"",
    "{\"",
    "true",
    "True",
    "false",
    "null",
    "None",
    "12",
    "0.",
    "-",
    "e5",
    "é",
    "😀",
    "\xe6\x97",
    "foo",
    "a",
    "b",
    " ",
    "\\",
};
#define QUOTE MARK_0
static const char *const terse_pieces[] = {
    QUOTE,  "}",  "]",  "@", ":",  ",",   ".", "\"", "\\", "[{", "true",
    "null", "12", "0.", "é", "😀", "foo", "a", "b",  " ",  "\n",
};
enum { CLOSERS = 7, BYTES = 256 };

typedef enum { AS_JSON, AS_PARAMETERS, AS_TERSE, NOTATIONS } notation;

typedef struct {
    notation kind;
    parameter_list list;
} writing;

static vocab *bytes_and(const char *const *pieces, size_t n)
{
    char bytes[BYTES];
    span tokens[MOST_TOKENS];
    for (size_t i = 0; i < n; i++)
        tokens[i] = span_of(pieces[i]);
    for (size_t i = 0; i < BYTES; i++) {
        bytes[i] = (char)i;
        tokens[n + i] = (span){bytes + i, 1};
    }
    return vocab_from_list(tokens, NULL, (int32_t)(n + BYTES));
}

/* Gives the parser `stride` bytes at a time, or more to end a character. Returns whether the list
 * ended with the text. */
static bool parse(const writing *w, span text, size_t stride, buf *json)
{
    parameter_parser p = {w->list.form, .readings = w->list.readings};
    terse_parser terse = {.quote = QUOTE};
    size_t at = 0, n = 0;
    bool ended = false;
    while (!ended && n < text.n) {
        n = MIN(n + stride, text.n);
        while (n < text.n && (text.at[n] & 0xc0) == 0x80)
            n++;
        span so_far = {text.at, n};
        ended = w->kind == AS_TERSE
                    ? terse_parser_read(&terse, so_far, &at, json)
                    : parameter_parser_read(&p, span_of(w->list.function), so_far, &at, json);
    }
    buf_free(&terse.open);
    return ended && at == text.n;
}

/* What is no JSON, and so fails a test, if the cuts matter or the list does not end. */
static void write_parsed(const writing *w, span text, buf *out)
{
    buf whole = {0}, cut = {0};
    bool good = parse(w, text, text.n, &whole) && parse(w, text, 1, &cut) &&
                span_equal(buf_span(&whole), buf_span(&cut));
    jw_span(out, NULL, good ? buf_span(&whole) : text);
    buf_free(&whole);
    buf_free(&cut);
}

/* An allowed token below `end`, or -1. */
static int32_t pick(const uint32_t *mask, int32_t end, rng *r)
{
    int32_t allowed[MOST_TOKENS], n = 0;
    for (int32_t t = 0; t < end; t++)
        if (mask[t / 32] >> t % 32 & 1)
            allowed[n++] = t;
    return n ? allowed[rng_between(r, 0, n - 1)] : -1;
}

/* Writes one walk's text. False at a dead end. */
static bool walk(constraint *c, const vocab *v, const writing *w, rng *r, buf *out)
{
    buf text = {0};
    bool alive = true, done = false;
    constraint_rewind(c, 0);
    for (int step = 0; step < LONGEST_WALK && alive; step++) {
        done = constraint_is_complete(c) && (!constraint_can_continue(c) || rng_next(r) % 4 == 0);
        if (done)
            break;
        uint32_t mask[MOST_TOKENS / 32] = {0};
        diag err;
        alive = constraint_mask(c, mask, &err) == OK;
        int32_t token =
            rng_between(r, 0, 9) < (step < WANDER ? 2 : 8) ? pick(mask, CLOSERS, r) : -1;
        if (token < 0 && rng_next(r) % 3 == 0)
            token = pick(mask, vocab_size(v) - BYTES, r);
        if (token < 0)
            token = pick(mask, vocab_size(v), r);
        alive &= constraint_advance(c, token);
        if (alive)
            buf_add_span(&text, vocab_bytes(v, token));
    }
    if (done && w->kind != AS_JSON)
        write_parsed(w, buf_span(&text), out);
    else if (done)
        jw_span(out, NULL, buf_span(&text));
    else
        jw_null(out, NULL);
    buf_free(&text);
    return alive;
}

/* For one try. */
static grammar_builder *builder_for(writing *w)
{
    grammar_builder *b = grammar_builder_new();
    parameter_readings_free(w->list.readings);
    w->list.readings = parameter_readings_new();
    if (w->kind == AS_TERSE)
        grammar_reserve(b, FIRST_MARK, LAST_MARK);
    return b;
}

static object_notation notation_of(const writing *w)
{
    return (object_notation){.parameters = w->kind == AS_PARAMETERS ? &w->list : NULL,
                             .quote = w->kind == AS_TERSE ? mark_character(QUOTE) : 0};
}

static status compile_strict(const json_t *schema, writing *w, buf *grammar, diag *err)
{
    if (w->kind == AS_JSON)
        return compile_schema(schema, grammar, err);
    grammar_builder *b = builder_for(w);
    grammar_part root = 0;
    grammar_object(b, schema, notation_of(w), &root, err);
    status s = grammar_finish(b, root, grammar, err);
    grammar_builder_free(b);
    return s;
}

static status compile_relaxed(const json_t *schema, writing *w, buf *grammar, buf *out, diag *err)
{
    relaxation *r = relaxation_new();
    status s;
    int tries = 0;
    for (bool again = true; again; tries++) {
        grammar_builder *b = builder_for(w);
        grammar_part root = 0;
        grammar_object_relaxed(b, r, schema, notation_of(w), &root, err);
        s = grammar_finish(b, root, grammar, err);
        again = s != OK && relaxation_retry(r, b);
        grammar_builder_free(b);
    }
    json_t *unenforced = relaxation_list(r, schema);
    jw_value(out, "unenforced", unenforced);
    jw_int(out, "tries", tries);
    json_decref(unenforced);
    relaxation_free(r);
    return s;
}

static status compile(const json_t *request, writing *w, buf *grammar, buf *out, diag *err)
{
    span kind = json_span(json_member(request, "kind"));
    span source = json_span(json_member(request, "source"));
    if (!span_is(kind, "schema") && !span_is(kind, "relaxed"))
        return (span_is(kind, "regex") ? compile_regex : compile_gbnf)(source, grammar, err);
    json_t *schema;
    TRY(json_parse(source, JSON_AS_SENT, &schema, err));
    status s = span_is(kind, "schema") ? compile_strict(schema, w, grammar, err)
                                       : compile_relaxed(schema, w, grammar, out, err);
    json_decref(schema);
    return s;
}

static void exercise(constraint *c, const vocab *v, const writing *w, const json_t *request,
                     buf *out)
{
    size_t i;
    json_t *text;
    jw_array(out, "accepted");
    json_array_foreach (json_member(request, "texts"), i, text) {
        constraint_rewind(c, 0);
        jw_bool(out, NULL,
                constraint_advance_bytes(c, json_span(text)) && constraint_is_complete(c));
    }
    jw_array_end(out);
    if (w->kind != AS_JSON) {
        jw_array(out, "parsed");
        json_array_foreach (json_member(request, "texts"), i, text)
            write_parsed(w, json_span(text), out);
        jw_array_end(out);
    }
    rng r = {(uint64_t)json_integer_value(json_member(request, "seed"))};
    int dead_ends = 0;
    jw_array(out, "walks");
    for (json_int_t n = json_integer_value(json_member(request, "walks")); n > 0; n--)
        dead_ends += !walk(c, v, w, &r, out);
    jw_array_end(out);
    jw_int(out, "dead_ends", dead_ends);
}

int main(void)
{
    vocab *vocabs[NOTATIONS] = {bytes_and(json_pieces, COUNT_OF(json_pieces)),
                                bytes_and(parameter_pieces, COUNT_OF(parameter_pieces)),
                                bytes_and(terse_pieces, COUNT_OF(terse_pieces))};
    constraint_cache *caches[NOTATIONS];
    for (size_t i = 0; i < NOTATIONS; i++)
        caches[i] = constraint_cache_new(vocabs[i]);
    json_t *request;
    while ((request = json_loadf(stdin, JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL, NULL))) {
        buf grammar = {0}, out = {0};
        constraint *c = NULL;
        diag err;
        notation kind = json_member_is(request, "parameters", "terse") ? AS_TERSE
                        : json_member(request, "parameters")           ? AS_PARAMETERS
                                                                       : AS_JSON;
        tool_format xml =
            json_member_is(request, "parameters", "python") ? TOOLS_XML_PYTHON : TOOLS_XML;
        writing w = {kind, {call_syntax_of(xml, false)->parameters, NULL, "f"}};
        jw_object(&out, NULL);
        if (compile(request, &w, &grammar, &out, &err) != OK)
            jw_text(&out, "error", err.message);
        else if (constraint_new(caches[kind], buf_span(&grammar), &c, &err) == OK)
            exercise(c, vocabs[kind], &w, request, &out);
        jw_text(&out, "digest", digest_label(sha256(buf_span(&grammar))).text);
        jw_object_end(&out);
        puts(out.at);
        constraint_free(c);
        parameter_readings_free(w.list.readings);
        buf_free(&grammar);
        buf_free(&out);
        json_decref(request);
    }
    for (size_t i = 0; i < COUNT_OF(vocabs); i++) {
        constraint_cache_free(caches[i]);
        vocab_free(vocabs[i]);
    }
    return 0;
}
