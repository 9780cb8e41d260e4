#include "engine/decode/vocab/vocab.h"

#include <assert.h>

#include "engine/decode/vocab/decoder.h"
#include "engine/decode/vocab/spellings.h"

struct vocab {
    int32_t size;
    buf bytes;        /* every token's, in order of id */
    uint32_t *starts; /* [size + 1], into `bytes` */
    bool *special;    /* [size] */
};

vocab *vocab_new(int32_t size)
{
    vocab *v = mem_new(1, sizeof *v);
    v->size = size;
    v->starts = mem_new((size_t)size + 1, sizeof *v->starts);
    v->special = mem_new((size_t)size, sizeof *v->special);
    return v;
}

/* The byte-level alphabet is the model's: a token that was only added is plain text. */
static bool stands_for_itself(const decoder *d, listed_token token)
{
    return token.roles & TOKEN_SPECIAL || (d->byte_level && !(token.roles & TOKEN_IN_MODEL));
}

static vocab *vocab_from_spellings(const spelling_list *tokens, const decoder *d, int32_t size)
{
    vocab *v = vocab_new(size);
    for (int32_t id = 0; id < size; id++) {
        listed_token token = (size_t)id < tokens->n ? tokens->at[id] : (listed_token){0};
        if (stands_for_itself(d, token))
            buf_add_span(&v->bytes, listed_spelling(token));
        else
            decoder_add_bytes(d, listed_spelling(token), &v->bytes);
        v->starts[id + 1] = (uint32_t)v->bytes.n;
        v->special[id] = token.roles & TOKEN_SPECIAL;
    }
    return v;
}

status vocab_from_tokenizer(const json_t *tokenizer, int32_t size, vocab **out, diag *err)
{
    *out = NULL;
    if (spellings_model_is(tokenizer, "WordPiece") || spellings_model_is(tokenizer, "Unigram"))
        return diag_set(err, ERR_BAD_MODEL,
                        "tokenizer.json: model %s is supported only for embedding and reranking; "
                        "a model that generates needs BPE",
                        spellings_model_type(tokenizer));
    decoder d;
    spelling_list tokens = {0};
    status s = decoder_read(tokenizer, &d, err);
    if (s == OK)
        s = spellings_read(tokenizer, &tokens, err);
    if (s == OK)
        *out = vocab_from_spellings(&tokens, &d, size);
    vec_free(&tokens);
    return s == OK ? OK : diag_prefix(err, "tokenizer.json");
}

vocab *vocab_from_list(const span *tokens, const bool *special, int32_t size)
{
    vocab *v = vocab_new(size);
    for (int32_t id = 0; id < size; id++) {
        buf_add_span(&v->bytes, tokens[id]);
        v->starts[id + 1] = (uint32_t)v->bytes.n;
        v->special[id] = special && special[id];
    }
    return v;
}

void vocab_free(vocab *v)
{
    if (!v)
        return;
    buf_free(&v->bytes);
    free(v->starts);
    free(v->special);
    free(v);
}

int32_t vocab_size(const vocab *v)
{
    return v->size;
}

span vocab_bytes(const vocab *v, int32_t token)
{
    assert(0 <= token && token < v->size);
    return (span){buf_span(&v->bytes).at + v->starts[token],
                  v->starts[token + 1] - v->starts[token]};
}

bool vocab_is_special(const vocab *v, int32_t token)
{
    assert(0 <= token && token < v->size);
    return v->special[token];
}
