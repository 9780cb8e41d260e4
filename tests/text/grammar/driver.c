/* Lets the Python tests use the compilers and the masks.
 *
 * In, a line each: {kind: schema | relaxed | regex | gbnf, source, texts, walks, seed}.
 * Out: {error} or {accepted: [bool], walks: [text, or null if it grew too long], dead_ends}.
 * A relaxed schema is for objects only, and adds {unenforced, tries}. Every grammar adds its
 * {digest}. */
#include <stdio.h>

#include "base/hash.h"
#include "base/json_read.h"
#include "base/json_write.h"
#include "base/mem.h"
#include "base/random.h"
#include "engine/decode/grammar/constraint.h"
#include "tests/support/grammars.h"
#include "text/grammar/relax.h"

enum { WANDER = 60, LONGEST_WALK = 3000, MOST_TOKENS = 320 };

/* The first few tend to end what is open. */
static const char *const pieces[] = {
    "\"",   "}",   "]",   "@",  ":",  ",",  ".",    "\",\"", "\":",     "\"}",      "[{\"", "true",
    "null", "\\n", "\\u", "d8", "dc", "00", "12",   "99",    "0.",      "é",        "日本", "😀",
    "foo",  "bar", "a",   "b",  " ",  "\n", "\\\"", "e-",    "\\ud83d", "\xe6\x97",
};
enum { CLOSERS = 7 };

static vocab *bytes_and_pieces(void)
{
    char bytes[256];
    span tokens[COUNT_OF(pieces) + 256];
    for (size_t i = 0; i < COUNT_OF(pieces); i++)
        tokens[i] = span_of(pieces[i]);
    for (size_t i = 0; i < 256; i++) {
        bytes[i] = (char)i;
        tokens[COUNT_OF(pieces) + i] = (span){bytes + i, 1};
    }
    return vocab_from_list(tokens, NULL, COUNT_OF(tokens));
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
static bool walk(constraint *c, const vocab *v, rng *r, buf *out)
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
            token = pick(mask, COUNT_OF(pieces), r);
        if (token < 0)
            token = pick(mask, vocab_size(v), r);
        alive &= constraint_advance(c, token);
        if (alive)
            buf_add_span(&text, vocab_bytes(v, token));
    }
    if (done)
        jw_span(out, NULL, buf_span(&text));
    else
        jw_null(out, NULL);
    buf_free(&text);
    return alive;
}

static status compile_relaxed(const json_t *schema, buf *grammar, buf *out, diag *err)
{
    relaxation *r = relaxation_new();
    status s;
    int tries = 0;
    for (bool again = true; again; tries++) {
        grammar_builder *b = grammar_builder_new();
        grammar_part root = 0;
        grammar_schema_relaxed(b, r, schema, &root, err);
        s = grammar_finish(b, root, grammar, err);
        again = s != OK && relaxation_retry(r, b);
        grammar_builder_free(b);
    }
    json_t *list = relaxation_list(r, schema);
    jw_value(out, "unenforced", list);
    jw_int(out, "tries", tries);
    json_decref(list);
    relaxation_free(r);
    return s;
}

static status compile(const json_t *request, buf *grammar, buf *out, diag *err)
{
    span kind = json_span(json_member(request, "kind"));
    span source = json_span(json_member(request, "source"));
    if (!span_is(kind, "schema") && !span_is(kind, "relaxed"))
        return (span_is(kind, "regex") ? compile_regex : compile_gbnf)(source, grammar, err);
    json_t *schema;
    TRY(json_parse(source, JSON_AS_SENT, &schema, err));
    status s = span_is(kind, "schema") ? compile_schema(schema, grammar, err)
                                       : compile_relaxed(schema, grammar, out, err);
    json_decref(schema);
    return s;
}

static void exercise(constraint *c, const vocab *v, const json_t *request, buf *out)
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
    rng r = {(uint64_t)json_integer_value(json_member(request, "seed"))};
    int dead_ends = 0;
    jw_array(out, "walks");
    for (json_int_t n = json_integer_value(json_member(request, "walks")); n > 0; n--)
        dead_ends += !walk(c, v, &r, out);
    jw_array_end(out);
    jw_int(out, "dead_ends", dead_ends);
}

int main(void)
{
    vocab *v = bytes_and_pieces();
    constraint_cache *cache = constraint_cache_new(v);
    json_t *request;
    while ((request = json_loadf(stdin, JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL, NULL))) {
        buf grammar = {0}, out = {0};
        constraint *c = NULL;
        diag err;
        jw_object(&out, NULL);
        if (compile(request, &grammar, &out, &err) != OK)
            jw_text(&out, "error", err.message);
        else if (constraint_new(cache, buf_span(&grammar), &c, &err) == OK)
            exercise(c, v, request, &out);
        jw_text(&out, "digest", digest_label(sha256(buf_span(&grammar))).text);
        jw_object_end(&out);
        puts(out.at);
        constraint_free(c);
        buf_free(&grammar);
        buf_free(&out);
        json_decref(request);
    }
    constraint_cache_free(cache);
    vocab_free(v);
    return 0;
}
