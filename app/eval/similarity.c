#include "app/eval/similarity.h"

#include "base/json_write.h"
#include "base/number.h"
#include "engine/schedule/batch.h"
#include "request/dialect/dialect.h"
#include "service/loaded_model.h"

struct similarity {
    loaded_model loaded;
    json_t *places; /* where each text's vector starts, by the text's digest */
    VEC(float) vectors;
};

static status load(similarity *s, const model_location *at, const backend_options *options,
                   diag *err)
{
    engine_config config = {.backend = {.device = "cpu",
                                        .arithmetic = "portable-1",
                                        .isa = options->isa,
                                        .threads = options->threads},
                            .max_batch = 1,
                            .no_prefix_cache = true};
    TRY(loaded_model_open(at, &config, &s->loaded, err));
    if (s->loaded.model->arch.head.type != HEAD_VECTOR)
        return diag_set(err, ERR_BAD_MODEL, "%s is not a model that makes embeddings", at->folder);
    return OK;
}

status similarity_open(const model_location *at, const backend_options *options, similarity **out,
                       diag *err)
{
    similarity *s = mem_new(1, sizeof *s);
    s->places = json_object();
    status result = load(s, at, options, err);
    if (result != OK)
        similarity_close(s);
    *out = result == OK ? s : NULL;
    return result;
}

void similarity_close(similarity *s)
{
    if (!s)
        return;
    loaded_model_close(&s->loaded);
    json_decref(s->places);
    vec_free(&s->vectors);
    free(s);
}

static status add_vector(similarity *s, span text, diag *err)
{
    json_t *body =
        json_pack("{so, si}", "input", json_string_lossy(text), "truncate_prompt_tokens", -1);
    api_request request;
    outcome embedded = {0};
    status result = api_request_make(
        s->loaded.front, body, &(request_context){.dialect = &embeddings_dialect}, &request, err);
    if (result == OK)
        result = engine_run_batch(s->loaded.engine, &(submission){.job = &request.job}, 1,
                                  &embedded, err);
    if (result == OK && (result = embedded.error.code) != OK)
        *err = embedded.error;
    if (result == OK)
        vec_append(&s->vectors, embedded.choices.at[0].values.at, embedded.choices.at[0].values.n);
    outcome_free(&embedded);
    api_request_free(&request);
    json_decref(body);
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
    *cosine = cosine_of(s->vectors.at + first, s->vectors.at + second,
                        (size_t)s->loaded.model->arch.hidden);
    return OK;
}
