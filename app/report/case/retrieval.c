#include "app/report/case/retrieval.h"

#include "base/json_write.h"

void write_embedding(sheet *s, const exchange *e, step_gist *gist)
{
    const json_t *input = json_member(e->body, "input"), *first = json_array_get(input, 0);
    const json_t *data = json_member(e->output, "data");
    size_t vectors = 0;
    for (size_t i = 0; i < json_array_size(data); i++)
        vectors += json_member(json_array_get(data, i), "embedding") != NULL;
    if (json_is_number(first)) {
        buf ids = {0};
        jw_value(&ids, NULL, input);
        sheet_text(s, BOX_ASKED, "Token numbers of the text", span_of(""), buf_span(&ids));
        buf_free(&ids);
    } else {
        sheet_value(s, BOX_ASKED, json_array_size(input) > 1 ? "Texts" : "Text", span_of(""),
                    json_array_size(input) == 1 ? first : input);
    }
    if (vectors && vectors == json_array_size(data))
        sheet_remark(s, false,
                     "The model turned %s into a list of numbers (an embedding), by which similar "
                     "texts are found. The receipt signs their digest.",
                     vectors > 1 ? "each text" : "the text");
    gist_of_value(&gist->asked, first ? first : input);
}

static const json_t *document_at(const json_t *documents, size_t index)
{
    const json_t *document = json_array_get(documents, index);
    return json_object_size(document) == 1 && json_member(document, "text")
               ? json_member(document, "text")
               : document;
}

void write_ranking(sheet *s, const exchange *e, step_gist *gist)
{
    const json_t *documents = json_member(e->body, "documents"), *result;
    size_t n = json_array_size(documents), rank;
    bool *is_ranked = mem_new(n + 1, sizeof *is_ranked);
    sheet_value(s, BOX_ASKED, "Query", span_of(""), json_member(e->body, "query"));
    gist_of_value(&gist->asked, json_member(e->body, "query"));
    json_array_foreach (json_member(e->output, "results"), rank, result) {
        size_t index = (size_t)json_integer_value(json_member(result, "index"));
        const json_t *score = json_member(result, "relevance_score");
        if (!score) /* it was cancelled first */
            continue;
        char *label = str_format("Rank %zu, with the score %.6g: document %zu of %zu", rank + 1,
                                 json_number_value(score), index + 1, n);
        sheet_value(s, BOX_ANSWERED, label, span_of(""), document_at(documents, index));
        is_ranked[MIN(index, n)] = true;
        if (rank == 0)
            gist_of_value(&gist->answered, document_at(documents, index));
        free(label);
    }
    for (size_t i = 0; i < n; i++) {
        char *label = str_format("Not in the ranking: document %zu of %zu", i + 1, n);
        if (!is_ranked[i])
            sheet_value(s, BOX_ASKED, label, span_of(""), document_at(documents, i));
        free(label);
    }
    free(is_ranked);
}
