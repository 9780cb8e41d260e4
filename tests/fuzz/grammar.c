/* Schemas, regular expressions, GBNF, and the form that they compile to. */
#include "base/random.h"
#include "engine/decode/grammar/constraint.h"
#include "tests/fuzz/fuzz.h"
#include "tests/support/grammars.h"
#include "text/grammar/relax.h"

enum { WALK_TOKENS = 24 };

/* Every byte, so that no walk ends for want of a token; and some that cross JSON's punctuation. */
static const char *const words[] = {"\":", "\",\"", "{\"", "\"}", "}]", "true", "null", "é", "ab"};
enum { VOCAB = 256 + COUNT_OF(words) };

static const vocab *byte_vocab(void)
{
    static vocab *v;
    if (v)
        return v;
    char bytes[256];
    span tokens[VOCAB];
    for (size_t i = 0; i < VOCAB; i++) {
        bytes[i % 256] = (char)i;
        tokens[i] = i < 256 ? (span){&bytes[i], 1} : span_of(words[i - 256]);
    }
    return v = vocab_from_list(tokens, NULL, VOCAB);
}

static bool allows(const uint32_t *mask, int32_t token)
{
    return mask[token / 32] >> token % 32 & 1;
}

/* Takes a token that the mask allows, after trying those before it that it does not. */
static bool step(constraint *c, rng *dice, buf *text)
{
    uint32_t mask[CEIL_DIV(VOCAB, 32)];
    if (!constraint_can_continue(c) || !accepted(constraint_mask(c, mask, &err)))
        return false;
    int32_t token = rng_between(dice, 0, VOCAB - 1);
    require(allows(mask, token) || !constraint_advance(c, token));
    for (int tried = 0; !allows(mask, token); token = (token + 1) % VOCAB)
        require(++tried < VOCAB); /* a grammar has no dead end */
    require(constraint_advance(c, token));
    buf_add_span(text, vocab_bytes(byte_vocab(), token));
    return true;
}

static constraint_cache *shared_cache(void)
{
    static constraint_cache *cache;
    return cache ? cache : (cache = constraint_cache_new(byte_vocab()));
}

/* Every whole text that a random walk passes must be `valid`. */
static void walk(span grammar, bool (*valid)(span))
{
    constraint *c;
    require_ok(constraint_new(shared_cache(), grammar, &c, &err));
    rng dice = {grammar.n};
    buf text = {0};
    for (int i = 0; i < WALK_TOKENS && step(c, &dice, &text); i++)
        require(!constraint_is_complete(c) || valid(buf_span(&text)));
    constraint_rewind(c, constraint_position(c) / 2);
    int32_t proposed[8];
    size_t n = constraint_propose(c, proposed, COUNT_OF(proposed));
    for (size_t i = 0; i < n; i++)
        require(constraint_advance(c, proposed[i]));
    buf_free(&text);
    constraint_free(c);
    constraint_cache_forget(shared_cache());
}

/* No schema is refused if it may be relaxed. */
static void check_relaxed(const json_t *schema)
{
    relaxation *r = relaxation_new();
    buf grammar = {0};
    for (bool done = false; !done;) {
        grammar_builder *b = grammar_builder_new();
        grammar_part root = 0;
        accepted(grammar_object_relaxed(b, r, schema, (object_notation){0}, &root, &err));
        done = accepted(grammar_finish(b, root, &grammar, &err));
        require(done || relaxation_retry(r, b));
        grammar_builder_free(b);
    }
    json_t *list = relaxation_list(r, schema);
    if (sometimes(json_array_size(list) > 0))
        walk(buf_span(&grammar), is_json);
    json_decref(list);
    buf_free(&grammar);
    relaxation_free(r);
}

/* One part: a JSON Schema. */
void fuzz_schema(span input)
{
    const json_t *schema = next_json(&input);
    buf grammar = {0};
    if (schema && sometimes(accepted(compile_schema(schema, &grammar, &err))))
        walk(buf_span(&grammar), is_json);
    else if (json_is_object(schema))
        check_relaxed(schema);
    buf_free(&grammar);
}

/* The whole input is a compiled grammar, GBNF or a regular expression, whichever it looks like. */
void fuzz_grammar(span input)
{
    buf grammar = {0};
    if (span_starts_with(input, span_of("VBG"))) {
        if (sometimes(accepted(constraint_cache_load(shared_cache(), input, &err))))
            walk(input, is_utf8);
    } else if (memmem(input.at, input.n, "::=", 3)
                   ? sometimes(accepted(compile_gbnf(input, &grammar, &err)))
                   : sometimes(accepted(compile_regex(input, &grammar, &err)))) {
        walk(buf_span(&grammar), is_utf8);
    }
    buf_free(&grammar);
}
