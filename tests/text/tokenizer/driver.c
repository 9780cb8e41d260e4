/* Lets the tests ask the tokenizer questions: driver TOKENIZER.JSON [MARKER...] < questions
 *
 * Given a model's folder in the place of the file, it reads the files around that one too.
 *
 * Each line in is a JSON object, and each line out is its answer:
 *   {"encode": text, "special": bool}  ->  ids
 *     with "voices": [[end, voice]...]   ->  ids, with those runs
 *     with "offsets": true               ->  where each id begins
 *   {"input": [text, text?], "trusts_all": bool, "trusted": n, "cut": "right" | "left", "max": n}
 *                                      ->  [ids, second type's start, full length], or the refusal
 *   {"decode": ids, "special": bool}   ->  text
 *   {"bytes": ids}                     ->  the ids' bytes under the frozen rule, in hex */
#include <stdio.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/json_read.h"
#include "base/json_write.h"
#include "engine/decode/vocab/spellings.h"
#include "engine/decode/vocab/vocab.h"
#include "engine/model/tokenizer_class.h"
#include "engine/model/tokenizer_files.h"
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

static void encode_input(const tokenizer *t, const json_t *question, buf *out)
{
    const json_t *texts = json_member(question, "input");
    tokenizer_input in = {.first = json_span(json_array_get(texts, 0)),
                          .second = json_span(json_array_get(texts, 1)),
                          .is_pair = json_array_size(texts) == 2,
                          .trusted = (size_t)json_integer_value(json_member(question, "trusted")),
                          .trusts_all = json_is_true(json_member(question, "trusts_all")),
                          .max_tokens = (size_t)json_integer_value(json_member(question, "max"))};
    if (json_member(question, "cut"))
        in.cut = json_member_is(question, "cut", "left") ? CUT_LEFT : CUT_RIGHT;
    tokenizer_input uncut = in;
    uncut.cut = CUT_NOTHING;
    encoded_input made, whole = {0};
    diag refusal;
    if (tokenizer_encode_input(t, &in, &made, &refusal) == OK &&
        tokenizer_encode_input(t, &uncut, &whole, &refusal) == OK) {
        buf_add_char(out, '[');
        jw_ints(out, NULL, made.ids.at, made.ids.n);
        buf_printf(out, ",%zu,%zu]", made.second_type, whole.ids.n);
    } else {
        jw_span(out, NULL, span_of(refusal.message));
    }
    vec_free(&made.ids);
    vec_free(&whole.ids);
}

static status answer(const subject *s, const json_t *question, buf *out, diag *err)
{
    bool special = json_is_true(json_member(question, "special"));
    token_list ids = {0};
    buf text = {0};
    status result = OK;
    if (json_member(question, "encode")) {
        result = encode(s->tokenizer, question, special, out, err);
    } else if (json_member(question, "input")) {
        encode_input(s->tokenizer, question, out);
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

/* NULL if it cannot be read. */
static json_t *settings_in(const char *name)
{
    json_t *settings = NULL;
    diag ignored;
    return json_parse_file(name, SIZE_MAX / 2, 0, &settings, &ignored) == OK ? settings : NULL;
}

/* As model_complete_tokenizer, in the working folder, which needs no weights. */
static status complete(json_t *file, diag *err)
{
    json_t *model_config = settings_in(FILE_CONFIG), *config = settings_in(FILE_TOKENIZER_CONFIG);
    json_t *extras[N_EXTRA_FILES] = {0};
    if (tokenizer_files_reads(config, EXTRA_SPECIAL_TOKENS))
        extras[EXTRA_SPECIAL_TOKENS] = settings_in(extra_files[EXTRA_SPECIAL_TOKENS]);
    tokenizer_files files = {model_config, config, file, NULL, INT32_MAX, extras};
    tokenizer_reading merged;
    status s = tokenizer_files_merge(&files, &merged, err);
    if (s == OK) {
        json_object_set_new(file, "added_tokens", merged.added_tokens);
        s = tokenizer_class_apply(model_config, merged.config, file, err);
    }
    json_decref(merged.config);
    json_decref(extras[EXTRA_SPECIAL_TOKENS]);
    json_decref(config);
    json_decref(model_config);
    return s;
}

static status load(const char *path, subject *s, diag *err)
{
    bool is_folder = chdir(path) == 0;
    json_t *file;
    TRY(json_parse_file(is_folder ? FILE_TOKENIZER : path, SIZE_MAX / 2, 0, &file, err));
    status result = is_folder ? complete(file, err) : OK;
    if (result == OK)
        result = tokenizer_new(file, &s->tokenizer, err);
    if (result == OK && spellings_model_is(file, "BPE")) /* the others' tokens have no bytes */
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
