/* OpenAI's embeddings. */
#include "request/dialect/embeddings.h"

#include "base/json_write.h"
#include "request/dialect/openai.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "a vector's bytes are used as they lie");

static status read_body(const api_dialect *self, const json_t *body, json_t **request, diag *err)
{
    static const unsupported_field known[] = {
        {"stream", "false", NULL},
        {"add_special_tokens", "true", "send token ids"},
        {"embed_dtype", "\"float32\"", NULL},
        {"endianness", "\"native\"", NULL},
        {"normalize", NULL, "the model's files decide it"},
        {"input_type", NULL, "use prompt_name"},
        {0},
    };
    return openai_read_only(
        self, "input, dimensions, encoding_format, prompt_name, truncate_prompt_tokens", known,
        body, request, err);
}

/* ---- The response ---- */

/* Empty for an input that was cancelled. */
static span bytes_of(const choice *c)
{
    return (span){(const char *)c->values.at,
                  c->finish == FINISH_STOP ? c->values.n * sizeof(float) : 0};
}

static void write_embedding(buf *out, const choice *c, bool as_base64)
{
    if (!bytes_of(c).n) {
        jw_null(out, "embedding");
    } else if (as_base64) {
        jw_raw(out, "embedding", span_of("\""));
        base64_encode(out, bytes_of(c));
        buf_add_char(out, '"');
    } else {
        jw_array(out, "embedding");
        vec_foreach (const float, value, &c->values)
            jw_f32(out, NULL, *value);
        jw_array_end(out);
    }
}

static void write_whole(const response_state *s, buf *out)
{
    openai_head(out, s, "list");
    jw_array(out, "data");
    for (size_t i = 0; i < s->outcome->choices.n; i++) {
        jw_object(out, NULL);
        jw_text(out, "object", "embedding");
        jw_int(out, "index", (int64_t)i);
        write_embedding(out, &s->outcome->choices.at[i], s->request->delivery.as_base64);
        jw_object_end(out);
    }
    jw_array_end(out);
    openai_close_pooled(out, s);
}

/* ---- The receipt's output ---- */

static void write_digest(buf *out, size_t index, span bytes)
{
    jw_object(out, NULL);
    jw_int(out, "index", (int64_t)index);
    jw_text(out, "embedding", bytes.n ? digest_label(sha256(bytes)).text : NULL);
    jw_object_end(out);
}

static void write_output(const api_request *r, const outcome *o, buf *out)
{
    (void)r;
    buf_add_text(out, "{\"data\":[");
    for (size_t i = 0; i < o->choices.n; i++)
        write_digest(out, i, bytes_of(&o->choices.at[i]));
    buf_add_text(out, "]}");
}

static bool read_base64(span text, float_list *out)
{
    buf bytes = {0};
    bool whole = base64_decode(&bytes, text) && bytes.n % sizeof(float) == 0;
    for (size_t at = 0; whole && at < bytes.n; at += sizeof(float)) {
        float value;
        memcpy(&value, bytes.at + at, sizeof value);
        vec_push(out, value);
    }
    buf_free(&bytes);
    return whole;
}

static bool read_numbers(const json_t *list, float_list *out)
{
    const json_t *number;
    size_t i;
    json_array_foreach (list, i, number) {
        if (!json_is_any_number(number))
            return false;
        vec_push(out, (float)json_nearest_double(number));
    }
    return json_is_array(list);
}

status embedding_read(const json_t *embedding, float_list *out, diag *err)
{
    size_t before = out->n;
    bool read = json_is_string(embedding) ? read_base64(json_span(embedding), out)
                                          : read_numbers(embedding, out);
    if (read && out->n > before)
        return OK;
    return diag_set(err, ERR_BAD_INPUT,
                    "an embedding must be a list of numbers, or binary32 values in base64");
}

static status read_item(const json_t *item, size_t place, buf *out, diag *err)
{
    const json_t *embedding = json_object_get(item, "embedding");
    int64_t index;
    if (!embedding || !json_whole(json_member(item, "index"), &index))
        return diag_set(err, ERR_BAD_INPUT, "it needs an index and an embedding");
    if (index != (int64_t)place)
        return diag_set(err, ERR_CHECK_FAILED, "it is out of order");
    float_list values = {0};
    status s = json_is_null(embedding) ? OK : embedding_read(embedding, &values, err);
    write_digest(out, place, (span){(const char *)values.at, values.n * sizeof(float)});
    vec_free(&values);
    return s;
}

static status read_output(const json_t *response, buf *out, diag *err)
{
    const json_t *item;
    size_t i;
    buf_add_text(out, "{\"data\":[");
    json_array_foreach (json_member(response, "data"), i, item)
        if (read_item(item, i, out, err) != OK)
            return diag_prefix(err, "data[%zu]", i);
    buf_add_text(out, "]}");
    return OK;
}

const api_dialect embeddings_dialect = {.name = "embeddings",
                                        .path = "/v1/embeddings",
                                        .asks_in = "input",
                                        .answers_in = "data",
                                        .head = HEAD_VECTOR,
                                        .read = read_body,
                                        .write_whole = write_whole,
                                        .write_output = write_output,
                                        .read_output = read_output};
