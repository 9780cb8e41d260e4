#include "app/eval/similarity.h"

#include "engine/encoder/encoder.h"
#include "engine/encoder/rows.h"
#include "text/tokenizer/tokenizer.h"

struct similarity {
    tokenizer *tokenizer;
    encoder *encoder;
    json_t *places; /* where each text's vector starts, by the text's digest */
    VEC(float) vectors;
};

static status load(similarity *s, model_folder *folder, const backend_options *options, diag *err)
{
    TRY(folder_check(folder, err));
    TRY(encoder_open(folder, options, &s->encoder, err));
    json_t *file;
    TRY(folder_read_json(folder, FILE_TOKENIZER, 0, &file, err));
    status read = tokenizer_new(file, &s->tokenizer, err);
    json_decref(file);
    if (read == OK && tokenizer_size(s->tokenizer) > encoder_shape_of(s->encoder)->vocab)
        return diag_set(err, ERR_BAD_MODEL, "%s has more tokens than embeddings", folder->path);
    return read;
}

status similarity_open(const char *folder, const backend_options *options, similarity **out,
                       diag *err)
{
    model_files files = {0};
    similarity *s = mem_new(1, sizeof *s);
    s->places = json_object();
    status result = load(s, &(model_folder){folder, &files, false, NULL}, options, err);
    vec_free(&files);
    if (result != OK)
        similarity_close(s);
    *out = result == OK ? s : NULL;
    return result;
}

void similarity_close(similarity *s)
{
    if (!s)
        return;
    tokenizer_free(s->tokenizer);
    encoder_close(s->encoder);
    json_decref(s->places);
    vec_free(&s->vectors);
    free(s);
}

static status add_vector(similarity *s, span text, diag *err)
{
    const encoder_shape *shape = encoder_shape_of(s->encoder);
    token_list ids = {0};
    status result = tokenizer_encode(s->tokenizer, text, true, SIZE_MAX, &ids, err);
    if (result == OK && !ids.n)
        result = diag_set(err, ERR_BAD_MODEL, "the encoder's tokenizer does not frame its texts");
    if (result == OK) {
        size_t n = MIN(ids.n, (size_t)MIN(SIMILARITY_MAX_TOKENS, shape->positions));
        ids.at[n - 1] = ids.at[ids.n - 1]; /* a text that is cut keeps its closing token */
        vec_reserve(&s->vectors, s->vectors.n + (size_t)shape->hidden);
        encoder_embed(s->encoder, ids.at, (int32_t)n, s->vectors.at + s->vectors.n);
        s->vectors.n += (size_t)shape->hidden;
    }
    vec_free(&ids);
    return result;
}

static status find_vector(similarity *s, span text, size_t *place, diag *err)
{
    digest_text key = digest_hex(sha256(text));
    const json_t *known = json_object_get(s->places, key.text);
    *place = known ? (size_t)json_integer_value(known) : s->vectors.n;
    if (known)
        return OK;
    TRY(add_vector(s, text, err));
    json_object_set_new(s->places, key.text, json_integer((json_int_t)*place));
    return OK;
}

status similarity_between(similarity *s, span a, span b, double *cosine, diag *err)
{
    size_t first, second;
    TRY(find_vector(s, a, &first, err));
    TRY(find_vector(s, b, &second, err));
    *cosine = row_dot(s->vectors.at + first, s->vectors.at + second,
                      encoder_shape_of(s->encoder)->hidden);
    return OK;
}
