/* vLLM's rerank, which Jina's and Cohere's clients speak too. */
#include <math.h>

#include "base/json_field.h"
#include "base/json_write.h"
#include "request/dialect/openai.h"

static status read_body(const api_dialect *self, const json_t *body, json_t **request, diag *err)
{
    static const unsupported_field known[] = {
        {"stream", "false", NULL},
        {"use_activation", NULL, "the model's files decide it"},
        {"max_tokens_per_doc", NULL, "use truncate_prompt_tokens"},
        {"max_chunks_per_doc", NULL, "split the documents"},
        {"rank_fields", "[\"text\"]", NULL},
        {0},
    };
    return openai_read_only(
        self, "query, documents, top_n, return_documents, prompt_name, truncate_prompt_tokens",
        known, body, request, err);
}

/* ---- The response ---- */

typedef struct {
    size_t index;
    float score;   /* NaN for a document that was cancelled */
    span document; /* with no `at` unless it is shown */
} result;

typedef VEC(result) result_list;

static int best_first(const void *left, const void *right)
{
    const result *a = left, *b = right;
    float x = isnan(a->score) ? -INFINITY : a->score, y = isnan(b->score) ? -INFINITY : b->score;
    return x != y ? (x < y) - (x > y) : (a->index > b->index) - (a->index < b->index);
}

static result_list ranked(const delivery *shown, const outcome *o)
{
    result_list results = {0};
    for (size_t i = 0; i < o->choices.n; i++) {
        const choice *c = &o->choices.at[i];
        vec_push(&results,
                 (result){i, c->finish == FINISH_STOP && c->values.n ? c->values.at[0] : NAN,
                          i < shown->echoed.n ? buf_span(&shown->echoed.at[i]) : (span){0}});
    }
    if (results.n)
        qsort(results.at, results.n, sizeof(result), best_first);
    if (shown->top_n)
        results.n = MIN(results.n, (size_t)shown->top_n);
    return results;
}

static void open_result(buf *out, const result *r)
{
    jw_object(out, NULL);
    jw_int(out, "index", (int64_t)r->index);
    jw_f32(out, "relevance_score", r->score);
}

static void write_whole(const response_state *s, buf *out)
{
    result_list results = ranked(&s->request->delivery, s->outcome);
    openai_head(out, s, "list");
    jw_array(out, "results");
    vec_foreach (const result, r, &results) {
        open_result(out, r);
        if (r->document.at) {
            jw_object(out, "document");
            jw_span(out, "text", r->document);
            jw_object_end(out);
        }
        jw_object_end(out);
    }
    jw_array_end(out);
    openai_close_pooled(out, s);
    vec_free(&results);
}

/* ---- The receipt's output ---- */

/* A reader takes a result's document for what was ranked, so it is signed too. */
static void write_signed(buf *out, const result *r)
{
    open_result(out, r);
    if (r->document.at)
        jw_text(out, "document", digest_label(sha256(r->document)).text);
    jw_object_end(out);
}

static void write_output(const api_request *request, const outcome *o, buf *out)
{
    result_list results = ranked(&request->delivery, o);
    buf_add_text(out, "{\"results\":[");
    vec_foreach (const result, r, &results)
        write_signed(out, r);
    buf_add_text(out, "]}");
    vec_free(&results);
}

static status read_result(const json_t *item, buf *out, diag *err)
{
    const json_t *score = json_object_get(item, "relevance_score");
    const json_t *document = json_member(item, "document");
    int32_t index = -1;
    TRY(field_int(item, "index", 0, JOB_MAX_PROMPTS - 1, &index, err));
    if (index < 0 || !(json_is_null(score) || json_is_any_number(score)))
        return diag_set(err, ERR_BAD_INPUT, "it needs an index and a relevance_score");
    result r = {(size_t)index, json_is_null(score) ? NAN : (float)json_nearest_double(score), {0}};
    if (isinf(r.score)) /* it would be written as null is */
        return diag_set(err, ERR_CHECK_FAILED, "its relevance_score is no binary32 value");
    if (document) {
        if (fields_only(document, "text", err) != OK ||
            !json_is_string(json_member(document, "text")))
            return diag_set(err, ERR_CHECK_FAILED, "its document is not {\"text\"}, as was sent");
        r.document = json_span(json_member(document, "text"));
    }
    write_signed(out, &r);
    return OK;
}

static status read_output(const json_t *response, buf *out, diag *err)
{
    const json_t *item;
    size_t i;
    buf_add_text(out, "{\"results\":[");
    json_array_foreach (json_member(response, "results"), i, item)
        if (read_result(item, out, err) != OK)
            return diag_prefix(err, "results[%zu]", i);
    buf_add_text(out, "]}");
    return OK;
}

const api_dialect rerank_dialect = {.name = "rerank",
                                    .path = "/v1/rerank",
                                    .asks_in = "query",
                                    .answers_in = "results",
                                    .head = HEAD_SCORE,
                                    .read = read_body,
                                    .write_whole = write_whole,
                                    .write_output = write_output,
                                    .read_output = read_output};
