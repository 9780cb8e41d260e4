#include "request/pooled_job.h"

#include "base/json_field.h"
#include "base/unicode/case.h"
#include "base/unicode/characters.h"
#include "base/utf8.h"
#include "request/body.h"

typedef struct {
    const front_end *front;
    const json_t *fields;
    job *job;
    delivery *delivery;
    size_t limit; /* on an input's tokens */
    bool cuts;    /* to that limit; else a longer input is refused */
    size_t tokens;
    buf first;           /* the model's prompt, and then an input or the query */
    size_t prompt_bytes; /* of that */
    buf second;
    token_list query_ids;
} pooled_maker;

/* ---- Texts ---- */

static void add_text(const pooled_maker *m, buf *out, span text)
{
    if (!m->front->usage.lower_case) {
        buf_add_span(out, text);
        return;
    }
    for (size_t at = 0; at < text.n;) {
        recased lower = unicode_recase(character_next(text, &at), UNICODE_TO_STEP_LOWER);
        for (size_t i = 0; i < lower.n; i++)
            character_add(out, lower.at[i]);
    }
}

static status refuse_length(const pooled_maker *m, size_t length, const char *unit, diag *err)
{
    bool lowered = m->limit < (size_t)m->front->usage.max_tokens;
    diag_set(err, ERR_BAD_INPUT,
             "the prompt is too long: it has %zu %s, and the limit is %zu tokens%s; shorten it, or "
             "set truncate_prompt_tokens to -1 to cut it",
             length, unit, m->limit, lowered ? " under --max-model-len" : "");
    return diag_because(err, REASON_CONTEXT_EXCEEDED);
}

/* Counting all the tokens of a large text takes time and memory that only a cut is granted. Even to
 * normalise it does, so its start is tried first. A word that is cut there may gain tokens. */
static status check_large_text(const pooled_maker *m, span text, diag *err)
{
    enum { LARGE_BYTES = 64 << 10, GROWTH = 8, GAINED_BY_A_CUT = 1024 };
    status s = OK;
    for (size_t n = LARGE_BYTES; s == OK && !m->cuts && n < text.n;) {
        n *= GROWTH;
        span start = {text.at, n < text.n ? utf8_valid_prefix(text.at, n) : text.n};
        token_list ids = {0};
        s = tokenizer_encode(m->front->tokenizer, start, false,
                             m->limit + (n < text.n ? GAINED_BY_A_CUT : 0), &ids, err);
        vec_free(&ids);
    }
    return s == ERR_BAD_INPUT && !*err->param ? refuse_length(m, text.n, "bytes", err) : s;
}

/* Takes over `ids`. */
static status add_prompt(pooled_maker *m, token_list ids, diag *err)
{
    vec_push(&m->job->prompts, ids);
    if (ids.n > m->limit)
        return refuse_length(m, ids.n, "tokens", err);
    if (ids.n <= (size_t)m->job->pooling.skipped)
        return diag_set(err, ERR_BAD_INPUT, "it has no tokens%s",
                        m->job->pooling.skipped ? " after the model's prompt" : "");
    if ((m->tokens += ids.n) > POOLED_MAX_TOKENS)
        return diag_set(err, ERR_BAD_INPUT,
                        "with it the request has more than %d tokens; send fewer at a time",
                        POOLED_MAX_TOKENS);
    return OK;
}

static tokenizer_input input_of(const pooled_maker *m)
{
    return (tokenizer_input){.first = buf_span(&m->first),
                             .trusted = m->prompt_bytes,
                             .cut = m->cuts ? m->front->cut : CUT_NOTHING,
                             .max_tokens = m->limit};
}

static status set_first(pooled_maker *m, span text, diag *err)
{
    buf_truncate(&m->first, m->prompt_bytes);
    add_text(m, &m->first, text);
    return check_large_text(m, buf_span(&m->first), err);
}

/* ---- The model's prompt ---- */

static status refuse_prompt_name(const json_t *prompts, const char *wanted, diag *err)
{
    buf names = {0};
    const char *name;
    json_t *text;
    json_object_foreach ((json_t *)prompts, name, text)
        buf_printf(&names, "%s%s", names.n ? ", " : "", name);
    diag_field(err, "prompt_name", "the model has no prompt named \"%.64s\"; it has %s", wanted,
               names.n ? names.at : "none");
    buf_free(&names);
    return ERR_BAD_INPUT;
}

/* They are the tokens of the prompt by itself, but for a special one at its end. */
static status count_skipped(pooled_maker *m, diag *err)
{
    encoded_input alone;
    tokenizer_input input = {.first = buf_span(&m->first), .trusts_all = true};
    TRY(tokenizer_encode_input(m->front->tokenizer, &input, &alone, err));
    size_t n = alone.ids.n;
    buf last = {0};
    if (n)
        tokenizer_decode(m->front->tokenizer, alone.ids.at + n - 1, 1, true, &last);
    bool ends_special =
        n && !last.n && tokenizer_is_added(m->front->tokenizer, alone.ids.at[n - 1]);
    m->job->pooling.skipped = (int32_t)n - ends_special;
    buf_free(&last);
    vec_free(&alone.ids);
    return OK;
}

static status read_prompt_name(pooled_maker *m, diag *err)
{
    const pooling_usage *usage = &m->front->usage;
    const char *name = usage->default_prompt;
    TRY(field_text(m->fields, "prompt_name", API_MAX_REFERENCE_BYTES, &name, err));
    if (!name)
        return OK;
    if (!json_member(usage->prompts, name))
        return refuse_prompt_name(usage->prompts, name, err);
    add_text(m, &m->first, json_span(json_member(usage->prompts, name)));
    m->prompt_bytes = m->first.n;
    return usage->skips_prompt && m->prompt_bytes ? count_skipped(m, err) : OK;
}

/* ---- Inputs ---- */

/* Blames a failure on the field, or on item `index` of it if that is a list of inputs. */
static status blame(status s, const char *field, bool listed, size_t index, diag *err)
{
    if (s == OK)
        return OK;
    *err->param = '\0';
    return listed ? field_within(s, err, "%s[%zu]", field, index)
                  : field_within(s, err, "%s", field);
}

static status check_count(const json_t *list, const char *field, diag *err)
{
    size_t n = json_array_size(list);
    if (n < 1 || n > JOB_MAX_PROMPTS)
        return diag_field(err, field, "%s has %zu items, but must have from 1 to %d", field, n,
                          JOB_MAX_PROMPTS);
    return OK;
}

static status add_text_input(pooled_maker *m, const json_t *text, diag *err)
{
    if (!json_is_string(text))
        return diag_set(err, ERR_BAD_INPUT, "it must be a string, as the first is");
    TRY(set_first(m, json_span(text), err));
    encoded_input encoded;
    tokenizer_input input = input_of(m);
    TRY(tokenizer_encode_input(m->front->tokenizer, &input, &encoded, err));
    return add_prompt(m, encoded.ids, err);
}

static status add_token_input(pooled_maker *m, const json_t *list, diag *err)
{
    if (!json_is_array(list))
        return diag_set(err, ERR_BAD_INPUT, "it must be a list of token ids, as the first is");
    token_list ids = {0};
    status s = body_token_ids(list, "the list", m->front->model.vocab, &ids, err);
    if (s != OK) {
        vec_free(&ids);
        return s;
    }
    if (m->cuts)
        ids.n = MIN(ids.n, m->limit);
    return add_prompt(m, ids, err);
}

static status add_inputs(pooled_maker *m, diag *err)
{
    const json_t *input = json_member(m->fields, "input"), *first = json_array_get(input, 0);
    if (!json_is_string(input) && !first)
        return diag_field(err, "input",
                          "input must be a string, a list of token ids, or a list of either");
    bool listed = json_is_string(first) || json_is_array(first);
    bool is_text = json_is_string(listed ? first : input);
    if (listed)
        TRY(check_count(input, "input", err));
    if (is_text)
        TRY(read_prompt_name(m, err));
    else if (json_member(m->fields, "prompt_name"))
        return diag_field(err, "prompt_name", "prompt_name is for text; token ids go as they are");
    for (size_t i = 0; i < (listed ? json_array_size(input) : 1); i++) {
        const json_t *item = listed ? json_array_get(input, i) : input;
        TRY(blame(is_text ? add_text_input(m, item, err) : add_token_input(m, item, err), "input",
                  listed, i, err));
    }
    return OK;
}

static status read_embeddings(pooled_maker *m, diag *err)
{
    const char *format = "float";
    int32_t all = m->front->model.hidden, dimensions = all;
    TRY(field_word(m->fields, "encoding_format", "float, base64", &format, err));
    TRY(field_int(m->fields, "dimensions", 1, all, &dimensions, err));
    m->delivery->as_base64 = strcmp(format, "base64") == 0;
    m->job->pooling.dimensions = dimensions < all ? dimensions : 0;
    return add_inputs(m, err);
}

/* ---- Pairs ---- */

/* No token of a decoder sees those after it, so they can go. */
static void drop_padding(const pooling_usage *usage, token_list *ids)
{
    while (usage->drops_padding && ids->n > 1 && ids->at[ids->n - 1] == usage->padding)
        ids->n--;
}

static status add_document(pooled_maker *m, const json_t *document, bool shown, diag *err)
{
    if (json_object_size(document) == 1)
        document = json_member(document, "text");
    if (!json_is_string(document))
        return diag_set(err, ERR_BAD_INPUT, "it must be a string, or an object with only `text`");
    buf_truncate(&m->second, 0);
    add_text(m, &m->second, json_span(document));
    TRY(check_large_text(m, buf_span(&m->second), err));
    if (shown) {
        buf copy = {0};
        buf_add_span(&copy, json_span(document));
        vec_push(&m->delivery->echoed, copy);
    }
    encoded_input encoded;
    tokenizer_input input = input_of(m);
    input.second = buf_span(&m->second);
    input.is_pair = true;
    input.first_ids = &m->query_ids;
    TRY(tokenizer_encode_input(m->front->tokenizer, &input, &encoded, err));
    if (!m->query_ids.n) /* else a long query of only white space would be read for each */
        buf_truncate(&m->first, 0);
    if (m->front->usage.has_parts)
        vec_push(&m->job->pooling.second_parts, (int32_t)encoded.second_type);
    status s = add_prompt(m, encoded.ids, err);
    drop_padding(&m->front->usage, &m->job->prompts.at[m->job->prompts.n - 1]);
    return s != OK && err->reason == REASON_CONTEXT_EXCEEDED ? diag_prefix(err, "with the query")
                                                             : s;
}

static status read_rerank(pooled_maker *m, diag *err)
{
    const json_t *query = json_member(m->fields, "query"), *document;
    const json_t *documents = json_member(m->fields, "documents");
    bool shown = true;
    size_t i;
    if (!json_is_string(query))
        return diag_field(err, "query", "query must be a string");
    if (!json_is_array(documents))
        return diag_field(err, "documents", "documents must be a list of strings");
    TRY(check_count(documents, "documents", err));
    TRY(field_int(m->fields, "top_n", 0, INT32_MAX, &m->delivery->top_n, err));
    TRY(field_bool(m->fields, "return_documents", &shown, err));
    TRY(read_prompt_name(m, err));
    TRY(blame(set_first(m, json_span(query), err), "query", false, 0, err));
    json_array_foreach (documents, i, document)
        TRY(blame(add_document(m, document, shown, err), "documents", true, i, err));
    return OK;
}

/* ---- The job ---- */

static status read_limit(pooled_maker *m, int32_t positions, diag *err)
{
    const char *field = "truncate_prompt_tokens";
    int32_t most = MIN(m->front->usage.max_tokens, positions), keep = -1;
    TRY(field_int(m->fields, field, -1, most, &keep, err));
    if (keep == 0)
        return diag_field(err, field, "%s of 0 would leave no prompt", field);
    m->cuts = json_member(m->fields, field) != NULL;
    m->limit = (size_t)(keep < 0 ? most : keep);
    return OK;
}

static status make(pooled_maker *m, int32_t positions, diag *err)
{
    m->job->pooling.normalise = m->front->usage.normalise;
    TRY(read_limit(m, positions, err));
    TRY(m->front->model.head.type == HEAD_SCORE ? read_rerank(m, err) : read_embeddings(m, err));
    return job_check(m->job, positions, err);
}

status pooled_job_make(const json_t *fields, int32_t positions, api_request *out, diag *err)
{
    pooled_maker m = {
        .front = out->front, .fields = fields, .job = &out->job, .delivery = &out->delivery};
    status s = make(&m, positions, err);
    buf_free(&m.first);
    buf_free(&m.second);
    vec_free(&m.query_ids);
    return s;
}
