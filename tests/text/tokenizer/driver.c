/* Lets the tests ask the tokenizer questions: driver TOKENIZER.JSON [MARKER...] < questions
 *
 * Each line in is a JSON object, and each line out is its answer:
 *   {"encode": text, "special": bool}  ->  ids
 *     with "voices": [[end, voice]...]   ->  ids, with those runs
 *     with "offsets": true               ->  where each id begins
 *   {"decode": ids, "special": bool}   ->  text
 *   {"bytes": ids}                     ->  the ids' bytes under the frozen rule, in hex */
#include <stdio.h>

#include "base/hash.h"
#include "base/json_read.h"
#include "base/json_write.h"
#include "engine/decode/vocab/vocab.h"
#include "text/tokenizer/tokenizer.h"

typedef struct {
    tokenizer *tokenizer;
    vocab *vocab;
} subject;

static void read_ids(const json_t *list, token_list *ids)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        vec_push(ids, (int32_t)json_integer_value(json_array_get(list, i)));
}

static status encode(const tokenizer *t, const json_t *question, bool special, buf *out, diag *err)
{
    span text = json_span(json_member(question, "encode"));
    const json_t *runs = json_member(question, "voices"), *run;
    voice_runs voices = {0};
    size_t i;
    json_array_foreach (runs, i, run)
        vec_push(&voices, (voice_run){(size_t)json_integer_value(json_array_get(run, 0)),
                                      (voice)json_integer_value(json_array_get(run, 1))});
    token_list ids = {0};
    status s =
        tokenizer_encode_voiced(t, text, runs ? &voices : NULL, special, SIZE_MAX, &ids, err);
    uint32_t *offsets = mem_new(ids.n + 1, sizeof *offsets);
    if (ids.n && json_member(question, "offsets") && tokenizer_locate(t, text, &ids, offsets))
        memcpy(ids.at, offsets, ids.n * sizeof *offsets);
    jw_ints(out, NULL, ids.at, ids.n);
    free(offsets);
    vec_free(&ids);
    vec_free(&voices);
    return s;
}

static status answer(const subject *s, const json_t *question, buf *out, diag *err)
{
    bool special = json_is_true(json_member(question, "special"));
    token_list ids = {0};
    buf text = {0};
    status result = OK;
    if (json_member(question, "encode")) {
        result = encode(s->tokenizer, question, special, out, err);
    } else if (json_member(question, "decode")) {
        read_ids(json_member(question, "decode"), &ids);
        tokenizer_decode(s->tokenizer, ids.at, ids.n, !special, &text);
        jw_span(out, NULL, buf_span(&text));
    } else {
        read_ids(json_member(question, "bytes"), &ids);
        for (size_t i = 0; i < ids.n; i++)
            hex_encode(&text, vocab_bytes(s->vocab, ids.at[i]));
        jw_span(out, NULL, buf_span(&text));
    }
    vec_free(&ids);
    buf_free(&text);
    return result;
}

static status answer_all(const subject *s, diag *err)
{
    char *line = NULL;
    size_t capacity = 0;
    status result = OK;
    while (result == OK && getline(&line, &capacity, stdin) > 0) {
        json_t *question;
        buf out = {0};
        if ((result = json_parse(span_of(line), 0, &question, err)) == OK)
            result = answer(s, question, &out, err);
        puts(buf_span(&out).at);
        json_decref(question);
        buf_free(&out);
    }
    free(line);
    return result;
}

static status load(const char *path, subject *s, diag *err)
{
    json_t *file;
    TRY(json_parse_file(path, SIZE_MAX / 2, 0, &file, err));
    status result = tokenizer_new(file, &s->tokenizer, err);
    span model = json_span(json_member(json_member(file, "model"), "type"));
    if (result == OK && !span_is(model, "WordPiece")) /* whose tokens have no bytes */
        result = vocab_from_tokenizer(file, tokenizer_size(s->tokenizer), &s->vocab, err);
    json_decref(file);
    return result;
}

int main(int argc, char **argv)
{
    diag err;
    subject s = {0};
    status result = argc >= 2
                        ? load(argv[1], &s, &err)
                        : diag_set(&err, ERR_BAD_INPUT, "usage: driver TOKENIZER.JSON [MARKER...]");
    for (int i = 2; result == OK && i < argc; i++)
        tokenizer_set_marker(s.tokenizer, tokenizer_find(s.tokenizer, span_of(argv[i])));
    if (result == OK)
        result = answer_all(&s, &err);
    if (result != OK)
        fprintf(stderr, "%s\n", err.message);
    tokenizer_free(s.tokenizer);
    vocab_free(s.vocab);
    return status_exit_code(result);
}
