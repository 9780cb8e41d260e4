#include "text/tokenizer/wordpiece.h"

#include "base/json_read.h"
#include "base/unicode/characters.h"
#include "base/utf8.h"

/* A word costs up to the square of its length in look-ups. */
enum { MAX_WORD_CHARACTERS = 200, MAX_PREFIX_BYTES = 16 };

struct wordpiece {
    const lexicon *words;
    span prefix; /* of a token that continues a word */
    char prefix_bytes[MAX_PREFIX_BYTES];
    int32_t unknown;
    size_t longest_word; /* characters */
    bool cleans_up;
};

status wordpiece_new(const json_t *file, const lexicon *words, wordpiece **out, diag *err)
{
    const json_t *json = json_member(file, "model"), *decoding = json_member(file, "decoder");
    wordpiece *m = *out = mem_new(1, sizeof *m);
    m->words = words;
    m->cleans_up = json_is_true(json_member(decoding, "cleanup"));
    m->unknown = lexicon_find(words, json_span(json_member(json, "unk_token")), TOKEN_IN_MODEL);
    if (m->unknown < 0)
        return diag_set(err, ERR_BAD_MODEL, "model.unk_token is not in model.vocab");

    int64_t longest;
    if (!json_whole(json_member(json, "max_input_chars_per_word"), &longest) || longest < 0 ||
        longest > MAX_WORD_CHARACTERS)
        return diag_set(err, ERR_BAD_MODEL, "model.max_input_chars_per_word is not from 0 to %d",
                        MAX_WORD_CHARACTERS);
    m->longest_word = (size_t)longest;

    span prefix = json_span(json_member(json, "continuing_subword_prefix"));
    if (prefix.n > MAX_PREFIX_BYTES)
        return diag_set(err, ERR_BAD_MODEL, "model.continuing_subword_prefix has over %d bytes",
                        MAX_PREFIX_BYTES);
    m->prefix = (span){memcpy(m->prefix_bytes, prefix.at, prefix.n), prefix.n};
    if (!json_member_is(decoding, "type", "WordPiece") ||
        !span_equal(json_span(json_member(decoding, "prefix")), prefix))
        return diag_set(err, ERR_BAD_MODEL,
                        "a WordPiece model needs the WordPiece decoder, with the same prefix");
    return OK;
}

/* The longest token at *at, which moves past it; or -1. */
static int32_t take_longest(const wordpiece *m, span word, token_rights rights, size_t *at)
{
    char spelling[MAX_PREFIX_BYTES + 4 * MAX_WORD_CHARACTERS];
    size_t start = *at, lead = start ? m->prefix.n : 0;
    memcpy(spelling, m->prefix.at, lead);
    memcpy(spelling + lead, word.at + start, word.n - start);
    for (*at = word.n; *at > start; character_previous(word, at)) {
        int32_t id = lexicon_find(m->words, (span){spelling, lead + *at - start}, TOKEN_IN_MODEL);
        if (may_make(rights, id))
            return id;
    }
    return -1;
}

void wordpiece_encode(const wordpiece *model, span word, token_rights rights, word_tokens *out)
{
    size_t before = out->n;
    int32_t id = utf8_length(word) > model->longest_word ? -1 : 0;
    for (size_t at = 0; id >= 0 && at < word.n;) {
        size_t start = at;
        id = take_longest(model, word, rights, &at);
        vec_push(out, (word_token){id, (uint32_t)(at - start)});
    }
    if (id < 0) {
        out->n = before;
        vec_push(out, (word_token){model->unknown, (uint32_t)word.n});
    }
}

/* Whether the library's clean-up takes away the space before this token. */
static bool clings(span spelling)
{
    static const char *const starts[] = {".", "?", "!", ",", "n't", "'m", "'s", "'ve", "'re"};
    for (size_t i = 0; i < COUNT_OF(starts); i++)
        if (span_starts_with(spelling, span_of(starts[i])))
            return true;
    return false;
}

void wordpiece_decode(const wordpiece *model, const int32_t *ids, size_t n, buf *out)
{
    for (size_t i = 0; i < n; i++) {
        span spelling = lexicon_spelling(model->words, ids[i]);
        if (i > 0 && span_starts_with(spelling, model->prefix))
            spelling = span_between(spelling, model->prefix.n, spelling.n);
        else if (i > 0 && !(model->cleans_up && clings(spelling)))
            buf_add_char(out, ' ');
        buf_add_span(out, spelling);
    }
}
