#include "replay/golden/pooled.h"

#include <math.h>

#include "base/number.h"
#include "request/dialect/embeddings.h"

static json_t *item_at(const json_t *answer, size_t index)
{
    return json_array_get(json_member(answer, "output"), index);
}

static size_t count_items(const json_t *answer)
{
    return json_array_size(json_member(answer, "output"));
}

static bool has_vectors(const json_t *answer)
{
    return json_object_get(item_at(answer, 0), "embedding") != NULL;
}

static bool has_scores(const json_t *answer)
{
    return json_object_get(item_at(answer, 0), "relevance_score") != NULL;
}

bool answer_is_pooled(const json_t *answer)
{
    return has_vectors(answer) || has_scores(answer);
}

/* ---- Making ---- */

bool pooled_set_output(json_t *answer, const json_t *canonical)
{
    json_t *vectors = json_member(canonical, "data"), *item;
    json_t *items = vectors ? vectors : json_member(canonical, "results");
    size_t i;
    if (!items)
        return false;
    json_array_foreach (items, i, item)
        json_object_del(item, vectors ? "index" : "document");
    json_object_set(answer, "output", items);
    json_object_set_new(answer, "choices", json_array());
    return true;
}

void pooled_add_direction(json_t *answer, const float *vector, size_t n)
{
    double largest = 0;
    for (size_t i = 0; i < n; i++)
        largest = fmax(largest, fabs((double)vector[i]));
    buf bytes = {0}, text = {0};
    for (size_t i = 0; i < n; i++) {
        double scaled = round(vector[i] / largest * INT16_MAX);
        uint16_t bits = isfinite(scaled) ? (uint16_t)(int16_t)scaled : 0;
        buf_add(&bytes, (uint8_t[]){(uint8_t)bits, (uint8_t)(bits >> 8)}, 2);
    }
    base64_encode(&text, buf_span(&bytes));
    json_array_append_new(json_member(answer, "choices"),
                          json_pack("{ss}", "direction", buf_span(&text).at));
    buf_free(&bytes);
    buf_free(&text);
}

/* ---- Reading ---- */

static span direction_text(const json_t *answer, size_t index)
{
    return json_span(
        json_member(json_array_get(json_member(answer, "choices"), index), "direction"));
}

/* Empty if it has none. */
static float_list direction_at(const json_t *answer, size_t index)
{
    float_list values = {0};
    buf bytes = {0};
    base64_decode(&bytes, direction_text(answer, index));
    for (size_t at = 0; at + 1 < bytes.n; at += 2)
        vec_push(&values, (int16_t)((uint8_t)bytes.at[at] | (uint8_t)bytes.at[at + 1] << 8));
    buf_free(&bytes);
    return values;
}

status pooled_check(const json_t *answer, diag *err)
{
    for (size_t i = 0; i < count_items(answer); i++) {
        const json_t *item = item_at(answer, i);
        int64_t index;
        if (has_vectors(answer) && !json_member_text(item, "embedding"))
            return diag_set(err, ERR_BAD_INPUT, "output %zu needs an embedding's digest", i);
        if (!has_vectors(answer) && (!json_whole(json_member(item, "index"), &index) ||
                                     !json_is_number(json_member(item, "relevance_score"))))
            return diag_set(err, ERR_BAD_INPUT, "output %zu needs an index and a relevance_score",
                            i);
    }
    return OK;
}

size_t pooled_bytes(const json_t *answer)
{
    enum { ITEM_BYTES = 1024 };
    return answer_is_pooled(answer)
               ? count_items(answer) * (ITEM_BYTES + direction_text(answer, 0).n)
               : 0;
}

/* ---- Comparing ---- */

static double number_at(const json_t *answer, size_t index, const char *key)
{
    return json_number_value(json_member(item_at(answer, index), key));
}

static bool have_one_shape(const json_t *a, const json_t *b)
{
    return has_vectors(a) == has_vectors(b) && has_scores(a) == has_scores(b) &&
           count_items(a) == count_items(b);
}

/* A formatter may have written the score 1.0 as 1. */
static bool same_item(const json_t *a, const json_t *b, size_t i)
{
    if (has_vectors(a))
        return json_equal(json_member(item_at(a, i), "embedding"),
                          json_member(item_at(b, i), "embedding"));
    return number_at(a, i, "index") == number_at(b, i, "index") &&
           number_at(a, i, "relevance_score") == number_at(b, i, "relevance_score");
}

difference pooled_difference(const json_t *recorded, const json_t *computed)
{
    size_t i = 0;
    if (have_one_shape(recorded, computed)) {
        while (i < count_items(recorded) && same_item(recorded, computed, i))
            i++;
        if (i == count_items(recorded))
            return (difference){0};
    }
    double document = number_at(computed, i, "index");
    return (difference){.kind = DIFFER_IN_VALUES,
                        .index = has_scores(computed) ? (size_t)document : i,
                        .position = DIFFERENCE_UNPLACED,
                        .margin = NAN};
}

typedef struct {
    size_t moved, farthest;
    double cosine; /* the farthest's; NaN if it cannot be told */
} vector_change;

static double cosine_at(const json_t *recorded, const json_t *computed, size_t index)
{
    float_list was = direction_at(recorded, index), is = direction_at(computed, index);
    double cosine = was.n && was.n == is.n ? cosine_of(was.at, is.at, was.n) : NAN;
    vec_free(&was);
    vec_free(&is);
    return cosine;
}

static vector_change compare_vectors(const json_t *recorded, const json_t *computed)
{
    vector_change change = {.cosine = 1};
    for (size_t i = 0; i < count_items(recorded); i++) {
        if (same_item(recorded, computed, i))
            continue;
        double cosine = cosine_at(recorded, computed, i);
        if (!change.moved++ || cosine < change.cosine || isnan(cosine)) {
            change.farthest = i;
            change.cosine = cosine;
        }
    }
    return change;
}

/* The first place that holds another document, or the count. */
static size_t first_other_place(const json_t *recorded, const json_t *computed)
{
    size_t i = 0;
    while (i < count_items(recorded) &&
           number_at(recorded, i, "index") == number_at(computed, i, "index"))
        i++;
    return i;
}

bool pooled_is_near(const json_t *recorded, const json_t *computed)
{
    if (!have_one_shape(recorded, computed))
        return false;
    return has_vectors(recorded) ? compare_vectors(recorded, computed).cosine >= POOLED_LEAST_COSINE
                                 : first_other_place(recorded, computed) == count_items(recorded);
}

static void describe_shape(buf *out, const json_t *answer)
{
    buf_printf(out, "%zu %s%s", count_items(answer),
               has_vectors(answer)  ? "vector"
               : has_scores(answer) ? "result"
                                    : "choice",
               plural(count_items(answer)));
}

static void describe_vectors(buf *out, const json_t *recorded, const json_t *computed)
{
    vector_change change = compare_vectors(recorded, computed);
    buf_printf(out, "%zu of ", change.moved);
    describe_shape(out, recorded);
    if (isnan(change.cosine))
        buf_printf(out, " changed; input %zu's %s", change.farthest,
                   direction_text(recorded, change.farthest).n
                       ? "has other dimensions"
                       : "was recorded only as a digest, so how far is unknown");
    else
        buf_printf(out, " changed; the farthest is input %zu's, at a cosine of %.6f",
                   change.farthest, change.cosine);
}

static void describe_results(buf *out, const json_t *recorded, const json_t *computed)
{
    size_t place = first_other_place(recorded, computed);
    if (place < count_items(recorded)) {
        buf_printf(out, "result %zu was document %.0f and is now document %.0f", place,
                   number_at(recorded, place, "index"), number_at(computed, place, "index"));
        return;
    }
    double most = 0;
    for (size_t i = 0; i < count_items(recorded); i++)
        most = fmax(most, fabs(number_at(recorded, i, "relevance_score") -
                               number_at(computed, i, "relevance_score")));
    buf_printf(out, "the results are in the same order, but their scores moved by up to %.3g",
               most);
}

void pooled_describe_change(buf *out, const json_t *recorded, const json_t *computed)
{
    if (!have_one_shape(recorded, computed)) {
        buf_add_text(out, "the answer had ");
        describe_shape(out, recorded);
        buf_add_text(out, " and now has ");
        describe_shape(out, computed);
    } else if (has_vectors(recorded)) {
        describe_vectors(out, recorded, computed);
    } else {
        describe_results(out, recorded, computed);
    }
}
